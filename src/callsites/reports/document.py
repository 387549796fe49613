"""What every format gives: a report, and a way to write it back with frames added."""

from collections.abc import Sequence
from typing import Protocol

from callsites.model.report import Additions, Report, ReportedFrame


class Document(Protocol):
    report: Report

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        """`additions` has one item for each stack."""


def join_inlined(rows: Sequence[ReportedFrame]) -> list[tuple[int, ReportedFrame]]:
    """The physical frames, each with the index of its first row.

    Symbolised rows repeat an address for each inlined call; recursion repeats all of them.
    """
    joined: list[tuple[int, ReportedFrame]] = []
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
        joined.append((start, frame))
        start = end
    return joined


def _is_inlined_into(first: ReportedFrame, row: ReportedFrame) -> bool:
    is_at_same_place = row.address == first.address and row.relative_to == first.relative_to
    is_other_source = bool(row.sources) and row.sources[0] != first.sources[0]
    return row.address is not None and is_at_same_place and is_other_source
