"""What a crash report says, whatever its format."""

from enum import Enum
from typing import NamedTuple


class Module(NamedTuple):
    """A binary that the process had loaded."""

    path: str
    """Where it was on the crashed machine, or only its file name."""
    load_address: int | None = None
    """Where its first segment was mapped. None means that it ran at the addresses in the file."""
    size: int | None = None
    """How many bytes it spanned. None means that the file decides."""
    build_id: str | None = None
    """Its ELF build id or Mach-O UUID, in hexadecimal. A file with another one is never used."""
    debug_id: str | None = None
    """The Breakpad and Sentry form of the id, for reports that have no `build_id`."""
    arch: str | None = None
    """Picks the slice of a universal binary, if no id does."""

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]


class Source(NamedTuple):
    """A place in the program's source. What is not known is None."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    symbol: str | None = None
    """The mangled name, if the function has one."""


class FoundBy(Enum):
    """How the report's unwinder came by a frame."""

    UNWINDING = "unwinding"
    FRAME_POINTER = "frame pointer"
    SCANNING = "scanning"


class ReportedFrame(NamedTuple):
    """One physical frame."""

    address: int | None
    relative_to: int | None = None
    """The index of the module from whose start `address` counts, if it is not absolute."""
    found_by: FoundBy = FoundBy.UNWINDING
    follows_omission: bool = False
    """The report dropped frames between this one and the next inner one."""
    sources: tuple[Source, ...] = ()
    """The report's own symbols, innermost first, for when the module cannot be found."""


class Callers(Enum):
    """What the addresses of a stack's calling frames are."""

    RETURN_ADDRESSES = "return addresses"
    INSIDE_CALLS = "moved back into the call instruction"
    EITHER = "one or the other, and the report does not say which"


class Stack(NamedTuple):
    """One thread's frames, innermost first."""

    frames: list[ReportedFrame]
    id: int | str = 0
    name: str | None = None
    crashed: bool = True
    callers: Callers = Callers.RETURN_ADDRESSES
    starts_at_pc: bool = True
    """False if the first frame is a caller like the rest."""


class Report(NamedTuple):
    """The stacks of one process, and its modules."""

    name: str
    stacks: list[Stack]
    modules: list[Module]
    lists_all_modules: bool
    """If not, the libraries that the listed modules need are looked for as well."""
