"""The text that Crashlytics exports for a crash on iOS or macOS. It lists no images."""

import re

from callsites.model.crash import UNCAUGHT_EXCEPTION, Fault
from callsites.model.report import Addition, Source
from callsites.reports.faults import crashlytics_fault
from callsites.reports.text.dialect import (
    HEX,
    MARK,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    place_of,
    returning,
    role_of,
)
from callsites.reports.text.dialects.apple import source_in

# Since 2021 its addresses count from their modules. No 64-bit module is loaded below this one.
_LOWEST_ADDRESS = 1 << 32
_MODULE_COLUMN = 31
_LONGEST_HEADING = 1000
_MODULE = r"\S(?:\S| (?! )){0,80}?"


class Crashlytics(Dialect):
    # Apple's own rows have a wider first column, and addresses of eight digits or more.
    ROW = (
        rf"(?<!\S)(?=\d  \S|\d\d+ \S|\d {_MODULE} 0x{HEX}{{1,7}} )"
        rf"(?P<number>\d{{1,6}}) +(?P<module>{_MODULE})(?P<space> +)"
        rf"(?P<address>0x0(?= )|0x[1-9a-f]{HEX}{{0,15}}) (?P<rest>\S.*)"
    )
    START = r"(?<!\S)\d{1,6} "
    NOTE = (
        r"(?P<begins># Crashlytics - )|(?P<exception>(?:(?P<fatal>Fatal)|Non-fatal) Exception: \S+)"
        r"|(?:(?P<crashed>Crashed: )|^[\s>]*+(?:#\d+\. )?)"
        r"(?P<queue>(?(crashed).+|(?:[\w.-]+|Thread .*"
        r"|(?!.*(?:Crashed: |Exception: |# Crashlytics))(?P<words>[A-Za-z].{0,80}))))$"
    )
    SIGNS = (Sign("    0x", rf"[1-9a-f]{HEX}*+ \S"), Sign("+ ", r"\d"))
    LOOSENESS = 5
    IS_REMOTE = True
    REPEATS_ADDRESSES = True
    HAS_STATEMENT_LINES = True  # For generated code it prints a number that is no line at all.

    def find_row(self, text: str) -> re.Match[str] | None:
        """Many tables have a number, a name and an address. Few have this column, or an offset."""
        row = super().find_row(text)
        if row is None or len(row["module"] + row["space"]) >= _MODULE_COLUMN:
            return row
        return row if re.search(r" \+ \d", row["rest"]) else None

    def note(self, line: re.Match[str], context: Context) -> None:
        if line["words"] and (context.crashed or not context.has_stacks):
            return  # Only after another thread is it a name, and not a reason or someone's prose.
        context.thread_name = line["exception"] or line["queue"]
        context.crashed = bool(line["fatal"] or line["crashed"])
        context.starts_at_pc = not line["exception"]

    def stated_fault(self, before: str, within: list[str]) -> Fault | None:
        heading = before[-_LONGEST_HEADING:]
        if re.search(r"(?<![-\w])Fatal Exception: ", heading):
            return Fault(kind=UNCAUGHT_EXCEPTION)
        return crashlytics_fault(heading)

    def read(self, row: re.Match[str]) -> Row:
        source, address = source_in(MARK.sub("", row["rest"])), int(row["address"], 16)
        if source.file and source.file.startswith("<compiler-generated>"):
            source = Source(source.function)
        if row["module"] in ("???", "(Missing)"):
            return Row(address, source, role_of(row))
        offset = address if address < _LOWEST_ADDRESS else None
        return Row(address, source, role_of(row), row["module"], offset)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        is_offset = int(beside["address"], 16) < _LOWEST_ADDRESS
        address = frame.module_offset + frame.size if is_offset else returning(frame)
        width, source = len(beside["module"] + beside["space"]) - 1, frame.sources[-1]
        row = f"0  {frame.module.name:<{width}} {address:#x} {frame.name}"
        if source.line:  # It repeats the line where the offset would be.
            row += f" + {source.line} ({place_of(source).rpartition('/')[2]})"
        else:
            row += f" + {frame.symbol_offset + frame.size}"
        return [row + mark_of(frame)]
