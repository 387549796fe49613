"""The reports of ASan, TSan, UBSan and their relatives."""

import re

from callsites.model.report import Addition, Callers, FoundBy
from callsites.reports.text.dialect import (
    ADDRESS,
    BUILD_ID,
    HEX,
    MARK,
    NUMBER,
    Context,
    Dialect,
    Row,
    from_hex,
    like,
    mark_of,
    named,
    place_of,
    role_of,
)

FATAL_ERROR = r"(?P<fatal>ERROR: (?!Leak)\w+Sanitizer)"
STACK_TITLES = (
    r"(?P<title>(?:freed|allocated|created) by|(?:Direct|Indirect) leak|was created|was stored"
    r"|Previous \w+|As if synchronized|located in stack)"
    r"|(?:by|size \d+ at \w+|mutex M\d+ in) (?:main )?thread|\) created at:"
)
_MODULE = re.compile(rf" {{0,2}}\((?P<module>[^()]+?)(?::\w+)?\+(?P<offset>{ADDRESS})\){BUILD_ID}$")


def note_title(line: re.Match[str], context: Context) -> None:
    """Records what a sanitizer says of its next stack."""
    threads = re.findall(r"\bT\d+\b|main thread", line.string)
    context.thread = threads[-1].replace("main thread", "T0") if threads else None
    context.thread_name = line["title"]
    if line["title"] or line["fatal"]:
        context.crashed = bool(line["fatal"])
    # To be quick, it records where memory and threads came from by frame pointers.
    if line["title"] and not line["title"].startswith(("Previous", "As if")):
        context.found_by = FoundBy.FRAME_POINTER


class Sanitizer(Dialect):
    # TSan prints no address, but always a module.
    ROW = (
        rf"{NUMBER} (?:(?P<address>0x{HEX}{{1,15}}|0x[1-9a-f]{HEX}{{15}})(?: in |  ?(?=\()|$)"
        rf"|(?=[^ 0#][^#]*\+{ADDRESS}\){BUILD_ID}$))(?P<rest>.*)"
    )
    NOTE = (
        rf"(?P<begins>{FATAL_ERROR}|(?:ERROR|WARNING): \w+Sanitizer|: runtime error: )"
        rf"|(?P<may_end>SUMMARY: \w+San)|(?P<ends>==ABORTING)|{STACK_TITLES}"
    )
    CALLERS = Callers.INSIDE_CALLS
    REPEATS_ADDRESSES = True
    SHOWS_ERROR_FIRST = True
    LOOSENESS = 1

    def note(self, line: re.Match[str], context: Context) -> None:
        if line["may_end"] or line["ends"]:
            context.thread = context.thread_name = None
            return
        note_title(line, context)
        if line["begins"]:  # After a signal, who created its thread is told below the summary.
            context.is_unfinished = re.search(r" T[1-9]\d*\)$", line.string) is not None

    def read(self, row: re.Match[str]) -> Row:
        rest = MARK.sub("", row["rest"]).replace("(<unknown module>)", "")
        module = _MODULE.search(rest)
        rest = rest[: module.start()] if module else rest
        function, _, place = rest.rpartition(" ")
        if not re.search(r":\d+$|^<null>$|[\w/]\.\w+$", place) or not function:
            function, place = rest, ""
        found = Row(from_hex(row["address"]), named(function, place), role_of(row))
        if module is None:
            return found
        return found._replace(
            module=module["module"],
            file_address=from_hex(module["offset"]),
            module_label=module["module"],
            build_id=module["id"],
        )

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        """Of the rows of one address, Clang's TSan gives the build id only in the first."""
        ids = {row.module: row.build_id for row in rows if row.build_id}
        return [row if row.build_id else row._replace(build_id=ids.get(row.module)) for row in rows]

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        in_module = f"({frame.module.path}+{frame.file_address:#x})"
        model = _MODULE.search(beside["rest"])
        if model and model["id"] and frame.module.build_id:
            in_module += f" (BuildId: {frame.module.build_id})"
        rows = []
        # A later symboliser expands the inlined calls of a row that has only a module.
        is_raw = beside["rest"].startswith("(")
        for source in frame.sources[-1:] if is_raw else frame.sources:
            name, place = (source.function or frame.symbol) + mark_of(frame), place_of(source)
            if beside["address"] is None:
                rows.append(f"#0 {name} {place or '<null>'} {in_module}")
            else:
                place = place if source.line and frame.address and not is_raw else in_module
                rows.append(f"#0 {like(frame.address or 0, beside['address'])} in {name} {place}")
        return rows
