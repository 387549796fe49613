"""The fault that the Linux kernel announces above a trace."""

import re
from itertools import pairwise

from callsites.model.crash import Fault
from callsites.reports.line_ends import LINE
from callsites.reports.text.report import plain

_MOST_CHARACTERS = 32_768
_LONGEST_HEADING = 1024
_NULL_PAGE = 4096
_KERNEL_START = 1 << 63
_MOST_SECONDS_TO_TRACE = 30
_ADDRESS = r",? (?:at|for)?(?: virtual)? ?(?:address:?)? ?(?:0x)?([0-9a-f]{8,16})\b"
# How each kind is announced. A kind of None is the word that a checker gives.
_KINDS = (
    (r"BUG: K[ACM]SAN: (?P<checked>[\w-]+)", None),
    (r"BUG: KFENCE: (?P<fenced>memory corruption|invalid \w+|[\w-]+)", None),
    (r"UBSAN: (?P<undefined>[a-z-]+|Undefined behaviour) in ", None),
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
    (
        r"INFO: task (?P<hung>.{1,40}):(?P<hung_id>\d{1,9}) "
        r"(?:blocked|can't die) [\w /]*?more than",
        "hung-task",
    ),
    (r"BUG: (?:scheduling while atomic|sleeping function called)", "sleep-in-atomic-context"),
    (r"WARNING: (?:CPU: \d+ PID: |at \S+:\d|(?:\[.{1,200}\] )?\S+:\d+ at )", "kernel-warning"),
    (
        r"(?:WARNING|INFO): (?:possible [\w ]{1,20} lock|inconsistent lock|suspicious RCU"
        r"|bad unlock|\w+-safe -> |held lock freed)"
        r"|BUG: (?:(?:spin|rw)lock |Invalid wait context)",
        "locking-bug",
    ),
    (r"invoked oom-killer: |page allocation failure[:.] order", "out-of-memory"),
    (r"BUG: (?:Bad page|using \w+\(\) in preemptible|workqueue lockup)", "kernel-bug"),
    (r"Kernel panic - not syncing: stack-protector", "stack-smashing"),
    (r"Kernel panic - not syncing: ", "kernel-panic"),
)
# A listing that was asked for, or a new boot. No fault above it has to do with the traces below.
_FAULTLESS = r"[Ss]ys[Rr]q ?: Show |Linux version \d"
SEQUEL = (
    r"(?<!end )Kernel panic - not syncing: (?:.{0,40}(?:Fatal exception|panic_on_warn|panic_on_oom)"
    r"|hung_task|softlockup|Hard LOCKUP|RCU Stall|kasan\.fault)"
)
"""A pattern for the panics that only follow from the fault before them."""
# The line that every oops has. A more telling one mostly stands above it.
_OOPS = (
    r"(?:(?:Oops|Internal error): (?!.{0,30}(?:protection fault|divide error)).{0,60}"
    r"|: [0-9a-f]{4} )\[#\d+\]"
)

ANNOUNCEMENT = "(?<!end )(?:{}|(?P<faultless>{})|{})".format(
    "|".join(f"(?:{text})(?P<kind{n}>)" for n, (text, _) in enumerate(_KINDS)), _FAULTLESS, _OOPS
)
"""A pattern for the lines with which the kernel starts a report."""


def kernel_fault(text: str) -> Fault:
    """The fault that the text announces last."""
    text = _latest("\n".join(map(plain, LINE.findall(text[-_MOST_CHARACTERS:]))))
    fault = Fault()
    for announced in re.finditer(ANNOUNCEMENT, text):
        line = text[announced.start() :].partition("\n")[0]
        if announced["faultless"]:
            fault = Fault()
        elif announced.lastgroup is None:
            trap = re.search(r"[a-z][a-z0-9 ]*$", text[: announced.start()][-32:])
            line = trap[0] + line if trap and line.startswith(":") else line
            fault = fault if any(fault) else Fault(kind="kernel-oops", message=line)
        elif not (any(fault) and re.match(SEQUEL, line)):
            kind = _KINDS[int(announced.lastgroup.removeprefix("kind"))][1]
            fault = _stated(announced, kind)._replace(message=line)
    return fault


def hung_task(fault: Fault) -> int | None:
    """Its id, if that is the fault."""
    announced = re.match(ANNOUNCEMENT, fault.message or "")
    return int(announced["hung_id"]) if announced and announced["hung_id"] else None


def _latest(text: str) -> str:
    """The text since the log's last long silence. A fault above that has lost its own trace."""
    stamps = re.finditer(r"\[ *(\d{1,9})\.\d{6}\]", text)
    for later, earlier in pairwise(reversed(list(stamps))):
        if int(later[1]) - int(earlier[1]) > _MOST_SECONDS_TO_TRACE:
            return text[later.start() :]
    return text


def _stated(announced: re.Match[str], kind: str | None) -> Fault:
    rest = announced.string[announced.end() : announced.end() + _LONGEST_HEADING]
    # A checker gives the address on its next line.
    found = re.match(_ADDRESS, rest) if kind else re.search(r" addr ([0-9a-f]{8,16}) ", rest)
    address = int(found[1], 16) if found else None
    if kind == "invalid-access" and address is not None and address < _NULL_PAGE:
        kind = "null-dereference"
    if kind == "stack-overflow" and address is not None and address < _KERNEL_START:
        address = None  # The kernel printed a hash of the pointer.
    # KASAN's check of a null pointer is what faults, and it says so on the next line.
    checked = re.match(r".*\n.*KASAN: null-ptr-deref in range \[0x([0-9a-f]{16})", rest)
    if checked and kind in ("general-protection-fault", "invalid-access"):
        kind, address = "null-dereference", int(checked[1], 16)
    word = announced["checked"] or announced["fenced"] or announced["undefined"]
    return Fault(address=address, kind=kind or word.lower().replace(" ", "-"))
