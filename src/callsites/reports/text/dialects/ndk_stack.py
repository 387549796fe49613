"""What ndk-stack makes of a tombstone: under each row, llvm-symbolizer's names and places.

Before NDK r20 it kept the tombstone's own rows, so that format reads those.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from callsites.model.report import Addition, Source
from callsites.reports.text.dialect import HEX, Context, Unnumbered, named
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
    HAS_SOURCES_UNDER_ROWS = True

    def note(self, line: re.Match[str], context: Context) -> None:
        context.crashed = True  # It prints only the first stack of a tombstone.

    def sources_under(self, lines: Sequence[str]) -> tuple[Source, ...]:
        pairs = zip(lines[::2], lines[1::2], strict=False)
        found = takewhile(lambda pair: _PLACE.fullmatch(pair[1]), pairs)
        sources = tuple(named(name, place.strip()) for name, place in found)
        return sources if all(source.function for source in sources) else ()

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        (row,) = super().write(frame, beside)
        indent, rows = " " * (row.find("(") + 1), [row]
        for source in frame.sources:
            place = f"{source.file or '??'}:{source.line or 0}:{source.column or 0}"
            rows += [Unnumbered(indent + line) for line in (source.function or frame.symbol, place)]
        return rows
