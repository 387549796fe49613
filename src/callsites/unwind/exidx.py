"""Arm's unwind opcodes: a few bytes that undo a function's prologue, for its whole body."""

from callsites.dwarf.frame_rows import AT_OFFSET, Saved, UnwindRow
from callsites.index.binary import Binary
from callsites.isa.abi import PC
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

_SP, _LR, _PC = 13, 14, 15
_FINISH = 0xB0


def exidx_row(binary: Binary, address: int) -> UnwindRow | None:
    opcodes = binary.unwind.exception_index.opcodes_at(address)
    try:
        return None if opcodes is None else row_of(opcodes)
    except DamagedDataError:
        return None


def row_of(opcodes: bytes) -> UnwindRow | None:
    """None if they refuse to unwind, or do what no row can say."""
    cursor, base, offset = Cursor(opcodes, 0, False), _SP, 0
    places: dict[int, int] = {}
    while cursor.position < len(opcodes) and (opcode := cursor.u8()) != _FINISH:
        if opcode & 0xF0 == 0x90:  # sp = register
            if places or opcode & 15 in (_SP, _PC):
                return None
            base, offset = opcode & 15, 0
        elif (mask := _popped(opcode, cursor)) is not None:
            if not mask or mask >> _SP & 1:
                return None
            for register in (number for number in range(16) if mask >> number & 1):
                places[register], offset = offset, offset + 4
        elif (distance := _skipped(opcode, cursor)) is not None:
            offset += distance
        else:
            return None
    saved = {PC if n == _PC else n: Saved(AT_OFFSET, at - offset) for n, at in places.items()}
    return UnwindRow(base, offset, saved, PC if _PC in places else _LR)


def _popped(opcode: int, cursor: Cursor) -> int | None:
    """A bit for each general register that the opcode takes off the stack, if it is such a one."""
    if opcode & 0xF0 == 0x80:
        return ((opcode & 15) << 8 | cursor.u8()) << 4
    if opcode & 0xF0 == 0xA0:  # r4 and up to seven more, and perhaps lr
        return ((2 << (opcode & 7)) - 1) << 4 | (opcode >> 3 & 1) << _LR
    return cursor.u8() & 15 if opcode == 0xB1 else None


def _skipped(opcode: int, cursor: Cursor) -> int | None:
    """By how much the opcode moves the stack pointer, over locals or floating-point registers."""
    if opcode < 0x80:
        distance = 4 * (opcode & 0x3F) + 4
        return -distance if opcode & 0x40 else distance
    if opcode == 0xB2:
        return 0x204 + 4 * cursor.uleb()
    if opcode in (0xB3, 0xC8, 0xC9):  # The first is for FSTMX, which stores one more word.
        return 8 * (cursor.u8() & 15) + (12 if opcode == 0xB3 else 8)
    if opcode & 0xF8 in (0xB8, 0xD0):
        return 8 * (opcode & 7) + (12 if opcode < 0xC0 else 8)
    return None
