"""Android tombstones, also inside logcat. Their addresses are those of each module's file."""

import re

from callsites.model.report import Addition, Callers, Module
from callsites.reports.text.dialect import (
    FATAL_SIGNAL,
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
    ROW = (
        rf"{NUMBER}(?P<lead> +pc (?:0x)?)(?P<offset>{HEX}{{8,16}}) +"
        r"(?P<label>(?P<module>\S+)(?: \(deleted\))?(?: \(offset \w+\))?)(?P<rest>.*)"
    )
    NOTE = (
        r"(?P<begins>(?:\*\*\* ){15}\*\*\*)|tid: (?P<thread>\d+), name: (?P<name>.*?)  >>>"
        rf"|(?P<fatal>signal \d+ \({FATAL_SIGNAL})"
        rf"|(?P<xcrash>Tombstone maker: )|(?<!\S)(?P<path>/\S+) \(BuildId: (?P<id>{HEX}+)\. "
    )
    CALLERS = Callers.INSIDE_CALLS
    IS_REMOTE = True
    MAY_NUMBER_ALL_ZERO = True  # The Play Console did.

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["fatal"]:
            context.crashed = True
        elif line["xcrash"]:  # That library lists the build ids further down.
            context.patience = _WHOLE_FILE
        elif line["path"]:
            context.modules[line["path"]] = Module(line["path"], build_id=line["id"])

    def read(self, row: re.Match[str]) -> Row:
        rest = MARK.sub("", row["rest"])
        build_id = re.search(rf" \(BuildId: ({HEX}+)\)$", rest)
        rest = rest[: build_id.start() if build_id else None]
        function = re.sub(r"\+\d+$", "", rest.strip().removeprefix("(").removesuffix(")"))
        return Row(
            None,
            named(function),
            role_of(row),
            module=row["module"].rpartition("!")[2],
            file_address=int(row["offset"], 16),
            # A library without a SONAME is known only by its position in its APK.
            module_label=row["label"] if ".apk" in row["module"] else row["module"],
            build_id=build_id[1] if build_id else None,
        )

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        address = f"{frame.file_address:0{len(beside['offset'])}x}"
        row = f"#00{beside['lead']}{address}  {frame.module.path}"
        row += f" ({frame.name}+{frame.symbol_offset})"
        if frame.module.build_id and "BuildId" in beside["rest"]:
            row += f" (BuildId: {frame.module.build_id})"
        return [row + mark_of(frame)]
