"""The native frames of a JVM's hs_err file, which it finds by frame pointers."""

import re

from callsites.model.report import Addition, FoundBy, Module
from callsites.reports.text.dialect import (
    ADDRESS,
    HEX,
    MARK,
    Context,
    Dialect,
    Row,
    Sign,
    from_hex,
    mark_of,
    named,
    role_of,
)

_LINES_BEFORE_MAPPINGS = 100_000


class Hotspot(Dialect):
    SIGNS = (Sign("Native frames: "),)
    HEADING = r"Native frames: \("
    START = r"(?<!\S)[CVJjvA] "
    ROW = (
        rf"(?P<kind>[CV])  (?:\[(?P<module>[^\[\]]+)\+(?P<offset>{ADDRESS})\] *(?P<rest>.*)"
        rf"|(?P<address>{ADDRESS})$)|(?:[jv] | ?[JA] \d+%?(?: \S+)?) +(?P<method>[^\s(]+)|[JA] .*"
    )
    NOTE = (
        r"(?P<begins>A fatal error has been detected by|There is insufficient memory for the Java)"
        rf'|Current thread \({ADDRESS}\): .*?"(?P<name>.*?)".*\bid=(?P<thread>\d+)'
        rf"|(?P<start>\b{HEX}+)-{HEX}+ r\S\Sp 0+ \S+ \d+ +(?P<path>/.*\.so[.\d]*)$"
        r"|(?P<ends>VM Arguments:|END\.$)"
    )
    PATIENCE = _LINES_BEFORE_MAPPINGS
    LISTS_PLACES = True

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["begins"]:
            context.crashed, context.patience = True, _LINES_BEFORE_MAPPINGS
        if path := line["path"]:
            context.modules.setdefault(path, Module(path, int(line["start"], 16)))

    def read(self, row: re.Match[str]) -> Row:
        rest = MARK.sub("", row["rest"] or "")
        symbol = re.match(rf"(.*?)(?: \[clone [^\]]*\])*\+{ADDRESS}(?: +\((.*:\d+)\))?$", rest)
        source = named(symbol[1], symbol[2]) if symbol else named(row["method"])
        found = Row(from_hex(row["address"]), source, role_of(row), row["module"])
        return found._replace(module_offset=from_hex(row["offset"]), found_by=FoundBy.FRAME_POINTER)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        kind = "V" if frame.module.name == "libjvm.so" else "C"
        place = f"[{frame.module.name}+{frame.module_offset + frame.size:#x}]"
        return [
            f"{kind}  {place}  {frame.name}+{frame.symbol_offset + frame.size:#x}{mark_of(frame)}"
        ]
