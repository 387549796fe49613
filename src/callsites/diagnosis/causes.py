"""From a fault and its thread's frames to the cause and the signature."""

from collections.abc import Callable
from typing import Final

from callsites.diagnosis.kinds import (
    assertion,
    bad_call,
    buffer_overflow,
    cxx_exception,
    division,
    go_panic,
    heap_check,
    illegal_instruction,
    null_dereference,
    plain_signal,
    rust_panic,
    smashed_stack,
    stack_overflow,
    stated,
)
from callsites.diagnosis.naming import plain_name
from callsites.diagnosis.scene import Scene, Verdict
from callsites.diagnosis.signatures import blamed_functions, recursing_functions, signature_of
from callsites.model.crash import Crash
from callsites.model.frames import SIGNAL_ROLE, Frame, Gap, Thread
from callsites.model.records import make_record
from callsites.model.signals import SENT_CODES

# The first verdict counts, so the more particular evidence comes first.
_KINDS: Final[list[Callable[[Scene], Verdict | None]]] = [
    stated.examine,
    stack_overflow.examine,
    smashed_stack.examine,
    buffer_overflow.examine,
    rust_panic.examine,
    go_panic.examine,
    cxx_exception.examine,
    assertion.examine,
    heap_check.examine,
    bad_call.examine,
    null_dereference.examine,
    division.examine,
    illegal_instruction.examine,
    plain_signal.examine,
]
_DEEPEST_HANDLER: Final = 64


def signal_frames(frames: list[Frame | Gap]) -> list[int]:
    """The indexes of the trampolines near the top of a stack."""
    found: list[int] = []
    for index in range(min(len(frames), _DEEPEST_HANDLER)):
        frame = frames[index]
        if isinstance(frame, Frame) and frame.role is not None and frame.role == SIGNAL_ROLE:
            found.append(index)
    return found


def has_own_cause(scene: Scene) -> bool:
    """Whether there is more to say than that the thread raised a signal."""
    verdict = _verdict(scene)
    return scene.has_raised and verdict is not None and verdict.kind not in (None, "abort")


def _verdict(scene: Scene) -> Verdict | None:
    if scene.machinery or any(scene.fault):
        for examine in _KINDS:
            verdict = examine(scene)
            if verdict is not None:
                return verdict
    return None


def diagnose(scene: Scene, thread: Thread, with_strings: bool) -> tuple[Crash | None, str]:
    """The cause, if anything shows one, and the signature. `thread` is the scene's, as shown."""
    fault, frames, remains = scene.fault, scene.frames, scene.remains
    verdict = _verdict(scene)
    if verdict is None and scene.start:
        verdict = Verdict(None, "a signal's handler was running")
    kind = None if verdict is None else verdict.kind
    is_opaque = scene.has_unnamed_machinery
    functions = blamed_functions(kind, frames, scene.blamed, is_opaque)
    signature = signature_of(kind or fault.signal or "", functions)
    if verdict is None:
        return None, signature
    message = instruction = None
    if with_strings:
        message = verdict.message or fault.message or (remains.abort_message if remains else None)
    is_sent = kind == stated.SENT or fault.code in SENT_CODES or scene.has_raised
    is_at_fault = fault.signal is not None and not is_sent
    if remains is not None and is_at_fault and remains.instruction is not None:
        instruction = str(remains.instruction)
    blamed = None if kind == stated.SENT or is_opaque else _blamed_frame(scene, kind)
    # fmt: off
    fields = (
        verdict.summary, kind, fault.signal, fault.code, fault.address, fault.sender, instruction,
        message, thread.id, index_of(blamed, thread, scene.start if frames is thread.frames else 0),
        None if blamed is None else blamed.function, None if blamed is None else blamed.file,
        None if blamed is None else blamed.line, None,
    )
    # fmt: on
    return make_record(Crash, fields), signature


def _blamed_frame(scene: Scene, kind: str | None) -> Frame | None:
    """In a stack overflow it is the first that recurses, and not whatever that called last."""
    frames = scene.frames
    cycle = recursing_functions(frames, scene.blamed) if kind == stack_overflow.KIND else []
    for index in range(scene.blamed, len(frames)):
        frame = frames[index]
        if isinstance(frame, Frame) and (
            not cycle or frame.function is None or plain_name(frame.function) in cycle
        ):
            return frame
    return None


def index_of(frame: Frame | None, thread: Thread, start: int = 0) -> int | None:
    """None also if the frame is not shown, as with `--inlined skip`."""
    if frame is not None:
        for index in range(start, len(thread.frames)):
            if thread.frames[index] is frame:
                return index
    return None
