"""How a binary that rewrites its own code tells the index what may run in place of its bytes."""

from typing import Protocol

from callsites.isa.scan import Scan
from callsites.model.addresses import AddressRange
from callsites.objects.base import Section


class Patches(Protocol):
    """A plug-in gives this from `patches_of(binary)`, if the file names it as its `patcher`."""

    def revise(self, scan: Scan, start: int, end: int) -> None:
        """Changes the scan of some code, so that its branches cover every form of that code."""

    def is_trampoline(self, address: int) -> bool:
        """Whether the code there only leads on, to a place that is chosen at run time."""

    def side_entries(self, ranges: list[AddressRange]) -> set[int]:
        """Where a function may go on with other values in its registers than its bytes imply."""

    def hidden_targets(self) -> list[int]:
        """Where patched code may branch to, although no branch or pointer in the file shows it."""

    def without_listings(self, section: Section, data: bytes) -> bytes:
        """A section's bytes, less the tables that list code for some other end than to run it."""

    def stated_size(self, start: int) -> int | None:
        """The size that the binary's own traces give for the symbol at an address."""
