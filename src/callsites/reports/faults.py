"""The signal, code and address of a crash, from the ways in which reports spell them."""

import re
from functools import lru_cache

from callsites.model.crash import Fault
from callsites.model.records import make_record

_SIGNAL = r"\bSIG[A-Z]{2,6}\d?\b"
_MACH_EXCEPTION = r"\bEXC_(?:BAD_ACCESS|BAD_INSTRUCTION|ARITHMETIC|BREAKPOINT|CRASH|GUARD)\b"
_CODE = r"\b(?:SEGV|BUS|ILL|FPE|TRAP|SYS|SI|KERN|EXC_I386|EXC_ARM)_[A-Z_]{2,24}\b"
_ADDRESS = r"(?:/ | at |fault addr |fault address[:=] ?)(0x[0-9a-fA-F]{1,16})\b"
_HAVE_NO_ADDRESS = ("SI_", "SYS_", "EXC_I386_GPFLT")
_LONGEST = 300


def spelled_fault(words: str, message: str | None = None) -> Fault:
    """`words` are such as `SIGSEGV / SEGV_MAPERR / 0x8`. Unless they name a signal, it is empty."""
    fault = _parsed(words[:_LONGEST])
    if message is None or fault.signal is None:
        return fault
    told: Fault = make_record(Fault, (fault.signal, fault.code, fault.address, None, None, message))
    return told


def crashlytics_fault(heading: str) -> Fault | None:
    """The fault in the lines that Crashlytics puts above a stack, on iOS or on Android."""
    line = re.search(rf"({_SIGNAL}|{_MACH_EXCEPTION})( \w+)? +(0x[0-9a-f]+)\s*$", heading, re.M)
    return spelled_fault(f"{line[1]}{line[2] or ''} at {line[3]}") if line else None


@lru_cache(maxsize=1024)
def _parsed(words: str) -> Fault:
    signal = re.search(_SIGNAL, words) or re.search(_MACH_EXCEPTION, words)
    if signal is None:
        return Fault()
    code, spelled = re.search(_CODE, words), re.search(_ADDRESS, words)
    address = int(spelled[1], 16) if spelled else None
    if signal[0] in ("SIGABRT", "EXC_CRASH") or (code and code[0].startswith(_HAVE_NO_ADDRESS)):
        address = None
    return Fault(signal[0], code[0] if code else None, address)
