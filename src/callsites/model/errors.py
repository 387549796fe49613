"""What can go wrong with an input."""

import os
from collections.abc import Iterable

GIVE_A_REPORT = "give a core, a minidump or a report that docs/formats.md lists"


class InputError(Exception):
    """A file cannot be used. The message names the file, the cause and a remedy."""

    def __init__(self, path: str, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)
        self.path = path
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}; {self.remedy}"


class DamagedDataError(Exception):
    """Bytes break their format. The decoder does not know their file; whoever does reports it."""


def unreadable(path: str, error: OSError) -> InputError:
    """The error for a file that the operating system would not open or read."""
    cause = (error.strerror or str(error)).lower()
    return InputError(path, cause, "check the path and its permissions")


def unwritable(path: str, error: OSError) -> InputError:
    """The error for a file that the operating system would not write."""
    cause = (error.strerror or str(error)).lower()
    return InputError(path, cause, "check the folder's permissions and its free space")


def as_input_error(path: str, error: Exception) -> InputError:
    """The error to report for whatever was raised while an input was handled, so the rest go on.

    With CALLSITES_TRACEBACK set, a fault of our own is raised again instead.
    """
    if isinstance(error, InputError):
        return error
    if isinstance(error, OSError):
        return unreadable(path, error)
    if isinstance(error, MemoryError):
        return InputError(path, "memory ran out", "allow the process more, or split the input")
    if os.environ.get("CALLSITES_TRACEBACK"):
        raise error
    cause = f"internal error ({type(error).__name__}: {error!s:.200})"
    reported = InputError(path, cause, "please report it; CALLSITES_TRACEBACK=1 shows the place")
    reported.__cause__ = error
    return reported


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """The remedy for a name that is nearly one of those known."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known))
    return f"did you mean {' or '.join(close)}?" if close else None
