"""Names for the code that a JIT compiler made, from the `perf-PID.map` that it wrote."""

import os
import re
from collections.abc import Callable
from functools import lru_cache

from callsites.debugfiles.finder import FileFinder
from callsites.model import limits
from callsites.model.dump import Dump
from callsites.model.errors import InputError, unreadable
from callsites.model.intervals import IntervalMap
from callsites.model.report import Report, ReportedFrame, Source, Stack
from callsites.objects.disk import Stamp, current_stamp, read_range
from callsites.process.address_space import AddressSpace

_MAP_NAME = r"perf-\d+\.map"
_ENTRY = r"(?m)^\ufeff?(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(\S.*)"
_JitMap = IntervalMap[tuple[int, str]]
"""Each name comes with its position in the file, since a later entry replaces an earlier one."""


def name_profile(report: Report, finder: FileFinder) -> Report:
    """Names the frames of a sample that perf could only say are in a map's code."""
    modules, stacks = list(report.modules), report.stacks
    for number, module in enumerate(report.modules):
        if not (module.path.endswith(".map") and re.fullmatch(_MAP_NAME, module.name)):
            continue

        def is_nameless(frame: ReportedFrame, number: int = number) -> bool:
            return frame.within == (number,) and not frame.sources

        if any(is_nameless(frame) for stack in stacks for frame in stack.frames):
            path = _given(module.name, finder)
            if path is None:
                continue
            stacks = [_named(stack, path, is_nameless, False) for stack in stacks]
        modules[number] = module._replace(is_ruled_out=True)  # No binary is to be sought for it.
    return report._replace(modules=modules, stacks=stacks)


def name_walk(stack: Stack, dump: Dump, space: AddressSpace, finder: FileFinder) -> Stack:
    """Names the frames of a dump's thread that lie in no module."""

    def is_nameless(frame: ReportedFrame) -> bool:
        return not frame.sources and space.module_at(frame.address or 0) is None

    if not any(map(is_nameless, stack.frames)):
        return stack
    path = _given(f"perf-{dump.pid}.map", finder) or dump.jit_map
    return stack if path is None else _named(stack, path, is_nameless, True)


def _given(name: str, finder: FileFinder) -> str | None:
    """A map that the user did not give may be that of an earlier process with the same id."""
    return next(filter(finder.is_open_to_reports, finder.existing([name])), None)


def _named(
    stack: Stack, path: str, is_nameless: Callable[[ReportedFrame], bool], is_current: bool
) -> Stack:
    """Unless the map `is_current`, an address that was used twice has no certain name."""
    jit_map, frames = _read(path, current_stamp(path)), list(stack.frames)
    for depth, frame in enumerate(frames):
        if frame.address and is_nameless(frame):
            is_caller = depth > 0 or not stack.starts_at_pc
            entries = jit_map.covering(frame.address - is_caller)
            if entries and (is_current or len({name for _, name in entries}) == 1):
                frames[depth] = frame._replace(sources=(Source(max(entries)[1]),))
    return stack._replace(frames=frames)


@lru_cache(maxsize=8)
def _read(path: str, stamp: Stamp) -> _JitMap:
    try:
        size = os.path.getsize(path)
        if size > limits.REPORT_BYTES:
            raise InputError(path, f"it has over {limits.REPORT_BYTES:,} bytes", "keep its end")
        text = read_range(path, 0, size)[0].decode(errors="backslashreplace")
    except OSError as error:
        raise unreadable(path, error) from error
    return IntervalMap(
        [
            (
                start := int(entry[1], 16),
                start + int(entry[2], 16),
                (entry.start(), entry[3].rstrip()),
            )
            for entry in re.finditer(_ENTRY, text)
        ]
    )
