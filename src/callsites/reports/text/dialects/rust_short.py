"""The stack of a Rust panic, with `RUST_BACKTRACE=1`. It is read, but proves nothing."""

import re

from callsites.model.report import Addition
from callsites.reports.text.dialect import Row, Sign, named
from callsites.reports.text.dialects.rust import Rust


class RustShort(Rust):
    SIGNS = (Sign("stack backtrace:"),)
    LOOSENESS = 1
    HEADING = "stack backtrace:$"
    ROW = rf"{Rust.START} (?P<function>\S.*)"
    PLACE = rf"{Rust.PLACE}|\[\.\.\. omitted \d+ frames? \.\.\.\]"
    PATIENCE = 0
    NOTICE = (
        "Rust's short backtrace has no addresses and does not mark inlined calls, so nothing is "
        "added to it; run with RUST_BACKTRACE=full"
    )

    def read(self, row: re.Match[str]) -> Row:
        return Row(None, named(row["function"]))

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        return []
