"""The stack of a Rust panic, with `RUST_BACKTRACE=full`."""

import re

from callsites.model.crash import Fault
from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    ALIGNED_NUMBER,
    HEX,
    Context,
    Dialect,
    Row,
    Sign,
    Unnumbered,
    mark_of,
    named,
    place_of,
    returning,
    role_of,
)

_OUT_OF_MEMORY = r"memory allocation of \d+ bytes failed"


class Rust(Dialect):
    SIGNS = (Sign(" 0x", rf"{HEX}++ - "),)
    START = rf"{ALIGNED_NUMBER}:(?= )"  # The space may be the indent of a row, after CTest's `12:`.
    ROW = rf"{START} (?P<address> *{ADDRESS}) - (?P<function>\S.*)"
    PLACE = r"   at (?P<place>\S.*)"
    NOTE = (
        r"(?P<begins>thread '(?P<name>.{0,200}?)' (?:\((?P<thread>\d+)\) )?panicked at"
        rf"|{_OUT_OF_MEMORY})"
    )
    STARTS_AT_PC = False
    REPEATS_ADDRESSES = True
    PATIENCE = 8  # Older versions give inlined calls no number.

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        context.thread_name, context.crashed = line["name"], True

    def stated_fault(self, before: str, within: list[str]) -> Fault | None:
        is_out_of_memory = re.search(_OUT_OF_MEMORY, before[-1000:].rpartition("panicked at")[2])
        return Fault(kind="out-of-memory") if is_out_of_memory else None

    def read(self, row: re.Match[str]) -> Row:
        return Row(int(row["address"], 16), named(row["function"]), role_of(row))

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        address = f"{returning(frame):#{len(beside['address'])}x}"
        start = f"{beside['indent']}{beside['number']}: {address} - "
        rows = []
        for source in frame.sources:
            rows.append(f"{start}{source.function or frame.symbol}{mark_of(frame)}")
            if source.line:
                rows.append(Unnumbered(f"{' ' * (len(start) + 4)}at {place_of(source)}"))
        return rows
