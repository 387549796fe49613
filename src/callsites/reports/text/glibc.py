"""What glibc's `backtrace_symbols` gives: `program(symbol+0x1a) [0x55d0c3a01190]`."""

import re

from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    Dialect,
    Role,
    Row,
    from_hex,
    mark_of,
    named,
    returning,
    role_of,
)


class Glibc(Dialect):
    ROW = re.compile(
        r"(?<!\S)(?:(?P<module>[^\s()\[\]]+)(?:\((?P<symbol>[^\s()+]*)"
        rf"(?:\+(?P<offset>{ADDRESS}|0))?\)(?P<space> ?))?|^)\[(?P<address>{ADDRESS})\]"
        r"(?: .* \[(?:likely )?tail call\])?$"
    )
    START = re.compile(r"(?<!\S)\S")
    STARTS_AT_PC = False
    PATIENCE = 0

    def read(self, row: re.Match[str]) -> Row:
        address, offset = int(row["address"], 16), from_hex(row["offset"])
        role = role_of(row)
        source = named(row[0].partition("] ")[2] if role is Role.SYNTHETIC else row["symbol"])
        if row["symbol"]:
            return Row(address, source, role, row["module"], symbol_offset=offset)
        # Without an offset, the program ran at the addresses in its file.
        return Row(address, source, role, row["module"], address if offset is None else offset)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        place = f"{frame.module.path}(+{frame.file_address + frame.size:#x}){beside['space'] or ''}"
        return [f"{place}[{returning(frame):#x}] {frame.name}{mark_of(frame)}"]
