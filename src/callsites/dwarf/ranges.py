"""The addresses that entries and units cover."""

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.units import DwarfFile, Entry, Unit
from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError


def entry_ranges(entry: Entry) -> list[AddressRange]:
    """The ranges as written, with those of code that the linker discarded."""
    unit = entry.unit
    offset = entry.number(dw.AT_ranges)
    if offset is not None:
        if unit.encoding.version < 5:
            return _address_pairs(unit, offset)
        if entry.form(dw.AT_ranges) == dw.FORM_rnglistx:
            base = unit.root().number(dw.AT_rnglists_base)
            offset = unit.indexed(".debug_rnglists", base, offset, unit.encoding.offset_size)
            offset += base or 0
        return _range_list(unit, offset)
    low, length = entry.address(dw.AT_low_pc), entry.number(dw.AT_high_pc)
    if low is None or length is None:
        return []
    high = entry.address(dw.AT_high_pc)
    return [(low, low + length if high is None else high)]


def contains(ranges: list[AddressRange], address: int) -> bool:
    return any(start <= address < end for start, end in ranges)


def _address_pairs(unit: Unit, offset: int) -> list[AddressRange]:
    cursor = unit.file.cursor(".debug_ranges", offset)
    size = unit.encoding.address_size
    selects_base = (1 << size * 8) - 1
    base = unit.root().address(dw.AT_low_pc) or 0
    ranges: list[AddressRange] = []
    while True:
        start, end = cursor.unsigned(size), cursor.unsigned(size)
        if start == 0 and end == 0:
            return ranges
        if start == selects_base:
            base = end
        else:
            ranges.append((base + start, base + end))


def _range_list(unit: Unit, offset: int) -> list[AddressRange]:
    cursor = unit.file.cursor(".debug_rnglists", offset)
    size = unit.encoding.address_size
    base = unit.root().address(dw.AT_low_pc) or 0
    ranges: list[AddressRange] = []
    while True:
        kind = cursor.u8()
        if kind == dw.RLE_end_of_list:
            return ranges
        if kind == dw.RLE_offset_pair:
            ranges.append((base + cursor.uleb(), base + cursor.uleb()))
        elif kind == dw.RLE_base_address:
            base = cursor.unsigned(size)
        elif kind == dw.RLE_base_addressx:
            base = unit.indexed_address(cursor.uleb())
        elif kind == dw.RLE_start_end:
            ranges.append((cursor.unsigned(size), cursor.unsigned(size)))
        elif kind == dw.RLE_startx_endx:
            start = unit.indexed_address(cursor.uleb())
            ranges.append((start, unit.indexed_address(cursor.uleb())))
        elif kind == dw.RLE_start_length:
            start = cursor.unsigned(size)
            ranges.append((start, start + cursor.uleb()))
        elif kind == dw.RLE_startx_length:
            start = unit.indexed_address(cursor.uleb())
            ranges.append((start, start + cursor.uleb()))
        else:
            raise DamagedDataError(f"range list entry kind {kind} is not known")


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
