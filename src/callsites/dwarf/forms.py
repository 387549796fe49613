"""How attribute values are stored."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from callsites.dwarf import constants as dw
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

# A form's storage is its size in bytes, or one of these.
LEB: Final = -1
STRING: Final = -2
BLOCK: Final = -3
BLOCK1: Final = -4
OTHER: Final = -5

_STORAGE: Final[dict[int, tuple[int, ...]]] = {
    0: (dw.FORM_flag_present, dw.FORM_implicit_const),
    1: (dw.FORM_data1, dw.FORM_flag, dw.FORM_ref1, dw.FORM_strx1, dw.FORM_addrx1),
    2: (dw.FORM_data2, dw.FORM_ref2, dw.FORM_strx2, dw.FORM_addrx2),
    3: (dw.FORM_strx3, dw.FORM_addrx3),
    4: (dw.FORM_data4, dw.FORM_ref4, dw.FORM_ref_sup4, dw.FORM_strx4, dw.FORM_addrx4),
    8: (dw.FORM_data8, dw.FORM_ref8, dw.FORM_ref_sig8, dw.FORM_ref_sup8),
    16: (dw.FORM_data16,),
    LEB: (
        *(dw.FORM_sdata, dw.FORM_udata, dw.FORM_ref_udata),
        *(dw.FORM_strx, dw.FORM_addrx, dw.FORM_loclistx, dw.FORM_rnglistx),
    ),
    STRING: (dw.FORM_string,),
    BLOCK: (dw.FORM_block, dw.FORM_exprloc),
    BLOCK1: (dw.FORM_block1,),
}
_OFFSET_FORMS: Final = (
    dw.FORM_strp,
    dw.FORM_sec_offset,
    dw.FORM_strp_sup,
    dw.FORM_line_strp,
    dw.FORM_ref_addr,
)


@final
class Encoding:
    """The sizes that a unit's header fixes."""

    def __init__(self, version: int, address_size: int, offset_size: int) -> None:
        if not 2 <= version <= 5:
            raise DamagedDataError(f"DWARF version {version} is not known")
        if address_size not in (2, 4, 8):
            raise DamagedDataError(f"addresses cannot be {address_size} bytes long")
        self.version = version
        self.address_size = address_size
        self.offset_size = offset_size
        storage = [OTHER] * (dw.FORM_addrx4 + 1)
        for size, forms in _STORAGE.items():
            for form in forms:
                storage[form] = size
        for form in _OFFSET_FORMS:
            storage[form] = offset_size
        storage[dw.FORM_addr] = address_size
        if version == 2:
            storage[dw.FORM_ref_addr] = address_size
        self._storage = vec[i64](storage)

    def storage(self, form: int) -> i64:
        if form <= dw.FORM_addrx4:
            return self._storage[form]
        if form in (dw.FORM_GNU_ref_alt, dw.FORM_GNU_strp_alt):
            return self.offset_size
        return LEB if form in (dw.FORM_GNU_addr_index, dw.FORM_GNU_str_index) else OTHER

    def read(self, cursor: Cursor, form: int) -> int:
        """A value as it is stored. For a string or a block, where it starts."""
        storage = self.storage(form)
        if storage > 0:
            return cursor.unsigned(storage)
        if storage == 0:
            return 1
        if storage == LEB:
            return cursor.sleb() if form == dw.FORM_sdata else cursor.uleb()
        start = int(cursor.position)
        if storage == STRING:
            cursor.skip_string()
        else:
            cursor.skip(block_length(cursor, form))
        return start


_encodings: Final[dict[tuple[int, int, int], Encoding]] = {}


def encoding_for(version: int, address_size: int, offset_size: int) -> Encoding:
    key = (version, address_size, offset_size)
    if key not in _encodings:
        _encodings[key] = Encoding(version, address_size, offset_size)
    return _encodings[key]


def actual_form(cursor: Cursor, form: int) -> int:
    while form == dw.FORM_indirect:
        form = cursor.uleb()
    return form


def is_block(form: int) -> bool:
    return form in (dw.FORM_exprloc, dw.FORM_block, dw.FORM_block1, dw.FORM_block2, dw.FORM_block4)


def is_address(form: int) -> bool:
    is_sized_index = dw.FORM_addrx1 <= form <= dw.FORM_addrx4
    return is_sized_index or form in (dw.FORM_addr, dw.FORM_addrx, dw.FORM_GNU_addr_index)


def is_reference(form: int) -> bool:
    is_elsewhere = form in (dw.FORM_GNU_ref_alt, dw.FORM_ref_sup4, dw.FORM_ref_sup8)
    return is_elsewhere or dw.FORM_ref_addr <= form <= dw.FORM_ref_udata


def block_length(cursor: Cursor, form: int) -> int:
    if form in (dw.FORM_exprloc, dw.FORM_block):
        return cursor.uleb()
    if form == dw.FORM_block1:
        return cursor.u8()
    if form == dw.FORM_block2:
        return cursor.u16()
    if form == dw.FORM_block4:
        return cursor.u32()
    raise DamagedDataError(f"attribute form {form:#x} is not known")


def read_initial_length(cursor: Cursor) -> tuple[int, int]:
    """Where the table that starts at the cursor ends, and the size of the offsets in it."""
    length, offset_size = cursor.u32(), 4
    if length == 0xFFFFFFFF:
        length, offset_size = cursor.u64(), 8
    end = int(cursor.position) + length
    if end > len(cursor.data):
        raise DamagedDataError("a table is longer than its section")
    return end, offset_size
