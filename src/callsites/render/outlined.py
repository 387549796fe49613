"""A backtrace in which outlined code counts as part of the function that it was taken from."""

from bisect import bisect_left

from callsites.index.names import symbol_stem
from callsites.model.frames import OUTLINED_ROLE, Backtrace, Frame, Gap, Thread


def without_outlined(backtrace: Backtrace) -> Backtrace:
    """The frames of `OUTLINED_FUNCTION_1` or `f.cold.1` are joined with those of their callers."""
    crash, threads = backtrace.crash, []
    for thread in backtrace.threads:
        frames, dropped = _joined(thread)
        check = thread.check
        if dropped and check is not None and check.frame is not None:
            check = check._replace(frame=check.frame - bisect_left(dropped, check.frame))
        if dropped and crash is not None and crash.thread == thread.id and crash.frame is not None:
            crash = crash._replace(frame=crash.frame - bisect_left(dropped, crash.frame))
        threads.append(thread._replace(frames=frames, check=check) if dropped else thread)
    return backtrace._replace(threads=threads, crash=crash)


def _joined(thread: Thread) -> tuple[list[Frame | Gap], list[int]]:
    """The frames that are left, and the indexes of the others."""
    frames, dropped = thread.frames, list[int]()
    for index in range(len(frames)):
        part = frames[index]
        if index and _is_first_half(part, frames[index - 1]):
            dropped.append(index)
            continue
        if not isinstance(part, Frame) or part.role is None or part.role != OUTLINED_ROLE:
            continue
        caller = frames[index + 1] if index + 1 < len(frames) else None
        if part.kind == "tail_call":
            dropped.append(index)
        elif isinstance(caller, Frame) and caller.module == part.module:
            frames = frames if frames is not thread.frames else frames.copy()
            frames[index + 1] = _running_in(caller, part)
            dropped.append(index)
    if not dropped:
        return frames, dropped
    left_out = set(dropped)
    return [frame for index, frame in enumerate(frames) if index not in left_out], dropped


def _is_first_half(frame: Frame | Gap, callee: Frame | Gap) -> bool:
    """GCC splits a function into `f` and `f.part.0`, and the jump between them is no call."""
    if not isinstance(frame, Frame) or frame.kind != "tail_call" or not isinstance(callee, Frame):
        return False
    if callee.kind == "inlined":  # The part was inlined back, so this frame is the only real one.
        return False
    if frame.function is None or frame.function != callee.function or frame.role is not None:
        return False
    is_same_symbol = symbol_stem(frame.symbol or "") == symbol_stem(callee.symbol or "")
    return is_same_symbol and (frame.module, frame.file) == (callee.module, callee.file)


def _running_in(caller: Frame, part: Frame) -> Frame:
    """A caller that jumped to its part is still running. A cold part knows the line better."""
    if caller.kind == "tail_call" and caller.evidence == "proven":
        caller = caller._replace(kind="physical", evidence=None)
    if part.line is not None:
        caller = caller._replace(file=part.file, line=part.line, column=part.column)
    return caller._replace(explanation=part.explanation + caller.explanation)
