"""LLDB's `bt`, in which `[artificial]` marks a tail-call frame."""

import re

from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    Context,
    Dialect,
    Role,
    Row,
    like,
    named,
    place_of,
    returning,
)


class Lldb(Dialect):
    ROW = re.compile(
        rf"frame #(?P<number>\d{{1,9}}): (?P<address>{ADDRESS})(?: (?P<module>[^`]+)`(?P<rest>.*))?"
    )
    START = re.compile("frame #")
    NOTE = re.compile(
        r"(?P<selected>\* )?thread #(?P<thread>\d+)(?:.*?, name = '(?P<name>[^']*)')?"
        r"|(?:executable set to|launched:) '(?P<program>[^']+)'|(?P<ends>\(lldb\))"
    )
    MAY_HIDE_INLINING = True

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["thread"]:
            context.crashed = bool(line["selected"])

    def read(self, row: re.Match[str]) -> Row:
        rest = row["rest"] or ""
        role = Role.SYNTHETIC if "[artificial]" in rest else Role.FRAME
        role = Role.INLINED if "[inlined]" in rest else role
        rest = re.sub(r"(?: \[(?:artificial|inlined|opt|likely)\]){1,4}$", "", rest)
        rest = rest.rpartition(" [inlined] ")[2]  # Before version 20, the host's name came first.
        where = re.search(r" at ([^ ()]+)$| \+ (\d{1,9})$", rest)
        place, offset = where.groups() if where else (None, None)
        function = re.split(r"\((?:\w+=|\)$)", rest[: where.start() if where else None])[0]
        found = Row(int(row["address"], 16), named(function, place), role, row["module"])
        return found._replace(symbol_offset=int(offset) if offset else None)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        start = f"frame #0: {like(returning(frame), beside['address'])} {frame.module.name}`"
        marks = " [artificial]" + " [likely]" * (frame.evidence != "proven")
        return [
            f"{start}{source.function or frame.symbol}"
            + (f" at {place_of(source).rpartition('/')[2]}" if source.line else "")
            + " [inlined]" * (source is not frame.sources[-1])
            + marks
            for source in frame.sources
        ]
