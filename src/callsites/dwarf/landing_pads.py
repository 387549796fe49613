"""The table, in `.gcc_except_table`, of the places where exceptions resume a function."""

from callsites.dwarf.cfi import PE_OMITTED, read_number, read_pointer
from callsites.objects.cursor import Cursor


def read_landing_pads(cursor: Cursor, address: int, function: int, address_size: int) -> set[int]:
    """The cursor's data starts with the table, which is mapped at `address`."""
    encoding = cursor.u8()
    base = function
    if encoding != PE_OMITTED:
        base = read_pointer(cursor, encoding, address, address_size)
    if cursor.u8() != PE_OMITTED:  # Where the types are.
        cursor.uleb()
    encoding, length = cursor.u8(), cursor.uleb()
    end = int(cursor.position) + length
    pads: set[int] = set()
    while cursor.position < end:
        _, _, pad = [read_number(cursor, encoding, address_size) for _ in range(3)]
        cursor.uleb()
        if pad:
            pads.add(base + pad)
    return pads
