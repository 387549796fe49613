"""The samples of `perf script`, with or without call graphs."""

import re

from callsites.model.report import Addition, Callers
from callsites.reports.text.dialect import (
    SPACE,
    Context,
    Dialect,
    Role,
    Row,
    Sign,
    from_hex,
    named,
)
from callsites.reports.text.dialects.kernel import KERNEL_PLACER

# Where perf writes `(inlined)`. The name stays bare, so that a flame graph gives it one box.
_MARKS = {"proven": "tail-call", "likely": "likely-tail-call"}
_REST_OF_MODULE = rf"[^()\r\n]*+(?: \(deleted\))?\){SPACE}*+(?![^\r\n])"
_LONE_FRAME = r" ++(?=[0-9a-f]++(?<=^.{17}) [^\d\s])"
_KERNEL_START = 1 << 63


class Perf(Dialect):
    # Without call graphs, a sample's one frame ends its header. With no header either, it is
    # indented by one space and not by a tab, so that its address ends in column 17.
    ROW = (
        rf"^(?:(?!{_LONE_FRAME})(?:\t|  )\s*+(?![0-9a-f]+ +(?:-?\d+/)?-?\d+ +[\d\[])"
        rf"|(?P<first>{_LONE_FRAME}| *+\S.{{0,40}}? +(?:-?\d+/)?-?\d+ .{{0,200}}\S: ++))"
        r"(?P<address>[0-9a-f]{1,16}) (?P<function>\S.*?)"
        r"(?:\+(?P<offset>0x[0-9a-f]{1,16}))? \((?P<module>[^()]+)(?: \(deleted\))?\)$"
    )
    START = "^"
    # With `-F +srcline`, more indented lines stand between the rows of a sample.
    NOTE = (
        r"^(?: +(?=.*\d: ))?(?P<begins>(?P<name>\S.{0,40}?|(?= +[\d/]+ +[\d\[].*\d: )))"
        r" +(?:-?\d+/)?(?P<thread>-?\d+) +"
        # A name such as `worker 1` ends in a number, but the id is the last one before the time.
        r"(?!.{0,40}?\d +(?:\[\d+\] +)?\d+\.\d+: )"
        r"(?:\[\d+\] +)?(?:[A-Za-z]{1,4} +(?=[\d.]+: ))?(?=[\d.]+:? )(?:[\d.]+: +)?"
        r"(?:(?P<period>\d{1,19}) +)?(?:(?P<event>\S+):(?!\S))?"
        r"|(?P<ends>^(?!\s))"
    )
    CALLERS = Callers.SAMPLED
    HAS_RELATIVE_ADDRESSES = True
    IS_PROFILE = True
    LOOSENESS = 5
    PLACER = KERNEL_PLACER
    SIGNS = (
        *(Sign(f"\n{indent}", rf"{SPACE}*+[0-9a-f]{{1,16}} ") for indent in " \t"),
        *(Sign(f" ({start}", _REST_OF_MODULE) for start in "/["),
    )

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        context.event = line["event"]
        context.weight = int(line["period"] or 1) if context.event else 1

    def read(self, row: re.Match[str]) -> Row:
        address, module, role = int(row["address"], 16), row["module"], Role.FRAME
        if module == "inlined" or module in _MARKS.values():
            module, role = None, Role.INLINED if module == "inlined" else Role.SYNTHETIC
        elif address >= _KERNEL_START and module != "[unknown]":
            role = Role.KERNEL
        source, offset = named(row["function"].partition("@")[0]), from_hex(row["offset"])
        return Row(address, source, role, module, symbol_offset=offset)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        start = beside.string[: beside.end("address")]
        indent = "\t" if start.startswith("\t") else ""
        address = f"{frame.address or frame.file_address:x}".rjust(len(start) - len(indent))
        offset = f"+{frame.symbol_offset:#x}" if beside["offset"] else ""
        return [f"{indent}{address} {frame.symbol}{offset} ({_MARKS[frame.evidence]})"]
