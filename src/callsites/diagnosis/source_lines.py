"""The source around the blamed line, if its file is at hand and may be read."""

import os
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from weakref import WeakKeyDictionary

from callsites.debugfiles.finder import FileFinder
from callsites.model import limits
from callsites.model.addresses import RuntimeAddress, within_call
from callsites.model.crash import SourceLines
from callsites.model.frames import Backtrace, Frame
from callsites.objects.disk import Stamp, current_stamp, read_range
from callsites.process.address_space import AddressSpace, LoadedModule

_AROUND, _MOST_PARTS = 2, 32
_SLACK_SECONDS = 60  # A checkout or a copy writes its files in any order.
_SUFFIXES = ".c .h .cc .cpp .cxx .c++ .hh .hpp .hxx .inc .inl .tcc .m .mm .s .rs .go .swift .zig .d"
_SUFFIXES += " .f .f90 .adb .ml .py .pyx .y .l"
_MOST_REMEMBERED, _LONGEST_LINE = 1_000, 400
# The crashes of a batch repeat few places. An answer holds for one period of the finder's.
_known: WeakKeyDictionary[FileFinder, dict[object, SourceLines | None]] = WeakKeyDictionary()


def with_source(
    backtrace: Backtrace,
    space: AddressSpace,
    finder: FileFinder,
    folders: Sequence[str],
    is_remote: bool,
) -> Backtrace:
    """A path that the input gives, and no debug information, may be a stranger's choice."""
    crash = backtrace.crash
    if crash is None or crash.frame is None or not crash.file or not crash.line:
        return backtrace
    thread = next(each for each in backtrace.threads if each.id == crash.thread)
    frame = thread.frames[crash.frame]
    if not isinstance(frame, Frame):
        return backtrace
    module = None if frame.address is None else space.module_at(frame.address)
    build = None if module is None or module.index is None else module.index.binary.files.key
    key = (finder.period, is_remote, build, frame.module_offset, crash.file, crash.line)
    known = _known.setdefault(finder, {})
    if key not in known:
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        built = _built(frame, module)
        is_trusted = built is not None or not finder.guards(is_remote)
        found = (
            _read(path, crash.line, built)
            for path in _paths(crash.file, finder, folders)
            if finder.may_try(path) and (is_trusted or finder.is_open_to_reports(path))
        )
        known[key] = next(filter(None, found), None)
    source = known[key]
    return backtrace if source is None else backtrace._replace(crash=crash._replace(source=source))


def _paths(file: str, finder: FileFinder, folders: Sequence[str]) -> Iterator[str]:
    """The path itself, and then ever shorter ends of it in each folder."""
    if os.path.splitext(file)[1].lower() not in _SUFFIXES.split():
        return
    yield finder.rooted(file)
    parts = [part for part in os.path.normpath(file).split("/") if part not in ("", "..")]
    for start in range(max(0, len(parts) - _MOST_PARTS), len(parts)):
        yield from (os.path.join(folder, *parts[start:]) for folder in folders)


def _built(frame: Frame, module: LoadedModule | None) -> float | None:
    """When the frame's binary was written, if its debug information names the frame's file."""
    if module is None or module.index is None:
        return None
    address = module.to_file(RuntimeAddress(frame.address or 0))
    sources = [*module.index.describe(address), *module.index.describe(within_call(address))]
    if all(source.file != frame.file for source in sources):
        return None
    try:
        return os.path.getmtime(module.index.binary.main.path)
    except OSError:
        return None


@lru_cache(maxsize=16)
def _line_bounds(path: str, stamp: Stamp) -> "array[int]":
    """Where each line starts, and the last one ends. A batch may blame many in one huge file."""
    lines = read_range(path, 0, os.path.getsize(path))[0].splitlines(True)
    return array("Q", accumulate(map(len, lines), initial=0))


def _read(path: str, line: int, built: float | None) -> SourceLines | None:
    first = max(1, line - _AROUND)
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > limits.SOURCE_BYTES:
            return None
        is_newer = built is not None and os.path.getmtime(path) > built + _SLACK_SECONDS
        bounds = _line_bounds(path, current_stamp(path))[first - 1 : line + _AROUND + 1]
        data = read_range(path, bounds[0], bounds[-1])[0] if bounds else b""
    except OSError:
        return None
    texts = (each.decode("utf-8-sig", "replace") for each in data.splitlines())
    lines = tuple(text[:_LONGEST_LINE].rstrip() for text in texts)
    return SourceLines(first, lines, is_newer) if first + len(lines) > line else None
