"""The errors of Valgrind's tools. Each is a report, with one or more stacks."""

import re

from callsites.model.crash import Fault
from callsites.model.frames import GapReason
from callsites.model.report import Addition, Callers
from callsites.reports.faults import spelled_fault
from callsites.reports.text.dialect import (
    ADDRESS,
    FATAL_SIGNAL,
    HEX,
    Context,
    Dialect,
    Row,
    Sign,
    mark_of,
    named,
    place_of,
    role_of,
)
from callsites.reports.text.report import plain

# By the line that heads an error.
_KINDS = {
    "invalid-read": "Invalid read of size",
    "invalid-write": "Invalid write of size",
    "invalid-free": r"Invalid free\(\)",
    "mismatched-free": r"Mismatched free\(\)",
    "uninitialised-value": r"(?:Conditional jump or move depends on|Use of) uninitialised"
    r"|Syscall param \S+ (?:contains|points to) uninitialised",
    "invalid-syscall-argument": r"Syscall param \S+ points to unaddressable",
    "overlapping-copy": "Source and destination overlap",
    "bad-jump": "Jump to the invalid address",
    "memory-leak": r"\d.{0,99} blocks are (?:definitely|indirectly) lost",
    "possible-memory-leak": r"\d.{0,99} blocks are possibly lost",
    "unfreed-memory": r"\d.{0,99} blocks are still reachable",
    "suspicious-size": r"Argument '\w+' of function .{1,99} has a fishy",
    "data-race": "Possible data race|Conflicting (?:load|store)",
    "lock-order-inversion": r"Thread #\d+: lock order",
    "bad-unlock": r"Thread #\d+ unlocked|Mutex not locked by calling thread",
    "lock-held-at-exit": r"Thread #\d+: Exiting thread still holds|Mutex still locked at thread",
    "bad-lock": r"The object at address \w+ is not a",
}
_CODES = {
    "Access not within mapped region": "SEGV_MAPERR",
    "Bad permissions for mapped region": "SEGV_ACCERR",
    "Non-existent physical address": "BUS_ADRERR",
    "Integer divide by zero": "FPE_INTDIV",
}
# Helgrind tells where a thread came from before the first error that it is part of.
_ANNOUNCEMENT = r"Thread #\d+ was created"
# By the line above a stack that is not the error's own.
_TITLES = {
    "freed": r" Address .* free'd$",
    "allocated": r" ?Address .*(?:alloc'd|client-defined|Allocation context:)$| Block was alloc'd",
    "origin of the value": " Uninitialised value was",
    "earlier access": "This conflicts with|Other segment ",
    "lock taken": r" followed by a later|Required order was| Lock at |\S.* was first observed at",
    "started a thread": _ANNOUNCEMENT,
}
_TITLE = "|".join(_TITLES.values())
# These lines belong to the error above them, though they are not indented.
_SEQUEL = rf"Locks held|Observed \(|Allocation context|Stack overflow in|-|{_TITLE}"
_OWN_CODE = r"(?:.*/)?(?:vgpreload_|(?:vg_replace_\w+|(?:hg|drd)\w*_intercepts)\.c:)"
_MOST_CHARACTERS = 4096


def _last_key(table: dict[str, str], text: str) -> str | None:
    """That of the pattern with which the latest of Valgrind's lines starts."""
    found = [
        (line.start(), key)
        for key, pattern in table.items()
        for line in re.finditer(f"== (?:{pattern})", text)
    ]
    return max(found)[1] if found else None


class Valgrind(Dialect):
    SIGNS = (Sign(" 0x", rf"(?:(?<=at 0x)|(?<=by 0x)){HEX}++: "),)
    START = "(?:at|by) 0x"
    ROW = (
        rf"(?<=   )(?:(?P<first>at)|by) (?P<address>{ADDRESS}): (?P<function>\S.*?)"
        r"(?: \((?:in (?P<module>[^()]+)|(?P<place>[^()]+:\d+))\))?$"
    )
    NOTE = (
        r"(?P<begins>== Command: (?P<program>\S+))|(?P<ends>== ERROR SUMMARY: )"
        r"|\d== (?:(?P<may_end>Thread (?P<thread>\d+)(?: (?P<name>.*))?:$"
        rf"|(?P<fatal>Process terminating .* signal \d+ \({FATAL_SIGNAL})"
        rf"|(?P<announcement>{_ANNOUNCEMENT})|(?!{_SEQUEL}|Command: |ERROR SUMMARY: )\S)|{_TITLE})"
    )
    CALLERS = Callers.INSIDE_CALLS
    REPEATS_ADDRESSES = True

    def note(self, line: re.Match[str], context: Context) -> None:
        context.leave_thread()
        super().note(line, context)
        text = line.string[line.start() :]
        title = _last_key(_TITLES, text)
        context.crashed, context.is_aside = bool(line["fatal"]), title is not None
        # With `-s` or `-v`, it lists every error again at the end.
        is_recap = context.has_stacks and " errors in context " in text
        context.is_repeating = is_recap or (context.is_repeating and not line["ends"])
        if line["may_end"]:
            context.is_unfinished = bool(line["announcement"])
        # Memcheck names a thread only when it differs from that of the last error.
        own = re.search(r"== Thread #(\d+)(?! was)|(?:by |\()thread #?(\d+)", text)
        if title or own or line["fatal"] or " in loss record " in text:
            context.next_thread = context.thread, context.thread_name
            context.thread = int(own[1] or own[2]) if own else None
            context.thread_name = title

    def stated_fault(self, before: str, within: list[str]) -> Fault | None:
        text = plain(before[-_MOST_CHARACTERS:] + "".join(within))
        _, is_fatal, rest = text.rpartition("Process terminating")
        if not is_fatal or _last_key(_KINDS, rest):
            return Fault(kind=_last_key(_KINDS, text))
        code = next((code for words, code in _CODES.items() if words in rest), "")
        address = re.search(rf" at address ({ADDRESS})", rest) if code else None
        place = f" at {address[1]}" if address else ""
        fault = spelled_fault(f"{rest.partition(')')[0]} {code}{place}")
        return fault._replace(kind="stack-overflow") if "== Stack overflow in" in rest else fault

    def read(self, row: re.Match[str]) -> Row:
        source = named(row["function"].partition("@")[0], row["place"])
        process = re.search(r"(\d+)== +$", row.string[: row.start()][-40:])
        found = Row(int(row["address"], 16), source, role_of(row), row["module"])
        is_own = re.match(_OWN_CODE, row["module"] or row["place"] or "")
        doubt = GapReason.REPLACED if is_own else None
        return found._replace(writer=process[1] if process else None, doubt=doubt)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        return [
            f"by 0x{frame.address or 0:X}: {source.function or frame.symbol}{mark_of(frame)} "
            f"({place_of(source).rpartition('/')[2] if source.line else f'in {frame.module.path}'})"
            for source in frame.sources
        ]
