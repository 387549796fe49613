"""A binary's call sites, as `dump` and `graph` show them."""

from typing import Literal, NamedTuple


class Call(NamedTuple):
    """One call or tail call. What is not known, or was not asked for, is None."""

    caller: str
    callee: str | None
    """None if the call is indirect, and nothing tells where it leads."""
    kind: Literal["call", "tail_call"]
    indirect: bool
    described_by: str
    """`dwarf`, `code` or `both`."""
    address: int | None
    return_address: int | None
    section: str | None = None
    """In an object file: the section from whose start the addresses count."""
    file: str | None = None
    line: int | None = None
    column: int | None = None
    die_offset: int | None = None
    instruction: str | None = None
    parameters: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None
    """Where an indirect call can lead."""
    evidence: str | None = None
    """Whether those targets are `proven` to be all, or only `likely`."""
    selector: str | None = None
    """The Objective-C message that it sends, or `?` if that is computed."""

    @property
    def label(self) -> str:
        """What to show as its callee."""
        return self.callee or (message_label(self.selector) if self.selector else "(indirect)")


def message_label(selector: str) -> str:
    return f"(message {selector})"


class Listing(NamedTuple):
    input: str
    arch: str
    calls: list[Call]
    notices: list[str]


class Vanishing(NamedTuple):
    """A function that a tail call can erase from a backtrace."""

    function: str
    file: str | None
    callers: int
    """How many call sites lead to it directly."""
    tail_calls: list[Call]


class Unsettled(NamedTuple):
    """Call sites below which a gap may stay open, for one cause."""

    cause: str
    function: str | None
    """Whose tail calls are to blame."""
    calls: list[Call]


class Arrow(NamedTuple):
    """What like calls between two functions share. An indirect call has one for each target."""

    caller: str
    callee: str
    is_tail: bool
    is_indirect: bool
    evidence: str


class Picture(NamedTuple):
    """As much of a call graph as is drawn."""

    nodes: dict[str, str]
    """The kind of each."""
    arrows: dict[Arrow, int]
    """How many calls each stands for."""
