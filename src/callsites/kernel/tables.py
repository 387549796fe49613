"""The tables in which a kernel or a module lists the code that it will change.

Their layouts vary between releases, and the file does not say which it has. The right one is that
in which the entries point to code.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from callsites.dwarf.ranges import contains
from callsites.index.binary import Binary
from callsites.kernel.files import KernelFile
from callsites.kernel.symbols import kallsyms_of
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


class PatchTables(NamedTuple):
    """Each list is in the order of the addresses that are patched."""

    alternatives: list[Alternative]
    jumps: list[HiddenJump]
    """Those of static keys, and from an instruction that may fault to the code that handles it."""


def read_tables(binary: Binary, file: KernelFile) -> PatchTables:
    # The image keeps its static keys among its read-only data, and a module in a section.
    keys = kallsyms_of(binary).range_between("__start___jump_table", "__stop___jump_table")
    keys = keys or range(*file.section_range("__jump_table"))
    fixups = range(*file.section_range("__ex_table"))
    alternatives = range(*file.section_range(".altinstructions"))
    jumps = _entries(binary, keys, _STATIC_KEY_LAYOUTS) + _entries(binary, fixups, _FIXUP_LAYOUTS)
    return PatchTables(
        list(map(Alternative._make, sorted(_entries(binary, alternatives, _ALTERNATIVE_LAYOUTS)))),
        list(map(HiddenJump._make, sorted(jumps))),
    )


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
