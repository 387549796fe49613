"""The account of one function's branches, which backtraces, audits and graphs all read."""

from typing import Final, final

from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.ranges import contains
from callsites.index.binary import Binary
from callsites.isa.scan import Branch, Scan
from callsites.model.addresses import AddressRange

_SHORTENED_JUMP_BYTES: Final = 5


@final
class Account:
    """A function's code, and each branch in it joined with the DWARF entry that describes it."""

    def __init__(self, binary: Binary, ranges: list[AddressRange], dead_ends: list[int]) -> None:
        self.ranges = ranges
        self._dead_ends = dead_ends
        self.scans: list[Scan] = [binary.scan(start, end) for start, end in ranges]
        """One for each range."""
        self.branches = [branch for scan in self.scans for branch in scan.branches]
        self.by_end = {branch.end: branch for branch in self.branches}
        self.site_of: dict[Branch, CallSite] = {}
        self.branch_of: dict[CallSite, Branch] = {}

    def join(self, sites: list[CallSite], binary: Binary) -> None:
        """Fills `site_of` and `branch_of`. It is a separate step, as many jobs need no DWARF."""
        by_start: dict[int, Branch] = {}
        if any(site.call_pc is not None for site in sites):
            by_start = {at: each for each in self.branches for at in (each.lead, each.address)}
        for site in sites:
            branch = None if site.call_pc is None else by_start.get(site.call_pc)
            if branch is None and site.return_pc is not None:
                branch = self.ending_at(site.return_pc, binary)
            if branch is not None:
                self.branch_of[site] = branch
                self.site_of.setdefault(branch, site)

    def ending_at(self, address: int, binary: Binary) -> Branch | None:
        """The branch that ends there, perhaps with a filler that the compiler counts in."""
        branch = self.by_end.get(address)
        if branch is not None or binary.isa is None:
            return branch
        for trailer in binary.isa.JUMP_TRAILERS:
            jump = self.by_end.get(address - len(trailer))
            if jump is not None and not jump.is_call:
                is_filled = jump.end - jump.address == _SHORTENED_JUMP_BYTES or trailer != b"\x90"
                if is_filled and binary.read(jump.end, len(trailer)) == trailer:
                    return jump
        return None

    def leaves(self, branch: Branch) -> bool:
        """Whether a direct jump goes to other code, and not to where the source is unreachable."""
        target = branch.target
        return (
            target is not None
            and not contains(self.ranges, target)
            and target not in self._dead_ends
        )

    def instruction_holding(self, address: int) -> int | None:
        """Where the instruction that holds an address starts. None if that was not decoded."""
        for number in range(len(self.scans)):
            (start, end), scan = self.ranges[number], self.scans[number]
            if start <= address < (end if scan.undecoded is None else scan.undecoded):
                return start + scan.start_before(address - start)
        return None
