"""Crashes sorted by the bug that caused them."""

from typing import NamedTuple

from callsites.model.errors import InputError
from callsites.model.frames import Backtrace


class Group(NamedTuple):
    """The crashes that share a signature."""

    signature: str
    title: str
    inputs: list[str]
    """One name for each crash, in the order given. A log with several is named as often."""
    sample: Backtrace
    """The first of them, with only the top of the stack that is to blame."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.inputs)


class Grouping(NamedTuple):
    groups: list[Group]
    """The largest first."""
    errors: list[InputError]
    """One for each input or report that could not be read."""
    notices: list[str]
