"""Gathers a dump's evidence for the diagnosis: its fault, and what its threads wait for."""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from callsites.backtrace.dump.activation import Trust
from callsites.backtrace.dump.call_chain import span_stack
from callsites.backtrace.gap.bridge import Bridges
from callsites.backtrace.places import Place
from callsites.backtrace.threads import is_trampoline
from callsites.diagnosis import hangs
from callsites.diagnosis.causes import diagnose, has_own_cause, signal_frames
from callsites.diagnosis.handlers import handled_fault, returned_fault
from callsites.diagnosis.naming import plain_name
from callsites.diagnosis.remains import Remains
from callsites.diagnosis.scene import Scene
from callsites.index.symbolize import label
from callsites.model.crash import Fault
from callsites.model.frames import Backtrace, Frame, Gap, Thread
from callsites.model.signals import SENT_CODES
from callsites.process.memory import Process

_FRAMES_FOR_ARGUMENTS = 24
_FAULTS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
_NO_CRASH = (None, "SIGSTOP", "SIGINT", "SIGQUIT")


class WalkedThread(NamedTuple):
    shown: Thread
    frames: list[Frame | Gap]
    """All of them, whichever are shown."""
    places: list[Place]


def diagnosed(
    name: str, walked: list[WalkedThread], process: Process, bridges: Bridges, with_strings: bool
) -> Backtrace:
    """The backtrace of these threads, with its cause and signature, but no notices yet."""
    threads, endless = [], {}
    for thread, frames, places in walked:
        state = places[0].frame.state if places else None
        if found := state and hangs.wait_of(process, state.registers, frames):
            wait, is_endless = found
            thread = thread._replace(waits_for=wait)
            if is_endless and isinstance(thread.id, int):
                endless[thread.id] = wait.owner
        threads.append(thread)
    deadlocks = hangs.cycles(endless)
    if not walked:
        return Backtrace(name, threads, [])
    scene = _scene(walked[0], process, bridges)
    fault = scene.fault
    # A watchdog in the process itself may send a signal, which any waiting thread then takes.
    is_bystander = fault.code in SENT_CODES and threads[0].waits_for is not None
    if deadlocks and (fault.signal in _NO_CRASH or fault.sender is not None or is_bystander):
        by_id = {each.shown.id: (each.shown, each.frames) for each in walked}
        crash, signature = hangs.deadlock(fault, [by_id[each] for each in deadlocks[0]])
        return Backtrace(name, threads, [], crash, signature, deadlocks=tuple(deadlocks))
    cause, signature = diagnose(scene, threads[0], with_strings)
    if cause is not None and scene.start and _is_from_processor(process.dump.fault):
        cause = cause._replace(summary=f"{cause.summary}; then the signal's handler faulted too")
    return Backtrace(name, threads, [], cause, signature, deadlocks=tuple(deadlocks))


def _is_from_processor(fault: Fault) -> bool:
    return fault.code is not None and fault.code not in SENT_CODES and fault.signal in _FAULTS


def _scene(thread: WalkedThread, process: Process, bridges: Bridges) -> Scene:
    """That of the first fatal signal, since what its handler went on to do is not the bug."""
    frames, places = thread.frames, thread.places

    def scene_from(fault: Fault, index: int, depth: int) -> Scene:
        states = [place.frame.state for place in places[depth:] if place.frame.state]
        passed = partial(_passed, places[depth : depth + _FRAMES_FOR_ARGUMENTS], bridges, process)
        return Scene(fault, frames, index, Remains(process, states, passed))

    last = process.dump.fault if thread.shown.crashed else Fault()
    scene = scene_from(last, 0, 0)
    depths = [depth for depth, place in enumerate(places) if is_trampoline(place)]
    borders = list(zip(signal_frames(frames), depths, strict=False))
    for index, depth in reversed(borders):
        state = places[depth].frame.state
        pointer = state and state.registers.get(process.abi.stack_pointer)
        if pointer and (first := handled_fault(process, pointer, last)):
            return scene_from(first, index + 1, depth + 1)
    if borders and scene.has_raised and not has_own_cause(scene):
        index, depth = borders[0]
        below = scene_from(Fault(last.signal), index + 1, depth + 1)
        if last.signal != "SIGABRT" or below.has_raised:  # It raised its own signal again.
            return below
    if last.code in SENT_CODES and last.sender is None and scene.remains and not scene.has_raised:
        first = returned_fault(process, scene.remains.registers, last)
        return scene_from(first, 0, 0) if first else scene
    return scene


def _passed(
    places: list[Place], bridges: Bridges, process: Process, names: Collection[str], position: int
) -> int | None:
    registers = process.abi.arguments
    for span in span_stack(places, bridges, process):
        for activation in filter(None, [span.activation, *span.erased]):
            function = label(activation.body.function)
            if plain_name(function) in names and position < len(registers):
                return activation.entry_value(registers[position], 64, Trust.OWN_FRAME)
    return None
