"""The shortest way from a function's entry to each of its instructions."""

from collections import deque
from typing import Final, final

from callsites.dwarf.declarations import described_by
from callsites.index.binary import Binary
from callsites.index.layout import owner_name
from callsites.verify.values.paths import FunctionCode
from callsites.verify.values.steps import PADS

_AT_NORETURN: Final = 0x87
_RESERVED_PREFIX: Final = "__"


@final
class Routes:
    """Only edges that surely exist are taken: a made-up path could refute a true value."""

    def __init__(self, code: FunctionCode, binary: Binary) -> None:
        self._code = code
        self._binary = binary
        self._ends: dict[int, int] = {}
        self._targets = {jump: label for label, jumps in code.jumps().items() for jump in jumps}
        self._before: dict[int, int] = {}
        self._resumptions: set[int] = set()
        account = code.account
        for (first, last), scan in zip(account.ranges, account.scans, strict=True):
            count = len(scan.starts)
            for number in range(count):
                end = first + int(scan.starts[number + 1]) if number + 1 < count else last
                self._ends[first + int(scan.starts[number])] = min(end, scan.undecoded or last)
            self._resumptions.update([first + int(offset) for offset in scan.resumptions])
        self._pads: set[int] | None = set()
        for start, _ in account.ranges:
            pads = binary.unwind.landing_pads(start)
            self._pads = None if pads is None or self._pads is None else self._pads | pads
        self._switches = [
            branch.address
            for branch in account.branches
            if not branch.is_call and branch.target is None and branch.slot is None
            if branch not in account.site_of
        ]
        self._pending: deque[tuple[int, int]] = deque()
        self._doubtful: deque[tuple[int, int]] = deque()
        """A call before a label may not return. It must, if nothing else leads to the label."""
        if self._starts_at_entry():
            self._pending.append((account.ranges[0][0], -1))

    def to(self, address: int) -> list[tuple[int, int]] | None:
        """The bounds of the instructions that run before one. None if no way to it is known."""
        self._search(address)
        if address not in self._before:
            return None
        route: list[tuple[int, int]] = []
        while (address := self._before[address]) >= 0:
            route.append((address, self._ends[address]))
        return route[::-1]

    def _starts_at_entry(self) -> bool:
        """A rewriter may list a function's cold part first."""
        ranges = self._code.account.ranges
        piece = self._binary.layout.piece_at(ranges[0][0])
        symbol = None if piece is None else piece.symbol
        return len(ranges) == 1 or (symbol is not None and owner_name(symbol.name) is None)

    def _search(self, goal: int) -> None:
        """Goes on, breadth first, from where the last search stopped."""
        pending, doubtful = self._pending, self._doubtful
        while (pending or doubtful) and goal not in self._before:
            here, source = (pending or doubtful).popleft()
            if here in self._before or here not in self._ends:
                continue
            self._before[here] = source
            end = self._ends[here]
            branch = self._code.account.by_end.get(end)
            if here in self._targets:
                pending.append((self._targets[here], here))
            if branch is not None and branch.is_call:
                following = self._after_padding(end)
                if following in self._resumptions or not self._can_return(here, following):
                    continue
                if not self._is_label(following):
                    pending.append((end, here))
                elif (
                    not self._pads and len(self._switches) <= 1
                ):  # Else unseen code may lead there.
                    doubtful.append((end, here))
            elif len(self._switches) == 1 and self._switches[0] == here:
                pending.extend([(case, here) for case in self._cases()])
            elif end not in self._resumptions and (branch is None or branch.is_conditional):
                pending.append((end, here))

    def _after_padding(self, address: int) -> int:
        while address in self._ends and not self._is_label(address):
            if self._code.step_at(address, self._ends[address]).flow != PADS:
                break
            address = self._ends[address]
        return address

    def _can_return(self, call: int, following: int) -> bool:
        """After a call that does not return may come a landing pad, or a case of a switch."""
        if self._pads is None or following in self._pads or self._ends[call] in self._pads:
            return False
        account, dwarf = self._code.account, self._binary.dwarf
        branch = account.by_end.get(self._ends[call])
        site = None if branch is None else account.site_of.get(branch)
        origin = None if site is None or dwarf is None else dwarf.origin(site)
        if origin is not None and described_by(origin.entry, _AT_NORETURN).has(_AT_NORETURN):
            return False
        if not self._switches:
            return True
        # The compiler's own helpers, such as __asan_report_load8, are not marked as not returning.
        is_helper = origin is None or (origin.name or "").startswith(_RESERVED_PREFIX)
        if is_helper and branch is not None and branch.operand is None:
            return False
        return following == self._ends[call] or self._is_label(following)

    def _is_label(self, address: int) -> bool:
        return self._code.jumps_to(address) is not None

    def _cases(self) -> list[int]:
        """Code that nothing else leads to belongs to the function's only switch."""
        account, pads = self._code.account, self._pads
        if pads is None:
            return []
        runs = zip(account.ranges, account.scans, strict=True)
        unreached = [at for (start, _), scan in runs for at in scan.unreached(start)]
        return [at for at in unreached if at not in pads and not self._is_label(at)]
