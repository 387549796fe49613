"""Lookup among address ranges that may overlap."""

from bisect import bisect_right
from typing import Generic, TypeVar, final

T = TypeVar("T")


@final
class IntervalMap(Generic[T]):
    def __init__(self, intervals: list[tuple[int, int, T]]) -> None:
        # Sorted downwards and turned, so that the backward walk meets equal starts as given.
        self._intervals = sorted(intervals, key=lambda interval: interval[0], reverse=True)
        self._intervals.reverse()
        self._starts = [interval[0] for interval in self._intervals]
        self._reach: list[int] = []
        reach = 0
        for _, end, _ in self._intervals:
            reach = max(reach, end)
            self._reach.append(reach)

    def covering(self, address: int) -> list[T]:
        """The values whose range holds `address`, the one that starts nearest to it first."""
        found: list[T] = []
        index = bisect_right(self._starts, address) - 1
        while index >= 0 and self._reach[index] > address:
            _, end, value = self._intervals[index]
            if address < end:
                found.append(value)
            index -= 1
        return found
