"""The index of a .dwp file: which slice of each section belongs to which unit."""

from typing import Final

from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

_COMMON: Final = {1: ".debug_info", 3: ".debug_abbrev", 6: ".debug_str_offsets"}
_GNU_SECTIONS: Final = _COMMON | {5: ".debug_loc"}
_SECTIONS: Final = _COMMON | {5: ".debug_loclists", 8: ".debug_rnglists"}


def read_index(data: bytes, big_endian: bool) -> dict[int, dict[str, slice]]:
    """By the id of each unit."""
    cursor = Cursor(data, 0, big_endian)
    names = _GNU_SECTIONS if cursor.u32() == 2 else _SECTIONS
    columns, units, slots = cursor.u32(), cursor.u32(), cursor.u32()
    if 12 * slots + 4 * columns * (2 * units + 1) > len(data):
        raise DamagedDataError("its index is cut short")
    ids = [cursor.u64() for _ in range(slots)]
    rows = [cursor.u32() for _ in range(slots)]
    kinds = [cursor.u32() for _ in range(columns)]
    offsets = [cursor.u32() for _ in range(columns * units)]
    sizes = [cursor.u32() for _ in range(columns * units)]
    wanted = [(column, names[kind]) for column, kind in enumerate(kinds[:16]) if kind in names]
    index: dict[int, dict[str, slice]] = {}
    for slot in range(slots):
        if 0 < rows[slot] <= units:
            cells = [(name, (rows[slot] - 1) * columns + column) for column, name in wanted]
            index[ids[slot]] = {n: slice(offsets[at], offsets[at] + sizes[at]) for n, at in cells}
    return index
