"""A backtrace for people."""

from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import Final, NamedTuple

from callsites.model.frames import Argument, Backtrace, Frame, Gap, GapReason, Thread
from callsites.model.report import End, FoundBy
from callsites.render.folding import Repetition, fold
from callsites.render.palette import Palette
from callsites.render.terminal import counted, printable, table

_MOST_CANDIDATES: Final = 6
_ALWAYS_SHOWN: Final = (GapReason.RESUMED, GapReason.RUNTIME_HELPER)
_KIND_MARKS: Final = {"inlined": "inlined", "tail_call": "tail call"}


class TextStyle(NamedTuple):
    palette: Palette
    verbose: bool = False
    """Show addresses, modules and whole paths."""
    all_gaps: bool = False
    interpreter_frames: bool = False


def backtrace_lines(backtrace: Backtrace, style: TextStyle) -> Iterator[str]:
    for position, thread in enumerate(backtrace.threads):
        if len(backtrace.threads) > 1 or thread.end:
            yield from [""] * bool(position)
            name = f' "{thread.name}"' if thread.name else ""
            fate = f" ({thread.signal or 'crashed'})" if thread.crashed else ""
            yield style.palette.strong(printable(f"Thread {thread.id}{name}{fate}"))
        yield from _thread_lines(thread, style)


def folded_lines(backtrace: Backtrace) -> Iterator[str]:
    """Each stack on a line, outermost first, as flame-graph tools read it."""
    for thread in backtrace.threads:
        frames = [frame for frame in reversed(thread.frames) if isinstance(frame, Frame)]
        names = [
            frame.function or f"[{(frame.module or 'unknown').strip('[]')}]" for frame in frames
        ]
        names = [thread.name, *names] if thread.name else names
        yield ";".join(printable(name).replace(";", ":") for name in names)


def _thread_lines(thread: Thread, style: TextStyle) -> Iterator[str]:
    palette, frames = style.palette, thread.frames
    numbers = list(accumulate([int(isinstance(frame, Frame)) for frame in frames], initial=0))
    indent = " " * (len(str(numbers[-1] - 1)) + 3)
    parts = fold([_identity(frame) for frame in frames])
    hidden = set() if style.interpreter_frames else _interpreters_own(thread)
    parts = [part for part in parts if part not in hidden]
    shown = [frames[part] for part in parts if isinstance(part, int)]
    cells = [[*_cells(f, style), _marks(f, style)] for f in shown if isinstance(f, Frame)]
    rows = iter(table(cells, "<" * len(cells[0])) if cells else [])
    for part in parts:
        if isinstance(part, Repetition):
            start, end = numbers[part.start], numbers[part.end]
            cycle = counted((end - start) // part.times, "frame")
            yield indent + palette.faint(
                f"... #{start} to #{end - 1} repeat the {cycle} above, {part.times:,} times"
            )
        elif isinstance(frame := frames[part], Frame):
            yield _styled(f"#{numbers[part]}".ljust(len(indent)) + next(rows), frame, palette)
            for line in frame.explanation:
                yield palette.faint(f"{indent}| {printable(line)}")
            if frame.slots or frame.locals:
                yield from [palette.faint(indent + line) for line in _slot_lines(frame)]
        elif (
            frame.missing == "certain"
            or frame.likely
            or frame.reason in _ALWAYS_SHOWN
            or style.all_gaps
        ):
            yield indent + palette.doubtful(printable(_gap_text(frame, style)))
    if count := sum(frames[index].kind != "gap" for index in hidden):
        left_out = f"{counted(count, 'frame')} of the interpreter left out"
        yield indent + palette.faint(f"({left_out}; see --interpreter-frames)")
    if thread.end and (style.verbose or thread.end != End.OUTERMOST.value):
        yield indent + palette.doubtful(f"... the walk ends: {thread.end}")
    if thread.check is not None and thread.check.frame is not None:
        yield palette.wrong(
            f"check failed at #{numbers[thread.check.frame]}: {thread.check.reason}"
        )
    elif thread.check is not None:
        yield "check passed"


def _interpreters_own(thread: Thread) -> set[int]:
    """The indexes of the interpreter's C frames, and of the gaps among them.

    Those in which it stopped are left out: at the top, or in a crash all that Python code called.
    """
    hidden: set[int] = set()
    is_top = is_own = True
    for index, frame in enumerate(thread.frames):
        if isinstance(frame, Frame):
            is_own = frame.role in ("interpreter", "host")
            is_top = is_top and (is_own or (thread.crashed and frame.kind != "managed"))
        if is_own and not is_top:
            hidden.add(index)
    return hidden


def _identity(frame: Frame | Gap) -> Hashable:
    return (
        frame if isinstance(frame, Gap) else (frame.kind, frame.address, frame.function, frame.line)
    )


def _styled(row: str, frame: Frame, palette: Palette) -> str:
    if not palette.enabled:
        return row
    if frame.evidence is not None:
        return palette.added(row) if frame.evidence == "proven" else palette.doubtful(row)
    return palette.faint(row) if frame.kind == "inlined" else row


def _cells(frame: Frame, style: TextStyle) -> list[str]:
    place = frame.file or ""
    place = place if style.verbose else place.rpartition("/")[2]
    place += f":{frame.line}" if place and frame.line else ""
    name = frame.function or "??"
    if frame.args is not None:
        name += f"({', '.join(map(_argument, frame.args))})"
    if place and not style.verbose:
        return [name, place]
    address = "" if frame.address is None else hex(frame.address)
    in_module = frame.module or ""
    in_module += "" if frame.module_offset is None else f"+{frame.module_offset:#x}"
    return [address, in_module, name, place] if style.verbose else [name, in_module or address]


def _argument(argument: Argument) -> str:
    value = argument.value
    text = "<unavailable>" if value is None else hex(value) if argument.is_pointer else str(value)
    return f"{argument.name}={text}" if argument.name else text


def _slot_lines(frame: Frame) -> Iterator[str]:
    rows = [
        [
            "" if s.address is None else f"{s.address:#x}:",
            "?" if s.value is None else f"{s.value:#x}",
            s.role or "",
            s.points_to or "",
        ]
        for s in frame.slots or ()
    ]
    yield from table(rows, "<><<")
    yield from [printable(f"{name} = {value}") for name, value in frame.locals or ()]


def _marks(frame: Frame, style: TextStyle) -> str:
    kind = _KIND_MARKS.get(frame.kind, frame.runtime)
    marks = [kind] if kind else []
    if frame.evidence == "likely":
        marks.append("likely")
    if frame.found_by and frame.found_by == FoundBy.SIGNAL.value:
        marks.append("interrupted by a signal")
    elif frame.found_by and (style.verbose or frame.found_by == FoundBy.FRAME_POINTER.value):
        marks.append(f"by {frame.found_by}")
    if frame.folded_with:
        marks.append(f"same code as {_alternatives(frame.folded_with)}")
    return f"[{', '.join(marks)}]" if marks else ""


def _gap_text(gap: Gap, style: TextStyle) -> str:
    start = "... frames missing" if gap.missing == "certain" else "... frames may be missing"
    if gap.likely:
        return f"{start}: likely {', '.join(gap.likely)} ({gap.reason})"
    if not gap.candidates:
        return f"{start} ({gap.reason})"
    is_plain = gap.reason is GapReason.SEVERAL_PATHS and not style.all_gaps
    return f"{start}: {_alternatives(gap.candidates)}" + ("" if is_plain else f" ({gap.reason})")


def _alternatives(names: tuple[str, ...]) -> str:
    shown = [*names[:_MOST_CANDIDATES], *["others"] * (len(names) > _MOST_CANDIDATES)]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} or {shown[-1]}"
