"""The fault that the lines of a text report state, whichever tool wrote them."""

import re

from callsites.model.crash import Fault
from callsites.reports.faults import spelled_fault
from callsites.reports.text.dialect import GDB_BREAKPOINT

_SIGNS = ("SIG", "Sanitizer: ", "EXC_", "Signal: ", ": runtime error: ")
_MOST_CHARACTERS = 16_384
_STATEMENT = (
    r"(?P<gdb>(?:received|terminated with) signal SIG\w+)"
    r"|stop reason = (?P<lldb>(?:signal )?(?:SIG|EXC_).{0,200})"
    r"|(?P<android>signal \d+ \(SIG\w+\), code .{0,200})"
    r"|\*\*\* SIG\w+ (?:\(@\w+\) )?received|action of signal \d+ \(SIG\w+|#  SIG\w+ \(0x"
    r"|Exception Type: +(?P<apple>.{0,80}(?:\nException (?:Subtype|Codes): .{0,120})?)"
    r"| Signal: \d+ \((?P<systemd>[A-Z]+)\)"
    rf"|(?P<breakpoint>{GDB_BREAKPOINT})"
    # UBSan prints a stack only on request, so its line counts only right above one.
    r"|(?:\d|<unknown>|\)): runtime error: (?P<undefined>.*)\n(?:.*: note: .*\n(?:.*\n){0,3})?\Z"
    # Abseil, and glog, whose address may as well be a sender's id.
    r"|(?P<logger>\*\*\* SIG[A-Z]+ (?:\(@0x[0-9a-f]{1,16}\) )?received)"
    r"|(?P<hotspot>SIG[A-Z]+ \(0x[0-9a-f]+\)) at pc="
    r"|(?:ERROR|WARNING): \w{1,20}Sanitizer: (?:attempting )?"
    r"(?P<sanitizer>data race|[\w-]+(?: (?!on\b|in\b)[a-z][a-z_-]*\b)*)"
    r"(?: on (?:unknown )?address (?P<address>0x[0-9a-f]{1,16}))?"
)
# What LLDB prints in place of a code.
_DESCRIBED = {
    "address not mapped": "SEGV_MAPERR",
    "invalid permissions": "SEGV_ACCERR",
    "integer divide by zero": "FPE_INTDIV",
    "EXC_BAD_ACCESS (code=1,": "KERN_INVALID_ADDRESS",
    "EXC_BAD_ACCESS (code=2,": "KERN_PROTECTION_FAILURE",
}
# How UBSan's messages start, and its names for those checks. The rest holds the process's values.
_UNDEFINED = {
    "signed integer overflow": "signed-integer-overflow",
    "unsigned integer overflow": "unsigned-integer-overflow",
    "division by zero": "division-by-zero",
    "shift exponent": "invalid-shift-exponent",
    "left shift of": "invalid-shift-base",
    "index ": "out-of-bounds-index",
}
# How some of the sanitizers' errors start, and what their summaries call those.
_SANITIZERS_KINDS = {
    "detected": "memory-leak",
    "free": "bad-free",
    "requested allocation size": "allocation-size-too-big",
    "calloc parameters overflow": "calloc-overflow",
    "allocator is out of memory": "out-of-memory",
    "out of memory": "out-of-memory",
}
_SANITIZERS_SIGNALS = ("SEGV", "BUS", "FPE", "ILL", "ABRT", "TRAP")


def stated_fault(before: str, within: list[str]) -> Fault:
    """The last statement `before` a report's first row, or else the first `within` its lines."""
    for text, which in ((before[-_MOST_CHARACTERS:], -1), ("".join(within), 0)):
        if any(sign in text for sign in _SIGNS):
            text = re.sub(r"\x1b\[[0-9;]*m|\r", "", text).replace("\xa0", " ")
            if statements := list(re.finditer(_STATEMENT, text)):
                return _read(statements[which], text[statements[which].start() :])
    return Fault()


def _read(statement: re.Match[str], rest: str) -> Fault:
    if statement["sanitizer"]:
        return _sanitizers(statement, rest)
    if statement["breakpoint"]:
        return Fault()
    if message := statement["undefined"]:
        kinds = (kind for start, kind in _UNDEFINED.items() if message.startswith(start))
        return Fault(kind=next(kinds, "undefined-behavior"), message=message)
    if statement["systemd"]:
        return Fault(f"SIG{statement['systemd']}")
    words = statement[0].replace(", address=", ", at ")
    words += "".join(f" {code}" for text, code in _DESCRIBED.items() if text in words)
    last_words = re.search(r"Abort message: '(.*)'", rest)
    fault = spelled_fault(words, last_words[1] if last_words else None)
    sender = re.search(r" from pid (\d{1,9})", words)
    return fault._replace(sender=int(sender[1])) if sender else fault


def _sanitizers(statement: re.Match[str], rest: str) -> Fault:
    name, address = (
        statement["sanitizer"],
        int(statement["address"], 16) if statement["address"] else None,
    )
    if name not in _SANITIZERS_SIGNALS:
        kinds = (kind for start, kind in _SANITIZERS_KINDS.items() if name.startswith(start))
        return Fault(address=address, kind=next(kinds, name.replace(" ", "-")))
    if name != "SEGV":
        return Fault(f"SIG{name}")
    # It does not print the code, but it tells a true address of zero from none by this hint.
    is_null = "address points to the zero page" in rest and "pc points to the zero" not in rest
    return Fault(
        "SIGSEGV", "SEGV_MAPERR" if is_null else None, address if is_null else address or None
    )
