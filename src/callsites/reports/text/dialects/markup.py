"""LLVM's symbolizer markup, as Fuchsia, the sanitizers and LLVM's own tools write it."""

import re

from callsites.model.report import Addition, Callers, FoundBy, Module
from callsites.reports.text.dialect import (
    ADDRESS,
    HEX,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    named,
    role_of,
)
from callsites.reports.text.dialects.sanitizer import FATAL_ERROR, STACK_TITLES, note_title

_PAGE = 4096


class Markup(Dialect):
    SIGNS = (Sign("{{{bt:"),)
    START = r"\{\{\{bt:"
    ROW = rf"\{{{{3}}bt:(?P<number>\d{{1,9}}):(?P<address>{ADDRESS})(?::(?P<kind>ra|pc))?\}}{{3}}"
    NOTE = (
        r"(?P<ends>(?P<reset>\{{3}reset\}{3})|SUMMARY: \w+San)"
        rf"|\{{{{3}}module:(?P<declared>\w+):(?P<path>[^:]*):elf:(?P<id>{HEX}+)\}}"
        rf"|\{{{{3}}mmap:(?P<start>{ADDRESS}):(?P<size>{ADDRESS}):load:(?P<mapped>\w+):\w*:"
        rf"|{FATAL_ERROR}|{STACK_TITLES}"
    )
    LISTS_PLACES = True

    def find_row(self, text: str) -> re.Match[str] | None:
        """A sanitizer's summary repeats a frame."""
        return None if "SUMMARY: " in text else super().find_row(text)

    def note(self, line: re.Match[str], context: Context) -> None:
        if line["reset"]:
            context.modules = {}
        elif line["declared"]:
            module = Module(line["path"] or line["id"], build_id=line["id"])
            context.modules[line["declared"]] = module
        elif line["mapped"] in context.modules:
            module, start = context.modules[line["mapped"]], int(line["start"], 16)
            lowest = min(start & -_PAGE, module.load_address or start)
            end = max(
                start + int(line["size"], 16), (module.load_address or 0) + (module.size or 0)
            )
            context.modules[line["mapped"]] = module._replace(
                load_address=lowest, size=end - lowest
            )
        elif line["ends"] or line["fatal"]:
            context.found_by, context.crashed = FoundBy.UNWINDING, bool(line["fatal"])
            context.thread = context.thread_name = None
        elif not line["mapped"]:
            note_title(line, context)

    def read(self, row: re.Match[str]) -> Row:
        """Without `ra` or `pc`, an address may have been moved back: the sanitizers do so."""
        found = Row(int(row["address"], 16), named(None), role_of(row))
        if row["kind"] is None:
            return found._replace(callers=Callers.EITHER, is_pc=row["number"] == "0")
        return found._replace(is_pc=row["kind"] == "pc")

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        element = f"bt:0:{frame.address or 0:#x}:pc"
        return ["{{{" + element + "}}} " + frame.name + mark_of(frame)]
