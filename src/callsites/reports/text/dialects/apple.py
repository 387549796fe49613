"""Apple's .crash reports, and the .ips reports before iOS 15."""

import re

from callsites.model.report import LAST_EXCEPTION, Addition, Module, Source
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

_PAGE = 4096
_PLACE = re.compile(r" \(([^()]*):(-?\d+)\)$")
# A row without a symbol counts from its image. App Center and others put the symbol after that.
_FROM_IMAGE = re.compile(r"(?P<image>.+?) \+ (?P<offset>\d{1,20})(?: \((?P<symbol>.+ \+ \d+)\))?")
_NO_NAMES = ("0x", "(Missing", "<redacted>")
# A bundle's id, or a name that was cut short, does not tell what the file is called.
_NO_FILE_NAME = re.compile(r"\?\?\?|\(null\)|.*\.\.\..*|[a-z]{2,4}\.[-\w]+\.(?!dylib$|so$)[-\w.]+")


def source_in(text: str) -> Source:
    """What the end of a row says, such as `main + 20 (main.m:12)`."""
    place = _PLACE.search(text)
    function = re.sub(r" \+ \d+$", "", text[: place.start() if place else None])
    is_unnamed = function.startswith(_NO_NAMES) or function == "0"
    where = f"{place[1]}:{place[2]}" if place and not place[2].startswith("-") else None
    return named(None if is_unnamed else function, where)


def _file_name(image: str) -> str | None:
    if image.startswith("com.apple."):
        return image.rpartition(".")[2]
    return None if _NO_FILE_NAME.fullmatch(image) else image


# It is sought by its bracket, since each of a log's timestamps has colons.
_AFTER_COLON = "|".join(rf"(?<=:\d{{{digits}}}\))" for digits in range(1, 10))
_LINE_NUMBER = Sign(")", rf"(?<=\d\))(?:{_AFTER_COLON})")


class Apple(Dialect):
    # The line that stands for elided recursion looks like a row too.
    ROW = (
        r"(?<!\S)(?<!ELIDED )(?P<number>\d{1,6}) +(?P<module>\S(?:\S| (?! )){0,80}?)"
        rf"(?P<space>[ \t]+)(?P<address>0x{HEX}{{8,16}}|0x0(?= \?\?\?$)) "
        r"(?P<rest>\S.* (?:\+ \d|\([^()]+:\d+\)).*|\?\?\?$)"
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
    PREFERS_LISTED_MODULES = True  # A pasted report often ends before its list does.
    REPEATS_ADDRESSES = True  # Xcode's Organizer gives each inlined call a number, and no mark.
    PATIENCE = 1 << 30  # The images are listed last.
    LOOSENESS = 6
    SIGNS = (Sign("+ ", r"\d"), _LINE_NUMBER)

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["thread"] or line["exception"]:
            context.crashed, context.starts_at_pc = bool(line["crashed"]), not line["exception"]
        if line["exception"]:
            context.thread, context.thread_name = LAST_EXCEPTION, None
        if line["path"] and line["id"].strip("0-"):  # A placeholder may span all memory.
            start, path = int(line["start"], 16), line["path"]
            size = int(line["end"], 16) + 1 - start
            context.modules[path] = Module(path, start, size, line["id"], arch=line["arch"])

    def read(self, row: re.Match[str]) -> Row:
        rest = MARK.sub("", row["rest"])
        role = Role.INLINED if rest.endswith(" [inlined]") else role_of(row)
        rest = rest.removesuffix(" [inlined]")
        address, image, offset = int(row["address"], 16), row["module"], None
        plain = _FROM_IMAGE.fullmatch(rest)
        if plain and (plain["image"] == image or re.fullmatch(ADDRESS, plain["image"])):
            start = address - int(plain["offset"])
            if start > 0 and start % _PAGE == 0:  # Otherwise a function has the image's name.
                rest, offset = plain["symbol"] or "", address - start
        module = _file_name(image)
        return Row(address, source_in(rest), role, module, offset if module else None)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        tab = "\t" if "\t" in beside["space"] else ""
        width = len(beside["module"] + beside["space"]) - len(tab) - 1
        row = f"0   {frame.module.name:<{width}} {tab}{like(returning(frame), beside['address'])}"
        row += f" {frame.name} + {frame.symbol_offset + frame.size}"
        if frame.sources[-1].line:
            row += f" ({place_of(frame.sources[-1]).rpartition('/')[2]})"
        return [row + mark_of(frame)]
