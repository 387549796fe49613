"""The stacks of backward-cpp, which lists the outermost frame first."""

import re

from callsites.model.report import Addition, Callers
from callsites.reports.text.dialect import (
    ADDRESS,
    NUMBER,
    Dialect,
    Role,
    Row,
    Sign,
    from_hex,
    mark_of,
    named,
    role_of,
)

_NO_ADDRESS = (1 << 64) - 1  # One less than the zero that ends a stack.


class Backward(Dialect):
    SIGNS = (Sign("Object ", r'\\?"'), Sign("Source ", r'\\?"'))  # JSON escapes the quote.
    START = r'#\d| {4}[| ] Source "'
    # A frame's inlined calls come first, and only its first row has a number.
    ROW = (
        rf"(?:{NUMBER} +| {{4}}(?=[| ] S))(?P<inlined>\| )? *"
        rf'(?:Object "(?P<module>[^"]*)", at (?P<address>{ADDRESS}), in ?(?P<symbol>.*)'
        r'|Source "(?P<file>[^"]*)", line (?P<line>\d{1,9}), in ?(?P<function>.*?)'
        rf"(?: \[(?P<trailing>{ADDRESS})\])?)$"
    )
    NOTE = r"(?P<begins>Stack trace \(most recent call last\))(?: in thread (?P<thread>\d+))?"
    CALLERS = Callers.EITHER  # It depends on the unwinder that it was built with.
    IS_OUTERMOST_FIRST = True
    PATIENCE = 20  # The source around a row.
    MAY_NAME_PROGRAM_BY_TITLE = True

    def read(self, row: re.Match[str]) -> Row:
        address = from_hex(row["address"] or row["trailing"])
        if address == _NO_ADDRESS:
            return Row(None, named(None), Role.IGNORED)
        place = row["file"] and f"{row['file']}:{row['line']}"
        role = Role.INLINED if row["inlined"] else role_of(row)
        source = named(row["symbol"] or row["function"], place)
        return Row(address, source, role, row["module"] or None)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        source, name = frame.sources[-1], frame.name + mark_of(frame)
        address = f"{frame.address or 0:#x}"
        if beside["file"] and source.line:
            return [f'#0    Source "{source.file}", line {source.line}, in {name} [{address}]']
        return [f'#0    Object "{frame.module.path}", at {address}, in {name}']
