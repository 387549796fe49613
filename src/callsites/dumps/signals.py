"""Linux's signal numbers, which are not those of every machine that reads a dump."""

_NAMES = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP "
    "TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)


def linux_signal(number: int) -> str | None:
    names = _NAMES.split()
    return f"SIG{names[number - 1]}" if 0 < number <= len(names) else None
