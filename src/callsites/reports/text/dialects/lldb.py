"""LLDB's `bt`, in which `[artificial]` marks a tail-call frame."""

import re
from collections.abc import Sequence

from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    FATAL_SIGNAL,
    Context,
    Dialect,
    Role,
    Row,
    like,
    named,
    place_of,
    returning,
)

# The commands after which the process is still where it stopped.
_INSPECTING = (
    "bt|thread (?:b|l|i)\\w*|p|po|v|l|list|x|di|disassemble|image|memory|register|settings"
)
# What LLDB prints in the background may stand behind its prompt, and then says more than that.
_PROMPT = r"\(lldb\)(?! +(?:\(lldb\)|\* thread #|Process \d))"
_INDENTS = ("    ", "  * ")


class Lldb(Dialect):
    ROW = (
        rf"frame #(?P<number>\d{{1,9}}): (?P<address>{ADDRESS})(?: (?P<module>[^`]+)`(?P<rest>.*))?"
    )
    START = "frame #"
    NOTE = (
        r"(?P<selected>\* )?thread(?:\(s\))? #(?P<thread>\d+)(?:.*?, name = '(?P<name>[^']*)')?"
        rf"(?P<fatal>.*stop reason = (?:(?:signal )?{FATAL_SIGNAL}|EXC_(?:BAD|ARITH|CRASH|GUARD)))?"
        rf"|(?P<may_end>{_PROMPT}(?:(?P<selects> +(?:f|fr|frame|up|down|t|thread select)\b)"
        rf"| +(?:{_INSPECTING})\b|$))"
        rf"|(?P<ends>(?P<stopped>Process \d+ stopped)|(?P<loaded>Core file ')|{_PROMPT}"
        r"|(?:executable set to|launched:) '(?P<program>[^']+)')"
    )
    MAY_HIDE_INLINING = True
    SHOWS_SINGLE_FRAMES = True

    def note(self, line: re.Match[str], context: Context) -> None:
        if line["program"] or line["loaded"]:
            context.start_process()
        is_cut_in = line["selected"] and context.awaits_stack  # See `single_frames`.
        context.next_thread = (context.thread, context.thread_name) if is_cut_in else None
        context.awaits_stack = bool(line["thread"])
        context.is_thread_selected = bool(line["selected"])
        super().note(line, context)
        if line["stopped"]:
            context.crashed_thread = None
        # Older versions give every thread of a core the signal of the first.
        if line["fatal"] and context.crashed_thread is None:
            context.crashed_thread = context.thread
        if line["ends"] or line["may_end"]:
            context.announces_frame = bool(line["stopped"] or line["selects"])
            context.follows_prompt = True
        if line["loaded"] or line["fatal"] or line["stopped"] or line["program"]:
            context.is_unfinished = bool(line["loaded"] or line["fatal"])

    def follow(
        self, row: Row, match: re.Match[str], earlier: re.Match[str], between: Sequence[str]
    ) -> Row:
        """The rows of a stack are indented, and the one that `up` or `frame` shows is not."""
        is_alone = _is_indented(earlier) and not _is_indented(match)
        return row._replace(opens_stack=True) if is_alone else row

    def read(self, row: re.Match[str]) -> Row:
        rest = row["rest"] or ""
        role = Role.SYNTHETIC if "[artificial]" in rest else Role.FRAME
        if "[inlined]" in rest:
            role = Role.INLINED_SYNTHETIC if role is Role.SYNTHETIC else Role.INLINED
        rest = re.sub(r"(?: \[(?:artificial|inlined|opt|likely)\]){1,4}$", "", rest)
        rest = rest.rpartition(" [inlined] ")[2]  # Before version 20, the host's name came first.
        where = re.search(r" at ([^ ()]+)$| \+ (\d{1,9})$", rest)
        place, offset = where.groups() if where else (None, None)
        function = re.split(r"\((?:\w+=|\)$)", rest[: where.start() if where else None])[0]
        if function == "operator":  # LLDB takes the parentheses of its name for the arguments'.
            function = "operator()"
        found = Row(int(row["address"], 16), named(function, place), role, row["module"])
        return found._replace(symbol_offset=int(offset) if offset else None)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        start = f"frame #0: {like(returning(frame), beside['address'])} {frame.module.name}`"
        marks = " [artificial]" if frame.evidence == "proven" else " [artificial] [likely]"
        return [
            f"{start}{source.function or frame.symbol}"
            + (f" at {place_of(source).rpartition('/')[2]}" if source.line else "")
            + ("" if source is frame.sources[-1] else " [inlined]")
            + marks
            for source in frame.sources
        ]


def _is_indented(row: re.Match[str]) -> bool:
    return row.string.endswith(_INDENTS, 0, row.start())
