"""What every format gives: a report, and a way to write it back with frames added."""

from collections.abc import Sequence
from itertools import groupby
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
    position = 0
    for (address, _), group in groupby(rows, lambda row: (row.address, row.relative_to)):
        run = list(group)
        if len(run) == 1 or address is None or not all(row.sources for row in run):
            joined += enumerate(run, position)
        else:
            sources = [row.sources[0] for row in run]
            period = sources.index(sources[0], 1) if sources[0] in sources[1:] else len(run)
            for start in range(0, len(run), period):
                physical = run[start : start + period]
                frame = physical[-1]._replace(
                    sources=tuple(sources[start : start + period]),
                    follows_omission=any(row.follows_omission for row in physical),
                )
                joined.append((position + start, frame))
        position += len(run)
    return joined
