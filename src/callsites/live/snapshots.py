"""A dump of a running process, which holds only the memory that its backtrace needs.

At first each thread is stopped alone, to copy its stack. Whether more is needed shows only once the
backtrace is made, and by then the process runs again. A result that read writable memory so late
would mix two moments, and prove nothing. It is made again, with all the threads stopped together
while that memory is copied too. A thread that sleeps through that moment need not be among them.
"""

import os
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise

from callsites.isa.abi import PC
from callsites.live.halting import Registers, halt_in_turn, halt_together
from callsites.live.memory import PAGE, PagedMemory
from callsites.live.procfs import (
    LiveProcess,
    Mapping,
    ThreadStatus,
    read_file,
    read_task,
    running_tasks,
)
from callsites.model import limits
from callsites.model.dump import Dump, DumpThread
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.model.intervals import IntervalMap

_Span = tuple[int, int]

_RED_ZONE = 128
_CHUNK = 1 << 16
"""How much is copied of each stack at first, and around each address that turns out to matter."""
_WATCH_SECONDS = 0.02
_SYSTEM_CALL_ARGUMENTS = {"x86_64": "rdi rsi rdx r10 r8 r9", "arm64": "x0 x1 x2 x3 x4 x5"}
_ALLOW = (
    "run as root, or as its user after `sudo sysctl kernel.yama.ptrace_scope=0`; "
    "in a container, add the capability SYS_PTRACE"
)


def examine(pid: int, use: Callable[[Dump], Backtrace]) -> Backtrace:
    """Gives what `use` makes of the process. It may be called a few times."""
    name = f"process {pid}"
    if not os.path.exists("/proc/self/task"):
        raise InputError(name, "only Linux's /proc can show a running process", "give a dump")
    wanted: set[_Span] = set()
    stops = 1
    try:
        while True:
            with _Snapshot(pid, wanted, may_read_late=stops < limits.PROCESS_STOPS) as snapshot:
                result = use(snapshot.take(is_together=stops > 1))
            # Threads that were each seen waiting need not have waited at the same time.
            if not snapshot.read_late and not (result.deadlocks and stops == 1):
                return result
            wanted |= snapshot.read_late
            stops += 1
    except (FileNotFoundError, ProcessLookupError) as error:
        raise InputError(name, "it does not exist, or has ended", "check its id") from error
    except PermissionError as error:
        raise _refusal(pid) from error


def _refusal(pid: int) -> InputError:
    name, tasks = f"process {pid}", running_tasks(pid)
    if any(task.id == os.getpid() for task in tasks):
        return InputError(name, "a process cannot trace itself", "run callsites beside it")
    if tracer := next((task.tracer for task in tasks if task.tracer), None):
        remedy = "detach that, or load `callsites plugin` into it"
        return InputError(name, f"process {tracer} is tracing it already", remedy)
    return InputError(name, "ptrace is not allowed", _ALLOW)


class _Snapshot:
    """The registers, stacks and `wanted` memory of a process."""

    def __init__(self, pid: int, wanted: set[_Span], may_read_late: bool) -> None:
        self._pid = pid
        self._wanted = wanted
        self._may_read_late = may_read_late
        self.read_late: set[_Span] = set()
        self._notices: list[str] = []
        self._registers: Registers = {}
        self._copies: list[tuple[int, bytes]] = []
        self._earlier = {task.id: task for task in running_tasks(pid)}
        if not self._earlier:
            raise ProcessLookupError
        time.sleep(_WATCH_SECONDS)
        self._tasks = {task.id: task for task in running_tasks(pid)} or self._earlier
        self._process = LiveProcess(pid, next(iter(self._tasks)))
        self._mappings = IntervalMap([(m.start, m.end, m) for m in self._process.mappings])
        self._memory = os.open(f"{self._process.folder}/mem", os.O_RDONLY)
        abi = self._process.abi
        self._order = [abi.number(name) for name in abi.core_order.split()]
        self._word = struct.Struct(self._process.headers.layout("W"))

    def __enter__(self) -> "_Snapshot":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._memory)

    def take(self, is_together: bool) -> Dump:
        planned = sorted(self._wanted | set(_globals(self._process.mappings)))
        stuck, idle, busy = waves = self._waves()
        if is_together:
            copy = partial(self._copy, planned)
            halt_together(self._pid, [stuck, busy], idle, copy)
            if not self._copy_sleepers(idle):
                self._registers, self._copies = {}, []
                halt_together(self._pid, waves, [], copy)
            pages = _pages(self._copies)
        else:
            before = _pages(self._read_all(planned))
            groups = [stuck, *([task] for task in idle + busy)]
            halt_in_turn(self._pid, groups, lambda registers: self._copy([], registers))
            unchanged = dict(before.items() & _pages(self._read_all(planned)).items())
            pages = unchanged | _pages(self._copies)
        registers = self._registers
        order = {task: position for position, task in enumerate(self._tasks)}
        ids = sorted(registers, key=lambda task: order.get(task, len(order)))
        threads = [self._thread(task, registers[task]) for task in ids]
        if not threads:
            raise ProcessLookupError
        return self._process.dump(threads, PagedMemory(self._fetch, pages), self._notices)

    def _copy_sleepers(self, sleepers: list[ThreadStatus]) -> bool:
        """Copies each alone. True if all have slept since they were listed, as if held for us."""
        slept, statuses = set(), {}
        wanted = self._process.abi.stack_pointer, PC

        def copy(registers: Registers) -> None:
            self._copy([], registers)
            statuses.update({task: self._task_file(task, "status") for task in registers})

        def visits() -> Iterator[list[ThreadStatus]]:
            for task in sleepers:
                place = self._system_call(task.id)[-2:]
                yield [task]
                # To stop for us counts as one sleep. Had it woken before, there would be more.
                count = b"\nvoluntary_ctxt_switches:\t%d\n" % (task.sleeps + 1)
                if count not in statuses.get(task.id, b"") or not self._registers[task.id]:
                    return
                if place != [*map(self._numbered(self._registers[task.id]).get, wanted)]:
                    return
                slept.add(task.id)

        halt_in_turn(self._pid, visits(), copy)
        return len(slept) == len(sleepers)

    def _waves(self) -> list[list[ThreadStatus]]:
        """Threads that may be slow to stop go first. Those that are at work lose most, so last."""
        waves: list[list[ThreadStatus]] = [[], [], []]
        stuck, idle, busy = waves
        for task in self._tasks.values():
            is_idle = task == self._earlier.get(task.id) and task.state != "R"
            (stuck if task.state == "D" else idle if is_idle else busy).append(task)
        return waves

    def _copy(self, planned: list[_Span], registers: Registers) -> None:
        """The threads wait for this."""
        at = self._order.index(self._process.abi.stack_pointer) * self._word.size
        spans = list(planned)
        for raw in filter(None, registers.values()):
            (pointer,) = self._word.unpack_from(raw, at)
            start = max(pointer - _RED_ZONE, 0) & -PAGE
            found = self._mappings.covering(pointer)
            low, high = (found[0].start, found[0].end) if found else (start, start + _CHUNK)
            spans.append((max(start, low), min(start + _CHUNK, high)))
        self._copies += self._read_all(spans)
        self._registers.update(registers)

    def _read_all(self, spans: list[_Span]) -> list[tuple[int, bytes]]:
        return [(start, self._read(start, end - start)) for start, end in spans]

    def _read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def _fetch(self, page: int) -> bytes:
        """A page that was not copied."""
        mapping = self._mappings.covering(page)[0]
        if "w" in mapping.permissions:
            if not self._may_read_late:
                notice = f"{self._process.name}: it changes too quickly, so stacks may end early"
                if notice not in self._notices:
                    self._notices.append(notice)
                return b""
            start = page & -_CHUNK
            self.read_late.add((max(start, mapping.start), min(start + _CHUNK, mapping.end)))
        return self._read(page, PAGE)

    def _thread(self, task_id: int, raw: bytes) -> DumpThread:
        task = self._tasks.get(task_id) or read_task(self._pid, task_id)
        own_id, name = (task.own_id, task.name) if task else (task_id, None)
        if not raw:
            return DumpThread(own_id, self._last_known_registers(task_id, own_id), name)
        return DumpThread(own_id, self._numbered(raw), name)

    def _numbered(self, raw: bytes) -> dict[int, int]:
        abi = self._process.abi
        return abi.numbered(abi.core_order, tuple(each for (each,) in self._word.iter_unpack(raw)))

    def _system_call(self, task: int) -> list[int]:
        """The arguments, stack pointer and pc of a waiting thread. Empty if it runs, or is gone."""
        return [int(word, 16) for word in self._task_file(task, "syscall").split()[1:]]

    def _task_file(self, task: int, name: str) -> bytes:
        try:
            return read_file(f"/proc/{self._pid}/task/{task}/{name}")
        except OSError:
            return b""

    def _last_known_registers(self, task: int, own_id: int) -> dict[int, int]:
        """Those with which a thread that would not stop has entered the kernel."""
        self._notices.append(
            f"{self._process.name}: thread {own_id} would not stop, as happens in an "
            "uninterruptible wait; few of its registers are known, so its stack may end early"
        )
        if not (call := self._system_call(task)):
            return {}
        abi, (*arguments, pointer, pc) = self._process.abi, call
        names = _SYSTEM_CALL_ARGUMENTS.get(self._process.headers.arch, "")
        return abi.numbered(names, tuple(arguments)) | {abi.stack_pointer: pointer, PC: pc}


def _pages(copies: list[tuple[int, bytes]]) -> dict[int, bytes]:
    return {
        start + at: data[at : at + PAGE]
        for start, data in copies
        for at in range(0, len(data), PAGE)
    }


def _globals(mappings: list[Mapping]) -> Iterable[_Span]:
    """The small data segments of modules. To copy them at once often saves a second stop."""
    for before, each in pairwise(mappings):
        is_data = before.path.startswith("/") and each.path in ("", before.path)
        if is_data and each.permissions == "rw-p" and each.end - each.start <= _CHUNK:
            yield each.start, each.end
