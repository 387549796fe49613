"""Apple's .crash reports, and the .ips reports before iOS 15."""

import re

from callsites.model.report import Addition, Module
from callsites.reports.text.dialect import (
    ADDRESS,
    HEX,
    MARK,
    Context,
    Dialect,
    Role,
    Row,
    Sign,
    like,
    mark_of,
    named,
    place_of,
    returning,
    role_of,
)


class Apple(Dialect):
    # The line that stands for elided recursion looks like a row too.
    ROW = (
        r"(?<!\S)(?<!ELIDED )(?P<number>\d{1,6}) +(?P<module>\S(?:\S| (?! )){0,80}?)"
        rf"(?P<space>[ \t]+)(?P<address>0x{HEX}{{8,16}}) "
        r"(?P<rest>\S.* (?:\+ \d|\(\S+:\d+\)).*|\?\?\?$)"
    )
    START = r"(?<!\S)\d{1,6} "
    NOTE = (
        r"(?P<begins>Incident Identifier: |^Process: .*\[\d+\])|(?P<ends>^EOF$|^Full Report$)"
        r"|Thread (?P<thread>\d+)(?P<crashed> Crashed)?::?(?: +(?P<name>.*))?$"
        r"|(?P<exception>Last Exception Backtrace|Application Specific Backtrace)"
        rf"|(?<!\S)(?P<start>{ADDRESS}) - +(?P<end>{ADDRESS}) +[^<]*?(?P<arch>(?:arm|x86)\w+)?"
        rf"[^<a-z]*<(?P<id>[-0-9a-fA-F]{{32,36}})> (?P<path>.+)"
    )
    IS_REMOTE = True
    LISTS_PLACES = True
    PATIENCE = 1 << 30  # The images are listed last.
    LOOSENESS = 6
    SIGNS = (Sign("+ ", r"\d"), Sign(":", r"\d{1,9}\)"))  # An offset, or a line.

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["thread"] or line["exception"]:
            context.crashed, context.starts_at_pc = bool(line["crashed"]), not line["exception"]
        if line["exception"]:
            context.thread, context.thread_name = "last exception", None
        if line["path"] and line["id"].strip("0-"):  # A placeholder may span all memory.
            start, path = int(line["start"], 16), line["path"]
            size = int(line["end"], 16) + 1 - start
            context.modules[path] = Module(path, start, size, line["id"], arch=line["arch"])

    def read(self, row: re.Match[str]) -> Row:
        rest = MARK.sub("", row["rest"])
        role = Role.INLINED if rest.endswith(" [inlined]") else role_of(row)
        rest = rest.removesuffix(" [inlined]")
        where = re.search(r" \((\S+:\d+)\)$", rest)
        function = re.sub(r" \+ \d+$", "", rest[: where.start() if where else None])
        source = named(None if function.startswith("0x") else function, where and where[1])
        return Row(int(row["address"], 16), source, role)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        tab = "\t" if "\t" in beside["space"] else ""
        width = len(beside["module"] + beside["space"]) - len(tab) - 1
        row = f"0   {frame.module.name:<{width}} {tab}{like(returning(frame), beside['address'])}"
        row += f" {frame.name} + {frame.symbol_offset + frame.size}"
        if frame.sources[-1].line:
            row += f" ({place_of(frame.sources[-1]).rpartition('/')[2]})"
        return [row + mark_of(frame)]
