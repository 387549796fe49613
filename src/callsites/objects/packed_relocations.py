"""Android's packed relocations (APS2): groups of signed LEB128 numbers that share their fields."""

from collections.abc import Iterator

from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

_MAGIC = b"APS2"
_SAME_INFO, _SAME_STEP, _SAME_ADDEND, _HAS_ADDEND = 1, 2, 4, 8


def unpack_relocations(data: bytes, most: int) -> Iterator[tuple[int, int, int]]:
    """The place, info and addend of each. A few bytes can claim any number, so `most` bounds it."""
    if not data.startswith(_MAGIC):
        raise DamagedDataError("they are packed in a form that is not known")
    cursor = Cursor(data, len(_MAGIC), False)
    left, place, addend = cursor.sleb(), cursor.sleb(), 0
    if left > most:
        raise DamagedDataError("there are more of them than the file has words")
    while left > 0:
        count, flags = cursor.sleb(), cursor.sleb()
        if not 0 <= count <= left:
            raise DamagedDataError("a group of them is larger than the table")
        step = cursor.sleb() if flags & _SAME_STEP else 0
        info = cursor.sleb() if flags & _SAME_INFO else 0
        if not flags & _HAS_ADDEND:
            addend = 0
        elif flags & _SAME_ADDEND:
            addend += cursor.sleb()
        for _ in range(count):
            place += step if flags & _SAME_STEP else cursor.sleb()
            info = info if flags & _SAME_INFO else cursor.sleb()
            if flags & _HAS_ADDEND and not flags & _SAME_ADDEND:
                addend += cursor.sleb()
            yield place, info, addend
        left -= count
