"""Where a linker put the functions of an object file whose DWARF it did not copy."""

from typing import final

from callsites.model.addresses import AddressRange
from callsites.model.intervals import IntervalMap


@final
class Moves:
    def __init__(self, functions: list[tuple[int, int, int]]) -> None:
        """Each has its address in the object, its size, and its address in the binary."""
        self.ranges: list[AddressRange] = [(new, new + size) for _, size, new in functions]
        self._forwards = IntervalMap([(old, old + size, new - old) for old, size, new in functions])
        self._backwards = IntervalMap(
            [(new, new + size, old - new) for old, size, new in functions]
        )

    def to_binary(self, address: int) -> int:
        """Zero for code that was discarded."""
        distances = self._forwards.covering(address)
        return address + distances[0] if distances else 0

    def to_object(self, address: int) -> int:
        distances = self._backwards.covering(address)
        return address + distances[0] if distances else -1
