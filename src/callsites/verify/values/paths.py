"""One way through a function to a call, found backwards.

A value must be true on every path to its call, so any one path can refute it.
"""

from typing import Final, final

from mypy_extensions import i64

from callsites.dwarf.ranges import contains
from callsites.index.account import Account
from callsites.index.binary import Binary
from callsites.verify.values.steps import CALLS, RUNS_ON, STOPS, Copy, Step, Steps

_LONGEST_PATH: Final = 400


@final
class FunctionCode:
    def __init__(self, account: Account, binary: Binary, steps: Steps) -> None:
        self.account = account
        self.steps = steps
        self.runs = [binary.read(start, end - start) for start, end in account.ranges]
        self._jumps: dict[int, list[int]] | None = None

    def step_at(self, address: int, end: int) -> Step:
        ranges = self.account.ranges
        number = next(n for n, (first, last) in enumerate(ranges) if first <= address < last)
        first = ranges[number][0]
        return self.steps.at(self.runs[number], address - first, end - first, address)

    def may_write(self, register: int) -> bool:
        """Whether any of its instructions may."""
        for number, scan in enumerate(self.account.scans):
            run, first = self.runs[number], self.account.ranges[number][0]
            end = len(run)
            for index in range(len(scan.starts) - 1, -1, -1):
                start = int(scan.starts[index])
                if self.steps.at(run, start, end, first + start).may_write >> register & 1:
                    return True
                end = start
        return any(scan.undecoded is not None for scan in self.account.scans)

    def jumps_to(self, address: int) -> list[int] | None:
        return self.jumps().get(address)

    def jumps(self) -> dict[int, list[int]]:
        """The function's direct jumps to its own code, by where they lead."""
        if self._jumps is None:
            jumps: dict[int, list[int]] = {}
            account = self.account
            for number, scan in enumerate(account.scans):
                start = account.ranges[number][0]
                for n in range(len(scan.labels)):
                    source = start + int(scan.label_sources[n])
                    jumps.setdefault(start + int(scan.labels[n]), []).append(source)
            for branch in account.branches if len(account.ranges) > 1 else []:
                target = branch.target
                if target is not None and not branch.is_call and contains(account.ranges, target):
                    jumps.setdefault(target, []).append(branch.address)
            self._jumps = jumps
        return self._jumps


@final
class Path:
    """A place in the code, which `back` moves to an instruction that can run just before it.

    It takes every call to return, so beyond one it may clear a value, but not refute it.
    """

    def __init__(self, code: FunctionCode, address: int) -> None:
        self._code = code
        self._length = 0
        self._jumps_taken: list[int] = []
        self._is_far = False
        """It has left the call's own stretch of code, and now makes for the function's entry."""
        self._has_skipped = False
        self._run = self._index = self._start = 0
        self.address = address
        self.size = 0
        self.end = address
        self._entry: int = code.account.ranges[0][0]
        self._go_to(address)
        self._end_run, self._end_index, self._end_start = self._run, self._index, self._start

    def restart(self) -> None:
        """Goes to its end again, which is quicker than to make a new one."""
        self.address, self._length, self._is_far, self._has_skipped = self.end, 0, False, False
        self._run, self._index, self._start = self._end_run, self._end_index, self._end_start
        if self._jumps_taken:
            self._jumps_taken = []

    @property
    def is_at_entry(self) -> bool:
        return self.address == self._entry

    def _go_to(self, address: int) -> None:
        for number, (start, end) in enumerate(self._code.account.ranges):
            if start <= address < end:
                starts = self._code.account.scans[number].starts
                offset: i64 = address - start
                low: i64 = 0
                high: i64 = len(starts)
                while high - low > 1:
                    middle = (low + high) >> 1
                    if starts[middle] <= offset:
                        low = middle
                    else:
                        high = middle
                self._run, self._index, self._start = number, int(low), start

    def _step(self, index: int) -> Step:
        starts, run = self._code.account.scans[self._run].starts, self._code.runs[self._run]
        start = int(starts[index])
        end = int(starts[index + 1]) if index + 1 < len(starts) else len(run)
        self.size = end - start
        return self._code.steps.at(run, start, end, self._start + start)

    def back(self) -> Step | None:
        """None at the function's entry, and where no way is known or the path is too long."""
        self._length += 1
        if self.is_at_entry or self._length > _LONGEST_PATH:
            return None
        step = self._step(self._index - 1) if self._index else None
        if step is None or step.flow != RUNS_ON or self._is_far:
            jumps = self._code.jumps_to(self.address)
            if jumps is not None:
                untried = [jump for jump in jumps if jump not in self._jumps_taken]
                is_plain = step is not None and step.flow == RUNS_ON
                if untried and (min(untried) < self.address or not is_plain):
                    return self._take(min(untried))
            if step is None or step.flow == STOPS:
                return None
            self._is_far = self._is_far or step.flow == CALLS
        self._index -= 1
        self.address -= self.size
        return step

    def skip_to_prologue(self) -> bool:
        """Once on a path that has lost its way: goes to the function's first call or jump."""
        if self.is_at_entry or self._has_skipped:
            return False
        scan = self._code.account.scans[0]
        ends = [branch.address for branch in scan.branches[:1]]
        if len(scan.label_sources):
            ends.append(self._entry + int(scan.label_sources[0]))
        if not ends:
            return False
        self.address, self._length, self._is_far, self._has_skipped = min(ends), 0, False, True
        self._go_to(self.address)
        return True

    def copy_to(self, register: int) -> Copy | None:
        """What the instruction here leaves in a register, if that is as simple as a copy."""
        start, run = self.address - self._start, self._code.runs[self._run]
        return self._code.steps.copy_to(register, run, start, start + self.size, self.address)

    def _take(self, jump: int) -> Step:
        self._jumps_taken.append(jump)
        self._is_far, self.address = True, jump
        self._go_to(jump)
        return self._step(self._index)
