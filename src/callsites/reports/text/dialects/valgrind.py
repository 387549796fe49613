"""The stacks of Valgrind's tools."""

import re

from callsites.model.report import Addition, Callers
from callsites.reports.text.dialect import (
    ADDRESS,
    FATAL_SIGNAL,
    HEX,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    named,
    place_of,
    role_of,
)


class Valgrind(Dialect):
    SIGNS = (Sign(" 0x", rf"(?:(?<=at 0x)|(?<=by 0x)){HEX}++: "),)
    START = "(?:at|by) 0x"
    ROW = (
        rf"(?<=   )(?:(?P<first>at)|by) (?P<address>{ADDRESS}): (?P<function>\S.*?)"
        r"(?: \((?:in (?P<module>[^()]+)|(?P<place>[^()]+:\d+))\))?$"
    )
    NOTE = (
        r"(?P<begins>== Command: (?P<program>\S+))|(?P<ends>== ERROR SUMMARY: )"
        r"|== Thread (?P<thread>\d+)(?: (?P<name>.*))?:$"
        rf"|(?P<fatal>action of signal \d+ \({FATAL_SIGNAL})"
    )
    CALLERS = Callers.INSIDE_CALLS
    REPEATS_ADDRESSES = True

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        context.crashed = bool(line["fatal"])

    def read(self, row: re.Match[str]) -> Row:
        source = named(row["function"].partition("@")[0], row["place"])
        process = re.search(r"(\d+)== +$", row.string[: row.start()][-40:])
        found = Row(int(row["address"], 16), source, role_of(row), row["module"])
        return found._replace(writer=process[1] if process else None)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        return [
            f"by 0x{frame.address or 0:X}: {source.function or frame.symbol}{mark_of(frame)} "
            f"({place_of(source).rpartition('/')[2] if source.line else f'in {frame.module.path}'})"
            for source in frame.sources
        ]
