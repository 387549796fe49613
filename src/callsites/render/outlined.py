"""A backtrace in which code that the compiler moved out of a function counts as that function."""

from bisect import bisect_left
from typing import Final

from callsites.model.frames import OUTLINED_ROLE, PART_ROLE, Backtrace, Frame, Gap, Thread

# Of the two halves of a function, the one whose kind comes later here has the better claim.
_KINDS: Final = ("inlined", "tail_call", "physical", "managed")


def without_outlined(backtrace: Backtrace) -> Backtrace:
    """The frames of `OUTLINED_FUNCTION_1`, `f.cold.1` and `f.part.0` join their callers'."""
    crash, threads = backtrace.crash, []
    # A sanitizer's stacks may share a thread, and the cause is in the first.
    blamed = next((t for t in backtrace.threads if crash and t.id == crash.thread), None)
    for thread in backtrace.threads:
        frames, dropped = _joined(thread)
        check = thread.check
        if dropped and check is not None and check.frame is not None:
            check = check._replace(frame=check.frame - bisect_left(dropped, check.frame))
        if dropped and crash is not None and thread is blamed and crash.frame is not None:
            crash = crash._replace(frame=crash.frame - bisect_left(dropped, crash.frame))
        threads.append(thread._replace(frames=frames, check=check) if dropped else thread)
    return backtrace._replace(threads=threads, crash=crash)


def _joined(thread: Thread) -> tuple[list[Frame | Gap], list[int]]:
    """The frames that are left, and the indexes of the others."""
    frames, dropped = thread.frames, list[int]()
    for index in range(len(frames)):
        part = frames[index]
        if not isinstance(part, Frame) or part.role is None:
            continue
        caller = frames[index + 1] if index + 1 < len(frames) else None
        if part.role == OUTLINED_ROLE and part.kind == "tail_call":
            dropped.append(index)
        elif isinstance(caller, Frame) and caller.module == part.module:
            whole = _whole(part, caller)
            if whole is not None:
                frames = frames if frames is not thread.frames else frames.copy()
                frames[index + 1] = whole
                dropped.append(index)
    if not dropped:
        return frames, dropped
    left_out = set(dropped)
    return [frame for index, frame in enumerate(frames) if index not in left_out], dropped


def _whole(part: Frame, caller: Frame) -> Frame | None:
    """The one frame that stands for both, if they are of one function."""
    if part.role == OUTLINED_ROLE:
        return _running_in(caller, part)
    if part.role != PART_ROLE or part.function != caller.function:
        return None
    if caller.role is not None and part.kind != "inlined":  # A recursion, with a frame unknown.
        return None
    is_caller_kept = _KINDS.index(caller.kind) >= _KINDS.index(part.kind)
    return (caller if is_caller_kept else part)._replace(
        file=part.file,
        line=part.line,
        column=part.column,
        args=caller.args or part.args,
        explanation=part.explanation + caller.explanation,
        role=caller.role,
    )


def _running_in(caller: Frame, part: Frame) -> Frame:
    """A caller that jumped to its part is still running. A cold part knows the line better."""
    if caller.kind == "tail_call" and caller.evidence == "proven":
        caller = caller._replace(kind="physical", evidence=None)
    if part.line is not None:
        caller = caller._replace(file=part.file, line=part.line, column=part.column)
    return caller._replace(explanation=part.explanation + caller.explanation)
