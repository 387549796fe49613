"""Windows x64 unwind codes, which managed code has on every system, turned into a row."""

import re

from callsites.dwarf.frame_rows import AT_OFFSET, Saved, UnwindRow
from callsites.isa.abi import PC, Abi
from callsites.model.errors import DamagedDataError
from callsites.readytorun.gcinfo import X64_REGISTERS

_PUSH, _ALLOCATE_LARGE, _ALLOCATE_SMALL, _SET_FRAME, _SET_FRAME_LARGE = 0, 1, 2, 3, 11
_SLOTS = {4: 2, 5: 3, 8: 2, 9: 3, _SET_FRAME_LARGE: 3}
# What is left of an epilog once the frame is freed: pops, then a return or a tail call.
_EPILOG = re.compile(
    rb"((?:\x41?[\x58-\x5f])*)(?:\xc3|[\x48\x49]\xff[\x20-\x27\x60-\x67\xa0-\xa7\xe0-\xe7])"
    rb"|((?:\x41?[\x58-\x5f])+)(?:\xe9|\xff\x25)"
)


def _row(abi: Abi, base: int, size: int, pushed: dict[int, int]) -> UnwindRow:
    def dwarf(number: int) -> int:
        return abi.registers.index(X64_REGISTERS[number])

    saved = {dwarf(number): Saved(AT_OFFSET, at - size - 8) for number, at in pushed.items()}
    return UnwindRow(dwarf(base), size + 8, saved | {PC: Saved(AT_OFFSET, -8)}, PC)


def row_at(abi: Abi, unwind: bytes, offset: int) -> UnwindRow:
    """`offset` counts from the start of the method or funclet. The codes undo its prolog."""
    if len(unwind) < 4 or len(unwind) < 4 + 2 * unwind[2]:
        raise DamagedDataError("a method's unwind information is cut short")
    base, size, pushed = X64_REGISTERS.index("rsp"), 0, {}
    at = 4
    while at < 4 + 2 * unwind[2]:
        operation, operand = unwind[at + 1] & 15, unwind[at + 1] >> 4
        slots = 2 + operand if operation == _ALLOCATE_LARGE else _SLOTS.get(operation, 1)
        extra = int.from_bytes(unwind[at + 2 : at + 2 * slots], "little")
        has_run, at = unwind[at] <= offset, at + 2 * slots
        if has_run and operation == _PUSH:
            pushed[operand], size = size, size + 8
        elif has_run and operation in (_ALLOCATE_LARGE, _ALLOCATE_SMALL):
            size += (
                8 * operand + 8 if operation == _ALLOCATE_SMALL else extra * (1 if operand else 8)
            )
        elif has_run and operation in (_SET_FRAME, _SET_FRAME_LARGE):
            base, size = (
                unwind[3] & 15,
                -16 * (extra if operation == _SET_FRAME_LARGE else unwind[3] >> 4),
            )
    return _row(abi, base, size, pushed)


def epilog_row(abi: Abi, code: bytes) -> UnwindRow | None:
    match = _EPILOG.match(code)
    if match is None:
        return None
    pops = re.findall(rb"\x41?.", match[1] or match[2] or b"", re.S)
    pushed = {pop[-1] - 0x58 + 8 * (len(pop) - 1): 8 * n for n, pop in enumerate(pops)}
    return _row(abi, X64_REGISTERS.index("rsp"), 8 * len(pops), pushed)
