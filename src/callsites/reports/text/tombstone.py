"""Android tombstones, also inside logcat. Their addresses are those of each module's file."""

import re

from callsites.model.report import Addition, Callers, Module
from callsites.reports.text.dialect import (
    HEX,
    MARK,
    NUMBER,
    Context,
    Dialect,
    Row,
    mark_of,
    named,
    role_of,
)

_WHOLE_FILE = 1 << 30


class Tombstone(Dialect):
    ROW = re.compile(rf"{NUMBER} +pc (?P<offset>{HEX}{{8,16}}) +(?P<module>\S+)(?P<rest>.*)")
    NOTE = re.compile(
        r"(?P<begins>(?:\*\*\* ){15}\*\*\*)|tid: (?P<thread>\d+), name: (?P<name>.*?)  >>>"
        rf"|(?P<xcrash>Tombstone maker: )|(?<!\S)(?P<path>/\S+) \(BuildId: (?P<id>{HEX}+)\. "
    )
    CALLERS = Callers.INSIDE_CALLS
    IS_REMOTE = True

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["xcrash"]:  # That library lists the build ids further down.
            context.patience = _WHOLE_FILE
        elif line["path"]:
            context.modules[line["path"]] = Module(line["path"], build_id=line["id"])

    def read(self, row: re.Match[str]) -> Row:
        rest = re.sub(r"^ \((?:deleted|offset \w+)\)", "", MARK.sub("", row["rest"]))
        build_id = re.search(rf" \(BuildId: ({HEX}+)\)$", rest)
        rest = rest[: build_id.start() if build_id else None]
        function = re.sub(r"\+\d+$", "", rest.strip().removeprefix("(").removesuffix(")"))
        path = row["module"].rpartition("!")[2]  # A library may lie inside an APK.
        offset = int(row["offset"], 16)
        return Row(None, named(function), role_of(row), path, offset, build_id and build_id[1])

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        row = f"#00 pc {frame.file_address:0{len(beside['offset'])}x}  {frame.module.path}"
        row += f" ({frame.name}+{frame.symbol_offset})"
        if frame.module.build_id and "BuildId" in beside["rest"]:
            row += f" (BuildId: {frame.module.build_id})"
        return [row + mark_of(frame)]
