"""Keeping modules and programs within a budget of memory, by dropping the least recently used."""

from __future__ import annotations

import gc
import resource
import sys
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Final, final

from callsites.catalogue.weighing import Scales

_PEAK_UNIT: Final = 1 if sys.platform == "darwin" else 1024
_LOOK_SECONDS: Final = 0.005
_WEIGHING_SHARE: Final = 0.03
_BACKLOG_PER_REPORT: Final = 8


@final
class Kept:
    """A module's index or a program, with its account."""

    def __init__(self, key: Hashable, value: object, scales: Scales, parts: list[Kept]) -> None:
        self.key = key
        self.value = value
        self.scales = scales
        self.parts = parts
        """What it refers to, and so cannot outlive."""
        self.wholes: set[Kept] = set()
        """What it is a part of."""
        self.is_dropped = False
        self.size = 0
        self.first_size = 0
        self.uses = 0
        self.uses_when_weighed = 0
        self.seconds_to_weigh = 0.0


@final
class Budget:
    """What is kept. It changes only between reports, in `settle`, or through `drop`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[Hashable, Kept] = {}
        self._by_age: OrderedDict[Kept, None] = OrderedDict()
        self._unweighed: dict[Kept, None] = {}
        self.in_use: dict[Kept, None] = {}
        """What the latest report has asked for."""
        self.size = 0
        self._garbage = 0
        self._spare_seconds = self._seconds_to_next_look = 0.0
        self._is_weighing = False

    def get(self, key: Hashable) -> Kept | None:
        return self._kept.get(key)

    def add(self, kept: Kept) -> Kept:
        self._kept[kept.key] = kept
        self._by_age[kept] = self._unweighed[kept] = None
        for part in kept.parts:
            part.wholes.add(kept)
        return kept

    def drop(self, kept: Kept) -> None:
        if kept.is_dropped:
            return
        for whole in list(kept.wholes):
            self.drop(whole)
        if not kept.size or kept in self.in_use:
            self._weigh(kept)
        for part in kept.parts:
            part.wholes.discard(kept)
        del self._kept[kept.key], self._by_age[kept]
        self.in_use.pop(kept, None)
        self.size -= kept.size
        self._garbage += kept.size
        kept.is_dropped, kept.value = True, None

    def settle(self, seconds: float) -> None:
        """Accounts for a report that took so long, and makes room for the next."""
        used, self.in_use = self.in_use, {}
        for kept in used:
            kept.uses += 1
            self._by_age.move_to_end(kept)
        if not self._may_be_full(seconds):
            return
        self._weigh_some(list(used), seconds)
        room = self._limit - self._limit // 8  # The rest is for garbage.
        while self.size > room and (oldest := next(iter(self._by_age))) not in used:
            self.drop(oldest)
        # What one report needs is kept, or each would start cold. But it may not grow for ever.
        if self.size > room:
            for kept in used:
                if kept.size > 2 * kept.first_size:
                    self.drop(kept)

    def _may_be_full(self, seconds: float) -> bool:
        """While the whole process is well within the budget so are we, and nothing is weighed."""
        self._seconds_to_next_look -= seconds
        if not self._is_weighing and self._seconds_to_next_look <= 0:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT
            self._is_weighing, self._seconds_to_next_look = peak >= self._limit // 2, _LOOK_SECONDS
        return self._is_weighing

    def _weigh_some(self, used: list[Kept], seconds: float) -> None:
        """Things grow most in their first uses and in slow reports. Weighing is slow itself."""
        self._spare_seconds += seconds * _WEIGHING_SHARE
        has_time = self._spare_seconds > sum([kept.seconds_to_weigh for kept in used])
        for kept in used:
            if has_time or kept.uses >= 2 * kept.uses_when_weighed:
                self._weigh(kept)
        if has_time:
            self._spare_seconds = 0.0
        for _ in range(min(len(self._unweighed), _BACKLOG_PER_REPORT)):
            self._weigh(self._unweighed.popitem()[0])

    def _weigh(self, kept: Kept) -> None:
        started = time.perf_counter()
        size = kept.scales.weigh(kept.value)
        self.size += size - kept.size
        kept.size, kept.first_size = size, kept.first_size or size
        kept.uses_when_weighed, kept.seconds_to_weigh = kept.uses, time.perf_counter() - started
        self._unweighed.pop(kept, None)

    @property
    def has_much_garbage(self) -> bool:
        return self._garbage > self._limit // 8

    def collect(self) -> None:
        """What was dropped is full of cycles, and Python looks for those by count, not by size."""
        self._garbage = 0
        gc.collect()

    def clear(self) -> None:
        for kept in self._kept.values():
            kept.is_dropped, kept.value = True, None
        self._kept.clear()
        self._by_age.clear()
        self._unweighed.clear()
        self.in_use.clear()
        self.size = 0
