"""The output of elfutils' `eu-stack`, with or without its options."""

import re

from callsites.model.report import Addition, Module
from callsites.reports.text.dialect import (
    ADDRESS,
    HEX,
    NUMBER,
    Context,
    Dialect,
    Row,
    like,
    mark_of,
    named,
    returning,
    role_of,
)


class EuStack(Dialect):
    ROW = (
        rf"{NUMBER} +(?P<address>0x{HEX}{{8}}(?:{HEX}{{8}})?)(?P<hint> - 1|    )?(?! in )"
        r"(?:| (?P<function>(?!- ).*?))(?: - (?P<module>\S.*))?$"
    )
    NOTE = (
        rf"(?P<begins>PID \d+ - (?:core|process)$)|TID (?P<thread>\d+):$"
        rf"|\[(?P<id>{HEX}+)\]@(?P<start>{ADDRESS})\+{ADDRESS}$"
    )
    REPEATS_ADDRESSES = True
    LOOSENESS = 3

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["id"]:  # Under a row, with `-b`.
            path = context.last_module or line["id"]
            context.modules[path] = Module(path, int(line["start"], 16), build_id=line["id"])

    def read(self, row: re.Match[str]) -> Row:
        source = named((row["function"] or "").partition("@")[0])
        return Row(int(row["address"], 16), source, role_of(row), row["module"])

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        address = like(returning(frame), beside["address"]) + (beside["hint"] or "")
        module = f" - {frame.module.path}" if beside["module"] else ""
        return [f"#0  {address} {frame.name}{mark_of(frame)}{module}"]
