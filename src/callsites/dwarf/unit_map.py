"""Which units describe an address. To find that out touches every unit, so it can be kept."""

from array import array
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Final, final

from callsites.dwarf.ranges import entry_ranges, read_aranges
from callsites.dwarf.subprograms import live_ranges
from callsites.dwarf.units import DwarfFile, Unit
from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError
from callsites.model.intervals import IntervalMap

Tables = Sequence[bytes | bytearray | memoryview]
Keeper = Callable[[Callable[[], Tables]], Tables]
"""Gives what the function builds, or what it built in an earlier run."""

# A unit is known by one number: that of its file, and below these bits its offset.
_OFFSET_BITS: Final = 48
_LAST_ADDRESS: Final = (1 << 64) - 1


@final
class UnitMap:
    def __init__(self, file: DwarfFile, code: list[AddressRange], keeper: Keeper | None) -> None:
        self._file = file
        self._code = code
        tables = self._tables() if keeper is None else keeper(self._tables)
        offsets, skeletons, starts, ends, units = [memoryview(t).cast("Q").tolist() for t in tables]
        self._skeletons: list[int] = skeletons
        file.know_units(offsets)
        self._map = IntervalMap[int](list(zip(starts, ends, units, strict=True)))

    def units_at(self, address: int) -> list[Unit]:
        files, mask = self._file.code_files(), (1 << _OFFSET_BITS) - 1
        found = self._map.covering(address)
        return [files[unit >> _OFFSET_BITS].unit_at(unit & mask) for unit in found]

    def first_skeleton(self) -> Unit | None:
        """The first unit that stands for one in a .dwo file."""
        return self._file.unit_at(self._skeletons[0]) if self._skeletons else None

    def _find_skeleton(self) -> list[int]:
        for unit in self._file.units():
            try:
                if unit.is_skeleton():
                    return [unit.offset]
            except DamagedDataError as error:
                self._file.note_damaged_unit(unit.offset, error)
        return []

    def _tables(self) -> Tables:
        rows = sorted(self._ranges(), key=itemgetter(0))
        offsets = [unit.offset for unit in self._file.units()]
        columns = [offsets, self._find_skeleton()]
        columns += [[r[0] for r in rows], [r[1] for r in rows], [r[2] for r in rows]]
        return [array("Q", column).tobytes() for column in columns]

    def _ranges(self) -> list[tuple[int, int, int]]:
        own = self._file
        listed: dict[int, list[AddressRange]] = {}
        try:
            listed = read_aranges(own)
        except DamagedDataError as error:
            own.note_damage(".debug_aranges", error)
        numbers = {file: number for number, file in enumerate(own.code_files())}
        rows: list[tuple[int, int, int]] = []
        for unit in own.code_units():
            # Clang leaves its units out of the table, also where it is linked with GCC's.
            ranges = listed.get(unit.offset) if unit.file is own else None
            key = numbers[unit.file] << _OFFSET_BITS | unit.offset
            try:
                ranges = entry_ranges(unit.root()) if ranges is None else ranges
            except DamagedDataError as error:
                own.note_damaged_unit(unit.offset, error)
            for start, end in live_ranges(ranges or [], self._code):
                if start < _LAST_ADDRESS:
                    rows.append((start, min(end, _LAST_ADDRESS), key))
        return rows
