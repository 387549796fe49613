"""The native stack that node prints on a fatal error."""

import re

from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    ALIGNED_NUMBER,
    HEX,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    named,
    returning,
    role_of,
)


class Node(Dialect):
    # A row without a module looks like any numbered value, so it cannot start a stack.
    SIGNS = (Sign(" 0x", rf"(?<=\d: 0x){HEX}++ [^\[\r\n]{{0,2000}}+\["),)
    START = rf"{ALIGNED_NUMBER}: 0x"
    ROW = (
        rf"{ALIGNED_NUMBER}: (?P<address>{ADDRESS})"
        r"(?: (?P<function>(?!- ).*) \[(?P<module>[^\[\]]+)\])?$"
    )
    NOTE = r"(?P<begins>FATAL ERROR: |Assertion failed: )"
    FIRST_NUMBER = 1
    STARTS_AT_PC = False
    PATIENCE = 0
    MAY_NAME_PROGRAM_BY_TITLE = True

    def note(self, line: re.Match[str], context: Context) -> None:
        context.crashed = True

    def read(self, row: re.Match[str]) -> Row:
        found = Row(int(row["address"], 16), named(row["function"]), role_of(row), row["module"])
        return found._replace(module_label=row["module"])

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        start = f"{beside['indent']}{beside['number']}: {returning(frame):#x}"
        return [f"{start} {frame.name}{mark_of(frame)} [{frame.module.path}]"]
