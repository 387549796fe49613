"""Lookup among address ranges that may overlap."""

from operator import itemgetter
from typing import Final, Generic, TypeVar, final

T = TypeVar("T")
_START: Final = itemgetter(0)


@final
class IntervalMap(Generic[T]):
    def __init__(self, intervals: list[tuple[int, int, T]]) -> None:
        # Sorted downwards and turned, so that the backward walk meets equal starts as given.
        ordered = sorted(intervals, key=_START, reverse=True)
        ordered.reverse()
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._values: list[T] = []
        self._reach: list[int] = []
        reach = 0
        for start, end, value in ordered:
            reach = max(reach, end)
            self._starts.append(start)
            self._ends.append(end)
            self._values.append(value)
            self._reach.append(reach)

    def covering(self, address: int) -> list[T]:
        """The values whose range holds `address`, the one that starts nearest to it first."""
        found: list[T] = []
        row = self._covering_row(address, self._rows_up_to(address))
        while row >= 0:
            found.append(self._values[row])
            row = self._covering_row(address, row)
        return found

    def nearest(self, address: int) -> T | None:
        """The first of those."""
        row = self._covering_row(address, self._rows_up_to(address))
        return None if row < 0 else self._values[row]

    def _rows_up_to(self, address: int) -> int:
        low, high = 0, len(self._starts)
        while low < high:  # Compiled, this beats `bisect`, which compares objects.
            middle = (low + high) >> 1
            if self._starts[middle] <= address:
                low = middle + 1
            else:
                high = middle
        return low

    def _covering_row(self, address: int, below: int) -> int:
        """The last row before some other whose range holds the address, or -1."""
        while below > 0 and self._reach[below - 1] > address:
            below -= 1
            if address < self._ends[below]:
                return below
        return -1
