"""A backtrace for people."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from callsites.model.frames import Backtrace, Frame, Gap, Thread
from callsites.render.terminal import Palette, printable, table

_MOST_CANDIDATES = 6


class TextStyle(NamedTuple):
    palette: Palette
    verbose: bool = False
    """Show addresses, modules and whole paths."""
    all_gaps: bool = False


def backtrace_lines(backtrace: Backtrace, style: TextStyle) -> Iterator[str]:
    for position, thread in enumerate(backtrace.threads):
        if len(backtrace.threads) > 1:
            yield from [""] * bool(position)
            name = f' "{thread.name}"' if thread.name else ""
            crashed = " (crashed)" if thread.crashed else ""
            yield style.palette.strong(printable(f"Thread {thread.id}{name}{crashed}"))
        yield from _thread_lines(thread, style)


def _thread_lines(thread: Thread, style: TextStyle) -> Iterator[str]:
    palette = style.palette
    cells = [[*_cells(f, style), _marks(f)] for f in thread.frames if isinstance(f, Frame)]
    rows = table(cells, "<" * len(cells[0])) if cells else iter(())
    indent = " " * (len(str(len(cells) - 1)) + 3)
    number = 0
    for frame in thread.frames:
        if isinstance(frame, Gap):
            if frame.missing == "certain" or frame.likely or style.all_gaps:
                yield indent + palette.doubtful(printable(_gap_text(frame, style)))
            continue
        row = f"{f'#{number}':<{len(indent)}}{next(rows)}"
        number += 1
        if frame.evidence is not None:
            yield palette.added(row) if frame.evidence == "proven" else palette.doubtful(row)
        else:
            yield palette.faint(row) if frame.kind == "inlined" else row
        yield from (palette.faint(f"{indent}| {printable(line)}") for line in frame.explanation)


def _cells(frame: Frame, style: TextStyle) -> list[str]:
    address = "" if frame.address is None else f"{frame.address:#x}"
    in_module = f"{frame.module}+{frame.module_offset or 0:#x}" if frame.module else ""
    place = frame.file or ""
    place = place if style.verbose else posixpath.basename(place)
    place += f":{frame.line}" if place and frame.line else ""
    if style.verbose:
        return [address, in_module, frame.function or "??", place]
    return [frame.function or "??", place or in_module or address]


def _marks(frame: Frame) -> str:
    marks = {"inlined": ["inlined"], "tail_call": ["tail call"], "physical": []}[frame.kind]
    if frame.evidence == "likely":
        marks.append("likely")
    if frame.folded_with:
        marks.append(f"same code as {_alternatives(frame.folded_with)}")
    return f"[{', '.join(marks)}]" if marks else ""


def _gap_text(gap: Gap, style: TextStyle) -> str:
    start = "... frames missing" if gap.missing == "certain" else "... frames may be missing"
    if gap.likely:
        return f"{start}: likely {', '.join(gap.likely)} ({gap.reason})"
    if not gap.candidates:
        return f"{start} ({gap.reason})"
    is_plain = gap.reason == "several paths" and not style.all_gaps
    return f"{start}: {_alternatives(gap.candidates)}" + ("" if is_plain else f" ({gap.reason})")


def _alternatives(names: tuple[str, ...]) -> str:
    shown = [*names[:_MOST_CANDIDATES], *["others"] * (len(names) > _MOST_CANDIDATES)]
    return shown[0] if len(shown) == 1 else f"{', '.join(shown[:-1])} or {shown[-1]}"
