"""`.ARM.exidx`, the table from which 32-bit Arm code is unwound.

An entry holds up to the next one. Linkers merge neighbours that are alike, so it starts a function
and may cover several.
"""

import struct
from bisect import bisect_right
from typing import NamedTuple

from callsites.objects.base import ObjectFile

SECTION = ".ARM.exidx"
_CANNOT_UNWIND = 1
_COMPACT = 1 << 31
_NO_STEPS = 0x80B0B0B0
_LONGEST_RECORD = 8 + 4 * 255


class ExidxEntry(NamedTuple):
    start: int
    end: int
    can_unwind: bool
    """If not, it may also stand for any code that came without a table."""
    may_be_merged: bool
    has_frame: bool


def _relative(word: int, place: int) -> int:
    """The address to which a signed distance of 31 bits leads."""
    return (place + ((word & 0x7FFFFFFF) ^ 1 << 30) - (1 << 30)) % (1 << 32)


class ExceptionIndex:
    def __init__(self, file: ObjectFile) -> None:
        self._file = file
        section = next((each for each in file.sections if each.name == SECTION), None)
        data, address = b"", 0
        if section is not None and not file.is_relocatable and not file.big_endian:
            data, address = file.read(section.address, section.size), section.address
        rows = enumerate(struct.iter_unpack("<II", data[: len(data) & -8]))
        self._rows = sorted(
            (_relative(first, address + 8 * n) & ~1, second, address + 8 * n + 4)
            for n, (first, second) in rows
        )

    def entries(self) -> list[ExidxEntry]:
        found = []
        for number, (start, word, _) in enumerate(self._rows):
            section = self._file.section_at(start)
            if section is not None and section.executable:
                following = [row[0] for row in self._rows[number + 1 : number + 2]]
                end = min([section.address + section.size, *following])
                is_inline = word == _CANNOT_UNWIND or word >= _COMPACT
                found.append(
                    ExidxEntry(start, end, word != _CANNOT_UNWIND, is_inline, word != _NO_STEPS)
                )
        return found

    def opcodes_at(self, address: int) -> bytes | None:
        """The steps that undo the prologue of the function there. None if there are none."""
        number = bisect_right(self._rows, address, key=lambda row: row[0]) - 1
        if number < 0:
            return None
        start, word, place = self._rows[number]
        if word == _CANNOT_UNWIND or self._file.section_at(start) != self._file.section_at(address):
            return None
        record = self._file.read(
            place if word & _COMPACT else _relative(word, place), _LONGEST_RECORD
        )
        words = struct.unpack_from(f"<{len(record) // 4}I", record)
        steps = struct.pack(f">{len(words)}I", *words)  # Each word is read from its top.
        if len(steps) >= 4 and steps[0] == 0x80:
            return steps[1:4]
        if len(steps) >= 4 and steps[0] in (0x81, 0x82):
            return steps[2 : 4 + 4 * steps[1]]
        # A personality routine. Those of GCC and LLVM go on with a count of words, and the steps.
        return steps[5 : 8 + 4 * steps[4]] if len(steps) >= 8 and steps[0] < 0x80 else None
