"""The addresses that entries and units cover, and the locations that hold for some of them."""

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.units import DwarfFile, Entry, Unit
from callsites.model import limits
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor


def entry_ranges(entry: Entry) -> list[AddressRange]:
    """The ranges in the binary, with those of code that the linker discarded."""
    moves, ranges = entry.unit.file.moves, _written_ranges(entry)
    if moves is None:
        return ranges
    if entry.offset == entry.unit.root_offset:
        return moves.ranges
    return [(moves.to_binary(start), moves.to_binary(start) + end - start) for start, end in ranges]


def _written_ranges(entry: Entry) -> list[AddressRange]:
    unit = entry.unit
    offset = entry.number(dw.AT_ranges)
    if offset is not None:
        if unit.encoding.version < 5:
            if unit.skeleton is not None:
                offset += unit.skeleton.root().number(dw.AT_GNU_ranges_base) or 0
            listed = _read(unit.skeleton or unit, ".debug_ranges", offset)
        else:
            if entry.form(dw.AT_ranges) == dw.FORM_rnglistx:
                offset = _indexed_list(unit, ".debug_rnglists", dw.AT_rnglists_base, offset)
            listed = _read(unit, ".debug_rnglists", offset)
        return [(start, end) for start, end, _ in listed]
    low, length = entry.address(dw.AT_low_pc), entry.number(dw.AT_high_pc)
    if low is None or length is None:
        return []
    high = entry.address(dw.AT_high_pc)
    return [(low, low + length if high is None else high)]


def contains(ranges: list[AddressRange], address: int) -> bool:
    return any(start <= address < end for start, end in ranges)


def range_at(ranges: list[AddressRange], address: int) -> AddressRange:
    """The first of the ranges that holds an address, or else an empty one at the address."""
    return next((each for each in ranges if each[0] <= address < each[1]), (address, address))


def location_at(entry: Entry, name: int, address: int) -> bytes | None:
    """The expression that an attribute gives for `address`, itself or through a location list."""
    unit, offset = entry.unit, entry.number(name)
    if offset is None or forms.is_block(entry.form(name) or 0):
        return entry.block(name)
    address = address if unit.file.moves is None else unit.file.moves.to_object(address)
    if unit.encoding.version < 5:
        listed = _read(unit, ".debug_loc", offset)
    else:
        if entry.form(name) == dw.FORM_loclistx:
            offset = _indexed_list(unit, ".debug_loclists", dw.AT_loclists_base, offset)
        listed = _read(unit, ".debug_loclists", offset)
    # GCC starts a list with an empty range if the first instruction changes the location.
    found = [e for start, end, e in listed if start <= address < end or start == address == end]
    return found[0] if found else None


def _indexed_list(unit: Unit, section: str, base_name: int, index: int) -> int:
    base = unit.table_base(base_name, 12)
    return unit.indexed(section, base, index, unit.encoding.offset_size) + (base or 0)


def _read(unit: Unit, section: str, offset: int) -> list[tuple[int, int, bytes]]:
    """A list does not say how long it is, so ever more of the section is tried."""
    has_expressions, size = section.startswith(".debug_loc"), 256
    while True:
        cursor = unit.file.window(section, offset, size)
        try:
            if unit.encoding.version < 5 and unit.skeleton is None:
                return _address_pairs(unit, cursor, has_expressions)
            return _list(unit, cursor, has_expressions)
        except DamagedDataError:
            if len(cursor.data) < size or size > limits.LIST_BYTES:
                raise
            size *= 16


def _address_pairs(
    unit: Unit, cursor: Cursor, has_expressions: bool
) -> list[tuple[int, int, bytes]]:
    size = unit.encoding.address_size
    selects_base = (1 << size * 8) - 1
    base = unit.root().address(dw.AT_low_pc) or 0
    listed: list[tuple[int, int, bytes]] = []
    while True:
        start, end = cursor.unsigned(size), cursor.unsigned(size)
        if start == 0 and end == 0:
            return listed
        if start == selects_base:
            base = end
        else:
            expression = cursor.take(cursor.u16()) if has_expressions else b""
            listed.append((base + start, base + end, expression))


def _list(unit: Unit, cursor: Cursor, has_expressions: bool) -> list[tuple[int, int, bytes]]:
    size = unit.encoding.address_size
    base = (unit.skeleton or unit).root().address(dw.AT_low_pc) or 0
    is_gnu = unit.encoding.version < 5  # The forerunner of these lists has lengths of fixed size.
    listed: list[tuple[int, int, bytes]] = []
    while True:
        kind = cursor.u8()
        if kind == dw.RLE_end_of_list:
            return listed
        if has_expressions and kind == dw.LLE_GNU_view_pair:
            cursor.uleb()
            cursor.uleb()
            continue
        if has_expressions and kind == dw.LLE_default_location:
            listed.append((0, ADDRESS_SPACE_END, cursor.take(cursor.uleb())))
            continue
        kind -= has_expressions and kind > dw.LLE_default_location
        if kind == dw.RLE_base_address:
            base = cursor.unsigned(size)
        elif kind == dw.RLE_base_addressx:
            base = unit.indexed_address(cursor.uleb())
        else:
            start, end = _bounds(unit, cursor, kind, base)
            length = 0 if not has_expressions else cursor.u16() if is_gnu else cursor.uleb()
            listed.append((start, end, cursor.take(length)))


def _bounds(unit: Unit, cursor: Cursor, kind: int, base: int) -> AddressRange:
    size = unit.encoding.address_size
    if kind == dw.RLE_offset_pair:
        return base + cursor.uleb(), base + cursor.uleb()
    if kind == dw.RLE_start_end:
        return cursor.unsigned(size), cursor.unsigned(size)
    if kind == dw.RLE_startx_endx:
        return unit.indexed_address(cursor.uleb()), unit.indexed_address(cursor.uleb())
    if kind == dw.RLE_start_length:
        start = cursor.unsigned(size)
    elif kind == dw.RLE_startx_length:
        start = unit.indexed_address(cursor.uleb())
    else:
        raise DamagedDataError(f"list entry kind {kind} is not known")
    return start, start + (cursor.u32() if unit.encoding.version < 5 else cursor.uleb())


def read_aranges(file: DwarfFile) -> dict[int, list[AddressRange]]:
    """By unit offset, the ranges of those units that `.debug_aranges` lists."""
    cursor = file.cursor(".debug_aranges", 0)
    units: dict[int, list[AddressRange]] = {}
    while cursor.position < len(cursor.data):
        start = int(cursor.position)
        end, offset_size = forms.read_initial_length(cursor)
        cursor.u16()
        ranges = units.setdefault(cursor.unsigned(offset_size), [])
        size, segment_size = cursor.u8(), cursor.u8()
        if size not in (4, 8) or segment_size:
            raise DamagedDataError("its addresses have an unknown layout")
        cursor.skip((start - int(cursor.position)) % (2 * size))
        while cursor.position + 2 * size <= end:
            address = cursor.unsigned(size)
            ranges.append((address, address + cursor.unsigned(size)))
        cursor.seek(end)
    return units
