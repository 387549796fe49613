"""Boost.Stacktrace and `std::stacktrace`, whose rows often have a name in place of an address."""

import re

from callsites.model.report import Addition, Callers
from callsites.reports.text.dialect import (
    ADDRESS,
    ALIGNED_NUMBER,
    MARK,
    Dialect,
    Row,
    Sign,
    from_hex,
    mark_of,
    named,
    place_of,
    returning,
    role_of,
)


class Stacktrace(Dialect):
    SIGNS = (Sign("# ", r"(?<=\d# )"),)
    START = rf"{ALIGNED_NUMBER}# "
    ROW = (
        rf"{START}(?P<space> ?)(?=(?: *at |\S.*? (?:at|in) )\S|0x|.*\]$)"
        rf"(?:(?P<address>{ADDRESS})\b|(?P<function>.*?))"
        r"(?: at (?P<place>\S*:(?:\d+|\?)|/.*?)(?: \(discriminator \d+\))?| in (?P<module>\S.*?))?"
        rf"(?: \[(?P<trailing>{ADDRESS})\])?$"
    )
    # Boost gives return addresses, and libstdc++ steps back from them.
    CALLERS = Callers.EITHER
    STARTS_AT_PC = False
    PATIENCE = 8  # Other threads may log between its rows.
    MAY_OMIT_ADDRESSES = True
    MAY_NAME_PROGRAM_BY_TITLE = True

    def read(self, row: re.Match[str]) -> Row:
        address = from_hex(row["address"] or row["trailing"])
        module = row["module"] and MARK.sub("", row["module"])
        return Row(address, named(row["function"], row["place"]), role_of(row), module)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        source = frame.sources[-1]
        has_place = source.line and not beside["module"]
        place = f"at {place_of(source)}" if has_place else f"in {frame.module.path}"
        address = f" [{max(returning(frame) - 1, 0):#x}]" if beside["trailing"] else ""
        start = f"{beside['indent']}{beside['number']}# {beside['space']}"
        return [f"{start}{frame.name}{mark_of(frame)} {place}{address}"]
