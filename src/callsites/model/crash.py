"""Why a process stopped: what its input states, and what we make of that."""

from typing import NamedTuple

UNCAUGHT_EXCEPTION = "uncaught-exception"


class Fault(NamedTuple):
    """What a dump or a report itself says about the crash. What it does not say is None."""

    signal: str | None = None
    """Such as `SIGSEGV`, or a Mach exception's name."""
    code: str | None = None
    """Such as `SEGV_MAPERR`."""
    address: int | None = None
    sender: int | None = None
    """The id of another process that sent the signal. Zero for one in an outer PID namespace."""
    kind: str | None = None
    """The verdict of the tool that wrote the report, such as a sanitizer."""
    message: str | None = None
    """The process's last words, which may hold its data."""


class SourceLines(NamedTuple):
    """A few lines of a source file."""

    first_line: int
    lines: tuple[str, ...]
    is_newer: bool = False
    """The file was changed after the binary was built, so these may be other lines."""


class Crash(NamedTuple):
    """The cause of a crash or a hang. What is not known is None."""

    summary: str
    kind: str | None = None
    signal: str | None = None
    code: str | None = None
    address: int | None = None
    sender: int | None = None
    instruction: str | None = None
    message: str | None = None
    """Only on request, since it may hold the process's data."""
    thread: int | str | None = None
    """The id of the thread that has the blamed frame."""
    frame: int | None = None
    """The index of the blamed frame among that thread's."""
    function: str | None = None
    file: str | None = None
    line: int | None = None
    source: SourceLines | None = None


class Wait(NamedTuple):
    """What a blocked thread waits for: a mutex, or else the end of another thread."""

    owner: int
    """The id of the thread that must act first."""
    mutex: int | None = None
    name: str | None = None
    """That of the global variable that is, or holds, the mutex."""


class ModuleStatus(NamedTuple):
    """How much was found of one module."""

    name: str
    build_id: str | None
    status: str
    """`debug-info`, `symbols`, `stripped` or `missing`; `found` if it holds no frame."""
