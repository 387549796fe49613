"""What every format gives: a report, and a way to write it back with frames added."""

from collections.abc import Sequence
from typing import Protocol

from callsites.model.report import Additions, FoundBy, Module, Report, ReportedFrame, Stack

_LARGEST_MODULE = 1 << 31


class Document(Protocol):
    """A report as it was written, in any format."""

    report: Report

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        """Its text with frames added, or only noted aside. Each stack has its `additions`."""


def names_code_without_id(stacks: list[Stack], modules: list[Module]) -> bool:
    """Whether a frame has a name to check in a module whose build no id pins down."""
    named = [
        frame
        for stack in stacks
        if stack.has_placed_modules
        for frame in stack.frames
        if frame.sources and frame.found_by is not FoundBy.SYNTHESIS
    ]
    for number, module in enumerate(modules if named else []):
        if module.build_id is None and module.debug_id is None and module.size != 0:
            start = module.load_address or 0
            end = start + (module.size or _LARGEST_MODULE)
            for frame in named:
                is_inside = frame.relative_to is None and start <= (frame.address or 0) < end
                if is_inside or frame.relative_to == number:
                    return True
    return False


def join_inlined(rows: list[ReportedFrame]) -> tuple[list[int], list[ReportedFrame]]:
    """For each physical frame the index of its first row, and those frames.

    Symbolised rows repeat an address for each inlined call; recursion repeats all of them.
    """
    first_rows: list[int] = []
    frames: list[ReportedFrame] = []
    start = 0
    while start < len(rows):
        first, end = rows[start], start + 1
        while end < len(rows) and first.sources and _is_inlined_into(first, rows[end]):
            end += 1
        frame = rows[end - 1]
        if end - start > 1:
            frame = frame._replace(
                sources=tuple([row.sources[0] for row in rows[start:end]]),
                follows_omission=any(row.follows_omission for row in rows[start:end]),
            )
        first_rows.append(start)
        frames.append(frame)
        start = end
    return first_rows, frames


def _is_inlined_into(first: ReportedFrame, row: ReportedFrame) -> bool:
    if row.address != first.address or row.file_address != first.file_address:
        return False
    if row.relative_to != first.relative_to or row.within != first.within:
        return False
    is_added = FoundBy.SYNTHESIS in (row.found_by, first.found_by)
    # An added row has zero for an address that is not known.
    has_address = row.file_address is not None or row.address not in (None, 0 if is_added else None)
    if not has_address or (is_added and row.found_by is not first.found_by):
        return False
    return bool(row.sources) and row.sources[0] != first.sources[0]
