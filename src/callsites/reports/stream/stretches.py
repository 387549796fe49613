"""What reading an input gives, in the input's order."""

from typing import NamedTuple

from callsites.model.errors import InputError
from callsites.model.report import Module
from callsites.reports.document import Document
from callsites.reports.line_ends import LINE


class Hints(NamedTuple):
    """What the caller knows of an input, and wants from it."""

    format: str | None = None
    executable: Module | None = None
    """The module to which addresses belong that name none."""
    first_line: int = 1
    is_filter: bool = False
    """The input is written out again, so what is sound but has no stack is no error."""
    defers: bool = False
    defers_samples: bool = False
    """Their results are only added up, so other processes may read parts of a profile."""


class Stretch(NamedTuple):
    """Bytes of an input, and what they are. The stretches add up to the input, byte for byte."""

    data: bytes
    document: Document | None = None
    error: InputError | None = None
    is_separate: bool = False
    """It is an input in its own right, as a line of JSON Lines is."""
    attached_dump: tuple[str, bytes] | None = None
    """The name and the bytes of a minidump that it holds."""
    deferred_line: int | None = None
    """It has not been read, as it is events or samples that any process can. This is its first."""
    notice: str | None = None
    resumes: bool = False
    """Its document also has the lines of the one before, whose writer paused inside a stack."""


class Pause(NamedTuple):
    """The input's writer has nothing more for now, so whatever is finished should go out."""

    is_quiet: bool = False
    """No report in a log has grown for so long that all count as ended."""
    unfinished: bytes = b""
    """The start of the next stretches, which has waited long enough to go out as it is."""


def lines_of(data: bytes) -> list[str]:
    """With their ends."""
    lines: list[str] = LINE.findall(decoded(data))
    return lines


def decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
