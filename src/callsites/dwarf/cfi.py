"""The entries of `.eh_frame` and `.debug_frame`, and finding the one for an address."""

from array import array
from bisect import bisect_right
from typing import Final, final

from callsites.dwarf.forms import read_initial_length
from callsites.model.addresses import ADDRESS_SPACE_END
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

PE_OMITTED: Final = 0xFF
_PE_ABSOLUTE: Final = 0x00
_PE_SIGNED: Final = 0x08
_PE_PC_RELATIVE: Final = 0x10
# The search table as every linker writes it: version 1, and 32-bit numbers from the table's start.
_SEARCH_TABLE_HEADER: Final = b"\x01\x1b\x03\x3b"


def read_number(cursor: Cursor, encoding: int, address_size: int) -> int:
    """A number in one of the DW_EH_PE encodings."""
    is_signed, width = encoding & _PE_SIGNED, encoding & 7
    if width == 1:
        return cursor.sleb() if is_signed else cursor.uleb()
    if width > 4:
        raise DamagedDataError(f"pointer encoding {encoding:#x} is not known")
    size = 1 << (width - 1) if width else address_size
    return cursor.signed(size) if is_signed else cursor.unsigned(size)


def read_pointer(cursor: Cursor, encoding: int, data_address: int, address_size: int) -> int:
    """An address in such an encoding. `data_address` is where the cursor's data is mapped."""
    base = data_address + int(cursor.position) if encoding & 0x70 == _PE_PC_RELATIVE else 0
    return base + read_number(cursor, encoding, address_size)


@final
class Cie:
    """What a group of FDEs has in common."""

    def __init__(self, cursor: Cursor, address_size: int, section_address: int) -> None:
        end, offset_size = read_initial_length(cursor)
        cursor.skip(offset_size)
        version, augmentation = cursor.u8(), cursor.string()
        cursor.skip(2 if version >= 4 else 0)
        self.address_size = address_size
        self.code_factor = cursor.uleb()
        self.data_factor = cursor.sleb()
        self.return_register = cursor.u8() if version == 1 else cursor.uleb()
        self.has_augmentation_data = augmentation.startswith("z")
        self.is_signal_frame = "S" in augmentation
        self.pointer_encoding = _PE_ABSOLUTE
        self.lsda_encoding = PE_OMITTED
        self.personality: int | None = None
        """The function that the unwinder calls to handle an exception, or a pointer to it."""
        self.instructions = 0
        self.end = end
        if self.has_augmentation_data:
            length = cursor.uleb()
            following = int(cursor.position) + length
            for letter in augmentation:
                if letter == "R":
                    self.pointer_encoding = cursor.u8()
                elif letter == "L":
                    self.lsda_encoding = cursor.u8()
                elif letter == "P":
                    self.personality = read_pointer(
                        cursor, cursor.u8(), section_address, address_size
                    )
            cursor.seek(following)
        self.instructions = int(cursor.position)

    def read_address(self, cursor: Cursor, section_address: int) -> int:
        return read_pointer(cursor, self.pointer_encoding, section_address, self.address_size)


@final
class Fde:
    """The unwind description of one run of code."""

    def __init__(
        self, cie: Cie, start: int, end: int, augmentation: int, body: int, body_end: int
    ) -> None:
        self.offset = 0
        """Where it stands in its section."""
        self.cie = cie
        self.start = start
        self.end = end
        self.augmentation = augmentation
        self.body = body
        self.body_end = body_end
        self.previous: Fde | None = None
        """The FDE before it in the section, which compilers write in the order of the source."""


@final
class FrameTable:
    def __init__(
        self, data: bytes, address: int | None, address_size: int, big_endian: bool
    ) -> None:
        """`address` is where `.eh_frame` is mapped, and None for `.debug_frame`."""
        self.data = data
        self.address = address or 0
        self.big_endian = big_endian
        self._is_eh_frame = address is not None
        self._address_size = address_size
        self._cies: dict[int, Cie] = {}
        self._fdes: list[Fde] | None = None
        self._starts: list[int] = []
        self._search_table = b""
        self._search_table_address = 0
        self._index: memoryview | None = None

    def use_search_table(self, data: bytes, address: int) -> None:
        """With `.eh_frame_hdr`, one lookup need not read every entry."""
        if data.startswith(_SEARCH_TABLE_HEADER):
            self._search_table, self._search_table_address = data, address

    @property
    def has_search_table(self) -> bool:
        return len(self._search_table) > 0

    def make_index(self) -> bytes:
        """What stands in for a search table: the start and the offset of each FDE, by address."""
        rows = [(f.start, f.offset) for f in self.fdes() if 0 <= f.start < ADDRESS_SPACE_END]
        return array("Q", [number for row in rows for number in row]).tobytes()

    def use_index(self, index: bytes | bytearray | memoryview) -> None:
        self._index = memoryview(index).cast("Q")

    def fdes(self) -> list[Fde]:
        """All of them, in address order."""
        if self._fdes is None:
            self._fdes = []
            cursor = Cursor(self.data, 0, self.big_endian)
            fdes: list[Fde] = []
            while cursor.position + 4 <= len(self.data):
                fde = self._read_entry(cursor)
                if fde is not None:
                    fdes.append(fde)
            for index in range(1, len(fdes)):
                fdes[index].previous = fdes[index - 1]
            self._fdes = sorted(fdes, key=lambda fde: fde.start)
            self._starts = [fde.start for fde in self._fdes]
        return self._fdes

    def _read_entry(self, cursor: Cursor) -> Fde | None:
        offset = int(cursor.position)
        end, offset_size = read_initial_length(cursor)
        here, fde = int(cursor.position), None
        cie_mark = 0 if self._is_eh_frame else (1 << offset_size * 8) - 1
        pointer = cie_mark if here == end else cursor.unsigned(offset_size)
        if pointer != cie_mark:
            cie_offset = here - pointer if self._is_eh_frame else pointer
            cie = self._cies.get(cie_offset)
            if cie is None:
                cie = Cie(
                    Cursor(self.data, cie_offset, self.big_endian), self._address_size, self.address
                )
                self._cies[cie_offset] = cie
            start = cie.read_address(cursor, self.address)
            length = read_number(cursor, cie.pointer_encoding, cie.address_size)
            augmentation = int(cursor.position)
            cursor.skip(cursor.uleb() if cie.has_augmentation_data else 0)
            if length > 0:
                fde = Fde(cie, start, start + length, augmentation, cursor.position, end)
                fde.offset = offset
        cursor.seek(end)
        return fde

    def fde_at(self, address: int) -> Fde | None:
        if self._index is not None:
            fde = self._search_index(self._index, address)
        else:
            fde = self._search(address) if self._search_table else self.linked_fde_at(address)
        return fde if fde is not None and fde.start <= address < fde.end else None

    def lsda_of(self, fde: Fde) -> int | None:
        """The address of the table that tells where exceptions land in the function."""
        cie, cursor = fde.cie, Cursor(self.data, fde.augmentation, self.big_endian)
        if cie.lsda_encoding == PE_OMITTED or not cursor.uleb():
            return None
        start = int(cursor.position)
        if not read_number(cursor, cie.lsda_encoding, cie.address_size):
            return None
        cursor.seek(start)
        return read_pointer(cursor, cie.lsda_encoding, self.address, cie.address_size)

    def fde_after(self, address: int) -> Fde | None:
        """The one that follows, in the section, the FDE that covers `address`."""
        own, found = self.fde_at(address), None
        cursor = Cursor(self.data, len(self.data) if own is None else own.body_end, self.big_endian)
        while found is None and cursor.position + 4 <= len(self.data):
            found = self._read_entry(cursor)
        return found

    def linked_fde_at(self, address: int) -> Fde | None:
        """The FDE that covers `address`, with the one before it known. Reads every entry."""
        fdes = self.fdes()
        index = bisect_right(self._starts, address) - 1
        return fdes[index] if index >= 0 and address < fdes[index].end else None

    def _search_index(self, index: memoryview, address: int) -> Fde | None:
        row = bisect_right(index[::2], address) - 1
        if row < 0:
            return None
        return self._read_entry(Cursor(self.data, index[2 * row + 1], self.big_endian))

    def _search(self, address: int) -> Fde | None:
        table = Cursor(self._search_table, 8, self.big_endian)
        low, high = 0, table.u32()
        if high == 0:
            return None
        while high - low > 1:
            middle = (low + high) // 2
            table.seek(12 + 8 * middle)
            if self._search_table_address + table.signed(4) <= address:
                low = middle
            else:
                high = middle
        table.seek(16 + 8 * low)
        offset = self._search_table_address + table.signed(4) - self.address
        return self._read_entry(Cursor(self.data, offset, self.big_endian))
