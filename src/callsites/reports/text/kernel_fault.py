"""The fault that the Linux kernel announces above a trace."""

import re

from callsites.model.crash import Fault

_MOST_CHARACTERS = 32_768
_LONGEST_HEADING = 1024
_NULL_PAGE = 4096
_ADDRESS = r",? (?:at|for)?(?: virtual)? ?(?:address:?)? ?(?:0x)?([0-9a-f]{8,16})\b"
# How each kind is announced. A kind of None is the word that a checker gives.
_KINDS = (
    (r"BUG: (?:KASAN|KCSAN|KMSAN|KFENCE): (?P<checked>[\w-]+)", None),
    (r"UBSAN: (?P<undefined>[a-z-]+) in ", None),
    (
        r"(?:BUG: (?:unable to handle )?|Unable to handle )kernel NULL pointer dereference",
        "null-dereference",
    ),
    (r"BUG: unable to handle (?:page fault|kernel paging request)", "invalid-access"),
    (r"Unable to handle kernel [a-z -]{5,40}?(?= at virtual)", "invalid-access"),
    (r"BUG: (?:\w+ )?stack guard page was hit|Insufficient stack space to", "stack-overflow"),
    (r"general protection fault(?:, [a-z -]+ address 0x\w+)?: ", "general-protection-fault"),
    (r"divide error: \d{4} \[#", "division-by-zero"),
    (r"[Kk]ernel BUG at \S", "kernel-bug"),
    (r"BUG: soft lockup", "soft-lockup"),
    (r"Watchdog detected hard LOCKUP", "hard-lockup"),
    (r"INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stall", "rcu-stall"),
    (r"INFO: task .{1,40} blocked for more than", "hung-task"),
    (r"BUG: (?:scheduling while atomic|sleeping function called)", "sleep-in-atomic-context"),
    (r"WARNING: (?:CPU: \d+ PID: |at \S+:\d|\S+:\d+ at )", "kernel-warning"),
    (r"WARNING: (?:possible \w+ lock|inconsistent lock|suspicious RCU|bad unlock)", "locking-bug"),
    (r"invoked oom-killer: ", "out-of-memory"),
    (r"Kernel panic - not syncing: stack-protector", "stack-smashing"),
    (r"Kernel panic - not syncing: ", "kernel-panic"),
)
_LISTING = r"[Ss]ys[Rr]q ?: Show "
# The panics that only follow from the fault before them.
_SEQUEL = r"Kernel panic - not syncing: (?:Fatal exception|.*panic_on_warn|hung_task|softlockup)"
# The line that every oops has. A more telling one mostly stands above it.
_OOPS = r"(?:Oops|invalid opcode|Internal error): .{0,60}\[#\d+\]"

ANNOUNCEMENT = "(?<!end )(?:{}|(?P<listing>{})|{})".format(
    "|".join(f"(?:{text})(?P<kind{n}>)" for n, (text, _) in enumerate(_KINDS)), _LISTING, _OOPS
)
"""A pattern for the lines with which the kernel starts a report."""


def kernel_fault(text: str) -> Fault:
    """The fault that the text announces last."""
    text = re.sub(r"\x1b\[[0-9;]*m|\r", "", text[-_MOST_CHARACTERS:]).replace("\xa0", " ")
    fault = Fault()
    for announced in re.finditer(ANNOUNCEMENT, text):
        line = text[announced.start() :].partition("\n")[0].rstrip()
        if announced["listing"]:
            fault = Fault()
        elif announced.lastgroup is None:
            fault = fault if any(fault) else Fault(kind="kernel-oops", message=line)
        elif not (any(fault) and re.match(_SEQUEL, line)):
            kind = _KINDS[int(announced.lastgroup.removeprefix("kind"))][1]
            fault = _stated(announced, kind)._replace(message=line)
    return fault


def _stated(announced: re.Match[str], kind: str | None) -> Fault:
    rest = announced.string[announced.end() : announced.end() + _LONGEST_HEADING]
    # A checker gives the address on its next line.
    found = re.match(_ADDRESS, rest) if kind else re.search(r" addr ([0-9a-f]{8,16}) ", rest)
    address = int(found[1], 16) if found else None
    if kind == "invalid-access" and address is not None and address < _NULL_PAGE:
        kind = "null-dereference"
    return Fault(address=address, kind=kind or announced["checked"] or announced["undefined"])
