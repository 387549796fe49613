"""The tables in which a kernel or a module lists the code that it will change.

Their layouts vary between releases, and the file does not say which it has. The right one is that
in which the entries point to code.
"""

import struct
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from callsites.debugfiles.cache import Table
from callsites.dwarf.ranges import contains
from callsites.index.binary import Binary
from callsites.kernel.files import KernelFile
from callsites.kernel.symbols import kallsyms_of
from callsites.model.addresses import ADDRESS_SPACE_END
from callsites.model.errors import DamagedDataError

# An `i` is a distance from its own field, and a `Q` an address. The newest layout comes first.
_ALTERNATIVE_LAYOUTS = ("<ii4xBB", "<ii2xBBx", "<ii2xBB")
_STATIC_KEY_LAYOUTS = ("<ii8x", "<QQ8x")
_FIXUP_LAYOUTS = ("<ii4x", "<ii", "<QQ")
_ENTRIES_TRIED = 64


class Alternative(NamedTuple):
    """Code that is copied over a site if the processor has some feature."""

    site: int
    replacement: int
    site_size: int
    replacement_size: int
    """Zero if the site is only blanked, or is rewritten by a function."""


class HiddenJump(NamedTuple):
    """A way from one instruction to another that only a table shows."""

    source: int
    target: int


class PatchTables:
    """The tables of one file, sorted by the addresses that they patch, and flat for the cache."""

    def __init__(self, binary: Binary, file: KernelFile) -> None:
        tables = binary.tables("patches", lambda: _build_tables(binary, file))
        self._alternatives, self._jumps = (memoryview(table).cast("Q") for table in tables)
        self._sites = self._alternatives[:: len(Alternative._fields)]
        self._sources = self._jumps[:: len(HiddenJump._fields)]

    def alternatives_in(self, start: int, end: int) -> list[Alternative]:
        first, last = bisect_left(self._sites, start), bisect_left(self._sites, end)
        fields = iter(self._alternatives[4 * first : 4 * last])
        return list(map(Alternative, fields, fields, fields, fields))

    def jump_targets(self) -> list[int]:
        return self._jumps[1::2].tolist()

    def jumps_in(self, start: int, end: int) -> list[HiddenJump]:
        """Those of static keys, and from an instruction that may fault to its handler."""
        rows = range(bisect_left(self._sources, start), bisect_left(self._sources, end))
        return [HiddenJump(*self._jumps[2 * row : 2 * row + 2]) for row in rows]


def _build_tables(binary: Binary, file: KernelFile) -> Sequence[Table]:
    # The image keeps its static keys among its read-only data, and a module in a section.
    keys = kallsyms_of(binary).range_between("__start___jump_table", "__stop___jump_table")
    jumps = _entries(binary, keys or file.section_range("__jump_table"), _STATIC_KEY_LAYOUTS)
    jumps += _entries(binary, file.section_range("__ex_table"), _FIXUP_LAYOUTS)
    alternatives = _entries(binary, file.section_range(".altinstructions"), _ALTERNATIVE_LAYOUTS)
    return [
        array("Q", [field % ADDRESS_SPACE_END for row in sorted(rows) for field in row]).tobytes()
        for rows in (alternatives, jumps)
    ]


def _entries(binary: Binary, table: range, layouts: Sequence[str]) -> list[tuple[int, ...]]:
    """The entries of a table, with addresses in their first two fields."""
    data = binary.read(table.start, len(table))
    for layout in layouts:
        size = struct.calcsize(layout)
        if len(data) == len(table) and len(data) % size == 0:
            first = _unpacked(data[: _ENTRIES_TRIED * size], table.start, layout)
            if all(contains(binary.code_ranges, entry[0]) for entry in first):
                return _unpacked(data, table.start, layout)
    raise DamagedDataError(f"the table at {table.start:#x} has a layout that we do not know")


def _unpacked(data: bytes, start: int, layout: str) -> list[tuple[int, ...]]:
    rows = struct.iter_unpack(layout, data)
    if "Q" in layout:
        return list(rows)
    places = range(start, start + len(data), struct.calcsize(layout))
    return [(at + row[0], at + 4 + row[1], *row[2:]) for at, row in zip(places, rows, strict=True)]
