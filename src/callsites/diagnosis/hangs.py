"""Who waits for whom: the owners of glibc's mutexes, joined threads, and cycles of both."""

from callsites.diagnosis.causes import index_of
from callsites.diagnosis.scene import Scene
from callsites.diagnosis.signatures import blamed_functions, signature_of
from callsites.isa.abi import PC
from callsites.model.crash import Crash, Fault, Wait
from callsites.model.frames import Frame, Gap, Thread
from callsites.process.memory import Process
from callsites.process.texts import name_at

_LOCKS = ("mutex_lock", "mutex_timedlock", "mutex_clocklock", "mutex_cond_lock", "mutex_lock_full")
_JOINS = ("pthread_join", "pthread_clockjoin_ex")
# The instruction that makes a system call, and the registers of its first and fourth arguments.
_SYSTEM_CALLS = {
    "x86_64": (b"\x0f\x05", "rdi", "r10"),
    "arm64": (b"\x01\x00\x00\xd4", "x0", "x3"),
    "riscv64": (b"\x73\x00\x00\x00", "a0", "a3"),
}
_OWNER, _LARGEST_ID = 8, 1 << 22


def wait_of(
    process: Process, registers: dict[int, int], frames: list[Frame | Gap]
) -> tuple[Wait, bool] | None:
    """What a thread in the futex call waits for, and whether it would wait for ever."""
    if process.dump.arch not in _SYSTEM_CALLS or PC not in registers:
        return None
    machinery = Scene(Fault(), frames, 0, None).machinery
    is_lock = any("pthread" in name and name.endswith(_LOCKS) for name in machinery)
    if not is_lock and not any(name.endswith(_JOINS) for name in machinery):
        return None
    call, *names = _SYSTEM_CALLS[process.dump.arch]
    futex, timeout = (registers.get(process.abi.number(name) or 0) for name in names)
    # A call that is to be restarted has its pc moved back.
    if futex is None or call not in process.read(registers[PC] - len(call), 2 * len(call)):
        return None
    word = process.number(futex, 4)
    owner = process.number(futex + _OWNER, 4) if is_lock else word
    if not word or not owner or owner > _LARGEST_ID:
        return None
    wait = Wait(owner, futex, name_at(process, futex)) if is_lock else Wait(owner)
    return wait, timeout == 0


def cycles(waits: dict[int, int]) -> list[tuple[int, ...]]:
    """The cycles in a map from each waiting thread to the one that it waits for."""
    found = []
    reached_from: dict[int, int] = {}
    for first in waits:
        path, thread = [], first
        while thread in waits and thread not in reached_from:
            reached_from[thread] = first
            path.append(thread)
            thread = waits[thread]
        if thread in path:
            found.append(tuple(path[path.index(thread) :]))
    return found


def deadlock(fault: Fault, stuck: list[tuple[Thread, list[Frame | Gap]]]) -> tuple[Crash, str]:
    """The cause and signature for a cycle's threads, each given with all of its frames."""
    scenes = [Scene(Fault(), frames, 0, None) for _, frames in stuck]
    places = {" ".join(blamed_functions(None, s.frames, s.blamed)[:1]) for s in scenes}
    thread, scene = stuck[0][0], scenes[0]
    ids = [str(each.id) for each, _ in stuck]
    summary = f"deadlock: threads {', '.join(ids[:-1])} and {ids[-1]} wait for each other"
    if len(ids) == 1:
        summary = f"deadlock: thread {thread.id} waits for a mutex that it holds"
    crash = Crash(summary, "deadlock", fault.signal, fault.code, None, fault.sender)
    for frame in scene.frames[scene.blamed : scene.blamed + 1]:
        assert isinstance(frame, Frame)
        crash = crash._replace(
            thread=thread.id,
            frame=index_of(frame, thread),
            function=frame.function,
            file=frame.file,
            line=frame.line,
        )
    return crash, signature_of("deadlock", sorted(places))
