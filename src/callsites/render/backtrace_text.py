"""A backtrace for people."""

from collections.abc import Hashable, Iterator
from itertools import accumulate
from typing import Final, NamedTuple

from callsites.diagnosis.machinery import is_machinery
from callsites.model.frames import (
    ASYNC_ROLE,
    MERGED_ROLE,
    SIGNAL_ROLE,
    Argument,
    Backtrace,
    Frame,
    Gap,
    GapReason,
    Thread,
)
from callsites.model.report import End, FoundBy
from callsites.render.cause_text import cause_lines
from callsites.render.folding import Repetition, fold
from callsites.render.headings import heading_lines
from callsites.render.outlined import without_outlined
from callsites.render.palette import Palette
from callsites.render.shortening import ending, short_paths, shortened
from callsites.render.terminal import DEFAULT_WIDTH, counted, printable, table

_MOST_CANDIDATES: Final = 6
_NARROWEST_NAME: Final = 24
_LONGEST_TWIN: Final = 60
_USUAL_MARK: Final = len("[by frame pointer]")
_LONGEST_STRING: Final = 200
_ALWAYS_SHOWN: Final = (GapReason.RESUMED, GapReason.RUNTIME_HELPER)
_KIND_MARKS: Final = {"inlined": "inlined", "tail_call": "tail call"}
_ROLE_MARKS: Final = {ASYNC_ROLE: "async", MERGED_ROLE: "shared code"}


class TextStyle(NamedTuple):
    palette: Palette
    verbose: bool = False
    """Show addresses, modules, and whole names and paths."""
    all_gaps: bool = False
    interpreter_frames: bool = False
    all_threads: bool = False
    """Threads with the same stack are each shown on their own."""
    width: int = DEFAULT_WIDTH


def backtrace_lines(backtrace: Backtrace, style: TextStyle) -> Iterator[str]:
    backtrace = backtrace if style.verbose else without_outlined(backtrace)
    paths, crash = _paths(backtrace, style), backtrace.crash
    blamed_thread, blamed = _blamed(backtrace)
    place = ""
    if blamed_thread is not None and blamed < len(blamed_thread.frames):
        frame = blamed_thread.frames[blamed]
        place = _place(frame, paths) or _in_module(frame) if isinstance(frame, Frame) else ""
    elif crash is not None and crash.file is not None:
        place = _place(Frame("physical", None, None, crash.file, crash.line), paths)
    if crash is not None or any(thread.end for thread in backtrace.threads):
        yield from cause_lines(backtrace, place, style.palette, style.width, style.verbose)
    for position, alike in enumerate(_alike(backtrace.threads, blamed_thread, style)):
        thread = alike[0]
        if position:
            yield ""
        if len(backtrace.threads) > 1 or thread.end:
            yield from [style.palette.strong(line) for line in heading_lines(alike, style.width)]
        yield from _thread_lines(thread, blamed if thread is blamed_thread else -1, 0, paths, style)


def sample_lines(backtrace: Backtrace, style: TextStyle) -> Iterator[str]:
    """The first thread's frames, from the blamed one outwards."""
    backtrace = without_outlined(backtrace)
    blamed = _blamed(backtrace)[1]
    thread = backtrace.threads[0]
    return _thread_lines(thread, blamed, max(blamed, 0), _paths(backtrace, style), style)


def _blamed(backtrace: Backtrace) -> tuple[Thread | None, int]:
    crash = backtrace.crash
    if crash is not None and crash.frame is not None:
        for thread in backtrace.threads:
            if thread.id == crash.thread:
                return thread, crash.frame
    return None, -1


def _paths(backtrace: Backtrace, style: TextStyle) -> dict[str, str]:
    """How to show each file that is not shown whole."""
    if style.verbose:
        return {}
    files = {f.file for t in backtrace.threads for f in t.frames if isinstance(f, Frame)}
    files.add(None if backtrace.crash is None else backtrace.crash.file)
    return short_paths(frozenset([file for file in files if file is not None]))


def _alike(threads: list[Thread], blamed: Thread | None, style: TextStyle) -> list[list[Thread]]:
    """The threads, with those together of which the same would be shown."""
    groups: dict[object, list[Thread]] = {}
    for position, thread in enumerate(threads):
        key: object = position
        if not (style.all_threads or thread.crashed or thread is blamed or len(threads) == 1):
            key = (tuple(thread.frames), thread._replace(id=0, name=None, frames=[])[4:])
        groups.setdefault(key, []).append(thread)
    return list(groups.values())


def folded_lines(backtrace: Backtrace) -> Iterator[str]:
    """Each stack on a line, outermost first, as flame-graph tools read it.

    Before it stand its event and a tab, for whoever adds the lines up.
    """
    for thread in without_outlined(backtrace).threads:
        frames = [frame for frame in reversed(thread.frames) if isinstance(frame, Frame)]
        names = [
            frame.function or f"[{(frame.module or 'unknown').strip('[]')}]" for frame in frames
        ]
        names = [thread.name, *names] if thread.name else names
        stack = ";".join([_box(name) for name in names])
        yield f"{_box(thread.event or '')}\t{stack} {thread.weight}"


def _box(name: str) -> str:
    return printable(name).replace(";", ":")


def _thread_lines(
    thread: Thread, blamed: int, first: int, paths: dict[str, str], style: TextStyle
) -> Iterator[str]:
    """`blamed` and `first` are the indexes of the frame to mark, and of the first to show."""
    palette, frames = style.palette, thread.frames
    numbers = list(accumulate([int(isinstance(frame, Frame)) for frame in frames], initial=0))
    indent = " " * (len(str(numbers[-1] - 1)) + 3)
    parts = fold([_identity(frame) for frame in frames])
    hidden = set() if style.interpreter_frames else _interpreters_own(thread)
    parts = [
        part
        for part in parts
        if part not in hidden and (part if isinstance(part, int) else part.start) >= first
    ]
    shown = [frames[part] for part in parts if isinstance(part, int)]
    own = [frame for frame in shown if isinstance(frame, Frame)]
    rows = iter(_rows(own, paths, style, style.width - len(indent)))
    for part in parts:
        if isinstance(part, Repetition):
            start, end = numbers[part.start], numbers[part.end]
            cycle = counted((end - start) // part.times, "frame")
            yield indent + palette.faint(
                f"... #{start} to #{end - 1} repeat the {cycle} above, {part.times:,} times"
            )
        elif isinstance(frame := frames[part], Frame):
            row = f"#{numbers[part]}".ljust(len(indent)) + next(rows)
            yield _styled(row, frame, part == blamed, palette)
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
    if thread.omitted_frames:
        yield indent + palette.faint(f"... and {counted(thread.omitted_frames, 'more frame')}")
    elif thread.end and (style.verbose or thread.end != End.OUTERMOST.value):
        yield indent + palette.doubtful(f"... the walk ends: {thread.end}")
    if thread.check is not None and thread.check.frame is not None:
        where = (
            f"at #{numbers[thread.check.frame]}" if thread.check.frame < len(numbers) else "below"
        )
        yield palette.wrong(f"check failed {where}: {thread.check.reason}")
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


def _styled(row: str, frame: Frame, is_blamed: bool, palette: Palette) -> str:
    if not palette.enabled:
        return row
    if is_blamed:
        return palette.wrong(row)
    if frame.role == SIGNAL_ROLE or frame.evidence == "likely":
        return palette.doubtful(row)
    if is_machinery(frame):
        return palette.faint(row)
    return row if frame.evidence is None else palette.added(row)


def _rows(frames: list[Frame], paths: dict[str, str], style: TextStyle, width: int) -> list[str]:
    """Each frame's row, less its number. The names get the room that the other columns leave."""
    if not frames:
        return []
    marks = [_marks(frame, style) for frame in frames]
    if style.verbose:
        cells = [
            [_address(f), _in_module(f), _name(f) + _arguments(f), _place(f, paths), marks[n]]
            for n, f in enumerate(frames)
        ]
        return table(cells, "<<<<<")
    places = [_place(frame, paths) or _in_module(frame) or _address(frame) for frame in frames]
    # A rare long mark must not take the room of every name.
    widest_mark = min(max([len(mark) for mark in marks]), _USUAL_MARK)
    width -= widest_mark + (4 if widest_mark else 2)
    spare = width - max([len(_name(frame)) for frame in frames])
    widest_place = min(max([len(p) for p in places]), max(spare, width * 2 // 5, _NARROWEST_NAME))
    room = max(width - widest_place, _NARROWEST_NAME)
    cells = [
        [shortened(_name(f), room) + _arguments(f), ending(places[n], widest_place), marks[n]]
        for n, f in enumerate(frames)
    ]
    return table(cells, "<<<", max(room, widest_place))


def _name(frame: Frame) -> str:
    if frame.role == SIGNAL_ROLE:
        return "<signal handler called>"
    return (frame.symbol if frame.runtime == "cpython" else None) or frame.function or "??"


def _place(frame: Frame, paths: dict[str, str]) -> str:
    if not frame.file:
        return ""
    return paths.get(frame.file, frame.file) + (f":{frame.line}" if frame.line else "")


def _address(frame: Frame) -> str:
    return "" if frame.address is None else hex(frame.address)


def _in_module(frame: Frame) -> str:
    offset = "" if frame.module_offset is None else f"+{frame.module_offset:#x}"
    return (frame.module or "") + offset


def _arguments(frame: Frame) -> str:
    return "" if frame.args is None else f"({', '.join([_argument(a) for a in frame.args])})"


def _argument(argument: Argument) -> str:
    value, label = argument.value, argument.label
    if value is None:
        text = "<unavailable>"
    elif not argument.is_pointer:
        text = label or str(value)
    else:
        text = hex(value) + ("" if label is None else f" <{label}>")
    if argument.text is not None:
        more = "..." if len(argument.text) > _LONGEST_STRING else ""
        text += f' "{argument.text[:_LONGEST_STRING]}"{more}'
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
    if frame.role is not None and frame.role in _ROLE_MARKS:
        marks.append(_ROLE_MARKS[frame.role])
    if frame.evidence == "likely":
        marks.append("likely")
    if frame.found_by and frame.found_by == FoundBy.SIGNAL.value:
        marks.append("interrupted")
    elif frame.found_by and (style.verbose or frame.found_by == FoundBy.FRAME_POINTER.value):
        marks.append(f"by {frame.found_by}")
    if frame.folded_with:
        twins = frame.folded_with
        if not style.verbose:
            twins = tuple([shortened(name, _LONGEST_TWIN) for name in twins])
        marks.append(f"same code as {_alternatives(twins)}")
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
