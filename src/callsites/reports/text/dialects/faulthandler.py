"""The C stack that Python's faulthandler prints, since Python 3.14."""

import re

from callsites.model.crash import Fault
from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    Context,
    Dialect,
    Row,
    Sign,
    from_hex,
    mark_of,
    named,
    returning,
    role_of,
)

# By the first word of what Python calls them.
_SIGNALS = {
    "Segmentation": "SIGSEGV",
    "Bus": "SIGBUS",
    "Illegal": "SIGILL",
    "Floating": "SIGFPE",
    "Aborted": "SIGABRT",
}


class Faulthandler(Dialect):
    SIGNS = (Sign("Binary file "),)
    START = "Binary file "
    ROW = (
        r"Binary file (?:\"(?P<module>.*)\"|'<unknown>')"
        rf"(?:, at (?P<function>[^\"]*)\+(?P<offset>{ADDRESS}))? \[(?P<address>{ADDRESS})\]"
        r"(?: \[(?:likely )?tail call\])?$"
    )
    NOTE = r"(?P<begins>Fatal Python error: )"
    STARTS_AT_PC = False
    PATIENCE = 0
    MAY_NAME_PROGRAM_BY_TITLE = True

    def note(self, line: re.Match[str], context: Context) -> None:
        context.crashed = True

    def stated_fault(self, before: str, within: list[str]) -> Fault | None:
        words = re.findall(r"Fatal Python error: (\w+)", before)
        return Fault(_SIGNALS[words[-1]]) if words and words[-1] in _SIGNALS else None

    def read(self, row: re.Match[str]) -> Row:
        address, offset, module = int(row["address"], 16), from_hex(row["offset"]), row["module"]
        found = Row(address, named(row["function"]), role_of(row), module, module_label=module)
        if row["function"] or not module:
            return found._replace(symbol_offset=offset)
        # Without an offset, the program ran at the addresses in its file.
        return found._replace(file_address=address if offset is None else offset)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        place = f'"{frame.module.path}", at {frame.symbol}+{frame.symbol_offset + frame.size:#x}'
        return [f"Binary file {place} [{returning(frame):#x}]{mark_of(frame)}"]
