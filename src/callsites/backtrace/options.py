"""What the caller can choose about a backtrace."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

Inlined = Literal["all", "skip", "only"]


class Options(NamedTuple):
    likely: bool = False
    explain: bool = False
    inlined: Inlined = "all"
    args: bool = False
    slots: bool = False
    check: bool = False
    strings: bool = False
    source_folders: tuple[str, ...] | None = None
    """Where else to seek the blamed frame's source. None if that is not wanted."""
    shows_gaps: bool = True
    """If not, nobody would see which of a gap's candidates are likely, which is slow to find."""


class Starts(NamedTuple):
    """Where the walks in a dump start, if not in its threads."""

    registers: Mapping[str, int] | None = None
    contexts: Sequence[str] = ()
    goroutines: bool = False

    @property
    def is_given(self) -> bool:
        return self.registers is not None or bool(self.contexts) or self.goroutines
