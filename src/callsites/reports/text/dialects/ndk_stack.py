"""What ndk-stack makes of a tombstone: under each row, llvm-symbolizer's names and places.

Before NDK r20 it kept the tombstone's own rows, so that format reads those.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from callsites.model.report import Addition
from callsites.reports.text.dialect import HEX, Context, Row, Unnumbered, named
from callsites.reports.text.dialects import tombstone

_PLACE = re.compile(r".*:\d+:\d+")


class NdkStack(tombstone.Tombstone):
    ROW = (
        rf"(?<!\S)#(?P<number>\d{{2,9}})(?P<lead> 0x)(?P<offset>{HEX}{{8}}|{HEX}{{16}}) "
        rf"(?=/|\[|<unknown>|<anonymous|\S+\.(?:so|apk)(?!\S))"
        rf"(?!\S+(?::\d+$|\+0x)){tombstone.MODULE}"
    )
    NOTE = rf"(?P<begins>{tombstone.NDK_STACK_BANNER})|(?P<ends>Crash dump is completed)"
    GAP = " "
    LINES_UNDER_ROWS = 400

    def note(self, line: re.Match[str], context: Context) -> None:
        context.crashed = True  # It prints only the first stack of a tombstone.

    def with_lines_under(self, row: Row, lines: Sequence[str]) -> Row:
        """They give the inlined calls and the function, each with its place."""
        pairs = zip(lines[::2], lines[1::2], strict=False)
        found = takewhile(lambda pair: _PLACE.fullmatch(pair[1]), pairs)
        sources = tuple(named(name, place.strip()) for name, place in found)
        return row._replace(sources=sources) if all(each.function for each in sources) else row

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        (row,) = super().write(frame, beside)
        indent, rows = " " * (row.find("(") + 1), [row]
        for source in frame.sources:
            place = f"{source.file or '??'}:{source.line or 0}:{source.column or 0}"
            rows += [Unnumbered(indent + line) for line in (source.function or frame.symbol, place)]
        return rows
