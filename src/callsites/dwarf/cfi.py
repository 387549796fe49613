"""Call frame information, in `.eh_frame` and `.debug_frame`: where each function keeps what."""

from bisect import bisect_right
from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.forms import read_initial_length
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

_PE_ABSOLUTE: Final = 0x00
_PE_SIGNED: Final = 0x08
_PE_PC_RELATIVE: Final = 0x10
_BY_EXPRESSION: Final = -1


@final
class Cie:
    """What a group of FDEs has in common."""

    def __init__(self, cursor: Cursor, address_size: int) -> None:
        end, offset_size = read_initial_length(cursor)
        cursor.skip(offset_size)
        version, augmentation = cursor.u8(), cursor.string()
        cursor.skip(2 if version >= 4 else 0)
        self.address_size = address_size
        self.code_factor = cursor.uleb()
        self.data_factor = cursor.sleb()
        self.return_register = cursor.u8() if version == 1 else cursor.uleb()
        self.has_augmentation_data = augmentation.startswith("z")
        self.pointer_encoding = _PE_ABSOLUTE
        self.instructions = 0
        self.end = end
        if self.has_augmentation_data:
            length = cursor.uleb()
            following = int(cursor.position) + length
            for letter in augmentation:
                if letter == "R":
                    self.pointer_encoding = cursor.u8()
                elif letter == "L":
                    cursor.u8()
                elif letter == "P":
                    self.read_number(cursor, cursor.u8())
            cursor.seek(following)
        self.instructions = int(cursor.position)

    def read_number(self, cursor: Cursor, encoding: int) -> int:
        is_signed, width = encoding & _PE_SIGNED, encoding & 7
        if width == 1:
            return cursor.sleb() if is_signed else cursor.uleb()
        if width > 4:
            raise DamagedDataError(f"pointer encoding {encoding:#x} is not known")
        size = 1 << (width - 1) if width else self.address_size
        return cursor.signed(size) if is_signed else cursor.unsigned(size)

    def read_address(self, cursor: Cursor, section_address: int) -> int:
        is_relative = self.pointer_encoding & 0x70 == _PE_PC_RELATIVE
        base = section_address + int(cursor.position) if is_relative else 0
        return base + self.read_number(cursor, self.pointer_encoding)


@final
class Fde:
    """The unwind description of one run of code."""

    def __init__(self, cie: Cie, start: int, end: int, body: int, body_end: int) -> None:
        self.cie = cie
        self.start = start
        self.end = end
        self.body = body
        self.body_end = body_end
        self.previous: Fde | None = None
        """The FDE before it in the section, which compilers write in the order of the source."""
        self.following: Fde | None = None


@final
class CfaRow:
    """From `address` on, the canonical frame address is `register` plus `offset`."""

    def __init__(self, address: int, register: int, offset: int) -> None:
        self.address = address
        self.register = register
        self.offset = offset


@final
class FrameTable:
    def __init__(
        self, data: bytes, address: int | None, address_size: int, big_endian: bool
    ) -> None:
        """`address` is where `.eh_frame` is mapped, and None for `.debug_frame`."""
        self._data = data
        self._address = address or 0
        self._big_endian = big_endian
        fdes = self._read_fdes(address is not None, address_size)
        for index in range(1, len(fdes)):
            fdes[index].previous, fdes[index - 1].following = fdes[index - 1], fdes[index]
        self.fdes = sorted(fdes, key=lambda fde: fde.start)
        self._starts = [fde.start for fde in self.fdes]

    def _read_fdes(self, is_eh_frame: bool, address_size: int) -> list[Fde]:
        cursor = Cursor(self._data, 0, self._big_endian)
        cies: dict[int, Cie] = {}
        fdes: list[Fde] = []
        while cursor.position + 4 <= len(self._data):
            end, offset_size = read_initial_length(cursor)
            here = int(cursor.position)
            if here == end:
                continue
            pointer = cursor.unsigned(offset_size)
            if pointer != (0 if is_eh_frame else (1 << offset_size * 8) - 1):
                cie_offset = here - pointer if is_eh_frame else pointer
                cie = cies.get(cie_offset)
                if cie is None:
                    cie = Cie(Cursor(self._data, cie_offset, self._big_endian), address_size)
                    cies[cie_offset] = cie
                start = cie.read_address(cursor, self._address)
                length = cie.read_number(cursor, cie.pointer_encoding)
                cursor.skip(cursor.uleb() if cie.has_augmentation_data else 0)
                if length > 0:
                    fdes.append(Fde(cie, start, start + length, cursor.position, end))
            cursor.seek(end)
        return fdes

    def fde_at(self, address: int) -> Fde | None:
        index = bisect_right(self._starts, address) - 1
        return self.fdes[index] if index >= 0 and address < self.fdes[index].end else None

    def cfa_rows(self, fde: Fde) -> list[CfaRow]:
        """How the frame's address is found throughout an FDE, in address order."""
        rows = [CfaRow(fde.start, _BY_EXPRESSION, 0)]
        self._run(fde.cie, fde.cie.instructions, fde.cie.end, rows)
        self._run(fde.cie, fde.body, fde.body_end, rows)
        return rows

    def _run(self, cie: Cie, start: int, end: int, rows: list[CfaRow]) -> None:
        cursor = Cursor(self._data, start, self._big_endian)
        remembered: list[tuple[int, int]] = []
        while cursor.position < end:
            opcode, row = cursor.u8(), rows[-1]
            if opcode & 0xC0 == dw.CFA_advance_loc:
                address = row.address + (opcode & 0x3F) * cie.code_factor
                rows.append(CfaRow(address, row.register, row.offset))
            elif dw.CFA_advance_loc1 <= opcode <= dw.CFA_advance_loc4:
                delta = cursor.unsigned(1 << (opcode - dw.CFA_advance_loc1))
                rows.append(CfaRow(row.address + delta * cie.code_factor, row.register, row.offset))
            elif opcode == dw.CFA_set_loc:
                address = cie.read_address(cursor, self._address)
                rows.append(CfaRow(address, row.register, row.offset))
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
                row.register = _BY_EXPRESSION
                cursor.skip(cursor.uleb())
            elif opcode == dw.CFA_remember_state:
                remembered.append((row.register, row.offset))
            elif opcode == dw.CFA_restore_state and remembered:
                row.register, row.offset = remembered.pop()
            else:
                _skip_register_rule(cursor, opcode)


def _skip_register_rule(cursor: Cursor, opcode: int) -> None:
    if opcode & 0xC0 == dw.CFA_restore or opcode in (dw.CFA_nop, dw.CFA_AARCH64_negate_ra_state):
        return
    cursor.uleb()
    if opcode in (dw.CFA_expression, dw.CFA_val_expression):
        cursor.skip(cursor.uleb())
    elif opcode in (
        dw.CFA_offset_extended,
        dw.CFA_register,
        dw.CFA_offset_extended_sf,
        dw.CFA_val_offset,
        dw.CFA_val_offset_sf,
        dw.CFA_GNU_negative_offset_extended,
    ):
        cursor.uleb()
    elif opcode & 0xC0 != dw.CFA_offset and opcode not in (
        dw.CFA_restore_extended,
        dw.CFA_undefined,
        dw.CFA_same_value,
        dw.CFA_GNU_args_size,
    ):
        raise DamagedDataError(f"call frame instruction {opcode:#x} is not known")
