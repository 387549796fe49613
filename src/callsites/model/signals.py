"""Linux's signal numbers and codes, which are not those of every machine that reads a dump."""

from callsites.model.crash import Fault

_NAMES = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_SIGNALS = {number: f"SIG{name}" for number, name in enumerate(_NAMES.split(), 1)}
# The codes with which the kernel reports a fault at an address, counting from 1.
_FAULTS = {
    "SEGV": "MAPERR ACCERR BNDERR PKUERR ACCADI ADIDERR ADIPERR MTEAERR MTESERR CPERR",
    "BUS": "ADRALN ADRERR OBJERR MCEERR_AR MCEERR_AO",
    "ILL": "ILLOPC ILLOPN ILLADR ILLTRP PRVOPC PRVREG COPROC BADSTK",
    "FPE": "INTDIV INTOVF FLTDIV FLTOVF FLTUND FLTRES FLTINV FLTSUB",
    "TRAP": "BRKPT TRACE BRANCH HWBKPT",
}
_FAULT_CODES = {
    (f"SIG{signal}", number): f"{signal}_{name}"
    for signal, names in _FAULTS.items()
    for number, name in enumerate(names.split(), 1)
}
_OTHER_CODES = {0: "SI_USER", -1: "SI_QUEUE", -2: "SI_TIMER", -6: "SI_TKILL", 128: "SI_KERNEL"}
SENT_CODES = ("SI_USER", "SI_QUEUE", "SI_TKILL")


def linux_signal(number: int) -> str | None:
    return _SIGNALS.get(number)


def linux_fault(number: int, code: int | None, address: int | None) -> Fault:
    """The address is kept only with a code that gives it a meaning."""
    signal = linux_signal(number)
    if signal is None or code is None:
        return Fault(signal)
    if (signal, code) in _FAULT_CODES:
        return Fault(signal, _FAULT_CODES[signal, code], address)
    is_seccomp = (signal, code) == ("SIGSYS", 1)
    return Fault(signal, "SYS_SECCOMP" if is_seccomp else _OTHER_CODES.get(code))


def read_siginfo(data: bytes, word: int, own_pid: int | None) -> Fault:
    """A little-endian `siginfo_t`, of a process whose pointers have `word` bytes."""

    def number(offset: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(data[offset : offset + size], "little", signed=signed)

    details = 8 + word
    if len(data) < details + word:
        return Fault()
    fault = linux_fault(number(0, 4), number(8, 4, signed=True), number(details, word))
    if fault.code in SENT_CODES and own_pid not in (None, number(details, 4)):
        return fault._replace(sender=number(details, 4))
    return fault
