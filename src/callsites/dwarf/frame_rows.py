"""Call frame instructions, run into rows: where a function keeps its caller's registers."""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.cfi import Cie, Fde, FrameTable
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

# How the caller's value of a register is found. CFA is the canonical frame address.
UNDEFINED: Final = 0
SAME: Final = 1
AT_OFFSET: Final = 2  # *(CFA + number)
IS_OFFSET: Final = 3  # CFA + number
IN_REGISTER: Final = 4  # register[number]
AT_EXPRESSION: Final = 5  # *expression(CFA)
IS_EXPRESSION: Final = 6  # expression(CFA)

BY_EXPRESSION: Final = -1
_MOST_REGISTERS: Final = 64  # Later ones hold floating-point numbers and vectors.


@final
class Saved:
    def __init__(self, kind: int, number: int = 0, expression: bytes = b"") -> None:
        self.kind = kind
        self.number = number
        self.expression = expression


@final
class UnwindRow:
    """From `address` on, the CFA is `register` plus `offset`, or else `expression`."""

    def __init__(
        self, register: int, offset: int, saved: dict[int, Saved], return_column: int
    ) -> None:
        self.address = 0
        self.register = register
        self.offset = offset
        self.expression = b""
        self.saved = saved
        """Never changed in place, so rows share it."""
        self.return_column = return_column
        self.is_signal_frame = False

    @property
    def has_no_caller(self) -> bool:
        returns_by = self.saved.get(self.return_column)
        return returns_by is not None and returns_by.kind == UNDEFINED

    def copied_to(self, address: int) -> "UnwindRow":
        row = UnwindRow(self.register, self.offset, self.saved, self.return_column)
        row.address, row.expression = address, self.expression
        row.is_signal_frame = self.is_signal_frame
        return row


def rows_of(table: FrameTable, fde: Fde) -> list[UnwindRow]:
    """In address order."""
    first = UnwindRow(BY_EXPRESSION, 0, {}, fde.cie.return_register)
    first.address, first.is_signal_frame = fde.start, fde.cie.is_signal_frame
    rows = [first]
    _run(table, fde.cie, fde.cie.instructions, fde.cie.end, rows)
    _run(table, fde.cie, fde.body, fde.body_end, rows)
    return rows


def _run(table: FrameTable, cie: Cie, start: int, end: int, rows: list[UnwindRow]) -> None:
    cursor = Cursor(table.data, start, table.big_endian)
    initial = rows[-1].saved
    remembered: list[UnwindRow] = []
    while cursor.position < end:
        opcode, row = cursor.u8(), rows[-1]
        if opcode & 0xC0 == dw.CFA_advance_loc:
            rows.append(row.copied_to(row.address + (opcode & 0x3F) * cie.code_factor))
        elif dw.CFA_advance_loc1 <= opcode <= dw.CFA_advance_loc4:
            delta = cursor.unsigned(1 << (opcode - dw.CFA_advance_loc1))
            rows.append(row.copied_to(row.address + delta * cie.code_factor))
        elif opcode == dw.CFA_set_loc:
            rows.append(row.copied_to(cie.read_address(cursor, table.address)))
        elif opcode == dw.CFA_def_cfa:
            row.register, row.offset = cursor.uleb(), cursor.uleb()
        elif opcode == dw.CFA_def_cfa_sf:
            row.register, row.offset = cursor.uleb(), cursor.sleb() * cie.data_factor
        elif opcode == dw.CFA_def_cfa_register:
            row.register = cursor.uleb()
        elif opcode == dw.CFA_def_cfa_offset:
            row.offset = cursor.uleb()
        elif opcode == dw.CFA_def_cfa_offset_sf:
            row.offset = cursor.sleb() * cie.data_factor
        elif opcode == dw.CFA_def_cfa_expression:
            row.register, row.expression = BY_EXPRESSION, cursor.take(cursor.uleb())
        elif opcode == dw.CFA_remember_state:
            remembered.append(row.copied_to(row.address))
        elif opcode == dw.CFA_restore_state and remembered:
            rows[-1] = remembered.pop().copied_to(row.address)
        elif opcode == dw.CFA_GNU_args_size:
            cursor.uleb()
        elif opcode == dw.CFA_AARCH64_set_ra_state:
            cursor.uleb()
            cursor.sleb()
        elif opcode not in (
            dw.CFA_nop,
            dw.CFA_AARCH64_negate_ra_state,  # Every return address is stripped, signed or not.
            dw.CFA_AARCH64_negate_ra_state_with_pc,
        ):
            register = opcode & 0x3F if opcode & 0xC0 else cursor.uleb()
            is_restored = opcode & 0xC0 == dw.CFA_restore or opcode == dw.CFA_restore_extended
            saved = initial.get(register) if is_restored else _read_rule(cursor, opcode, cie)
            if register < _MOST_REGISTERS:
                row.saved = {other: rule for other, rule in row.saved.items() if other != register}
                if saved is not None:
                    row.saved[register] = saved


def _read_rule(cursor: Cursor, opcode: int, cie: Cie) -> Saved:
    if opcode & 0xC0 == dw.CFA_offset or opcode == dw.CFA_offset_extended:
        return Saved(AT_OFFSET, cursor.uleb() * cie.data_factor)
    if opcode == dw.CFA_offset_extended_sf:
        return Saved(AT_OFFSET, cursor.sleb() * cie.data_factor)
    if opcode == dw.CFA_GNU_negative_offset_extended:
        return Saved(AT_OFFSET, -cursor.uleb() * cie.data_factor)
    if opcode in (dw.CFA_val_offset, dw.CFA_val_offset_sf):
        factor = cursor.uleb() if opcode == dw.CFA_val_offset else cursor.sleb()
        return Saved(IS_OFFSET, factor * cie.data_factor)
    if opcode == dw.CFA_register:
        return Saved(IN_REGISTER, cursor.uleb())
    if opcode in (dw.CFA_expression, dw.CFA_val_expression):
        kind = AT_EXPRESSION if opcode == dw.CFA_expression else IS_EXPRESSION
        return Saved(kind, 0, cursor.take(cursor.uleb()))
    if opcode in (dw.CFA_undefined, dw.CFA_same_value):
        return Saved(UNDEFINED if opcode == dw.CFA_undefined else SAME)
    raise DamagedDataError(f"call frame instruction {opcode:#x} is not known")
