"""What can go wrong with an input."""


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
