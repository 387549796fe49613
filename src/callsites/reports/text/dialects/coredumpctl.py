"""The stacks that systemd-coredump logs, and `coredumpctl info` shows."""

import re

from callsites.model.report import Addition, Module
from callsites.reports.text.dialect import (
    ADDRESS,
    HEX,
    NUMBER,
    Context,
    Dialect,
    Row,
    mark_of,
    named,
    returning,
    role_of,
)


class Coredumpctl(Dialect):
    ROW = (
        rf"{NUMBER} +(?P<address>0x{HEX}{{16}}) (?!in )(?P<function>.*) "
        rf"\((?P<module>[^()]+?)(?: \(deleted\))? \+ (?P<offset>{ADDRESS})\)$"
    )
    NOTE = (
        r"Stack trace of thread (?P<thread>\d+):|(?P<dumped>Process \d+ .* dumped core)"
        r"|[Mm]odule (?P<path>\S.*?)(?: \(deleted\))?(?: from .*?)?"
        rf"(?: with build-id:? |, build-id=)(?P<id>{HEX}+)"
        r"|Executable: (?P<program>/.*?)(?: \(deleted\))?$"
        r"|(?P<begins>\bPID: \d+ \()|(?P<ends>ELF object binary arch)"
    )

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["dumped"]:  # The kernel writes the thread that took the signal first.
            context.crashed = True
        if line["path"]:
            context.modules[line["path"]] = Module(line["path"], build_id=line["id"])

    def read(self, row: re.Match[str]) -> Row:
        found = Row(int(row["address"], 16), named(row["function"]), role_of(row))
        if row["module"] == "n/a":
            return found
        return found._replace(module=row["module"], module_offset=int(row["offset"], 16))

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        place = f"({frame.module.name} + {frame.module_offset + frame.size:#x})"
        return [f"#0  0x{returning(frame):016x} {frame.name}{mark_of(frame)} {place}"]
