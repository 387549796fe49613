"""What can go wrong with an input."""

from collections.abc import Iterable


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


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """The remedy for a name that is nearly one of those known."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known))
    return f"did you mean {' or '.join(close)}?" if close else None
