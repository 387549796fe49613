"""A file's units, and the attributes of single entries in them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.abbreviations import Abbreviations
from callsites.dwarf.moves import Moves
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor, string_at
from callsites.objects.views import View

_USUAL_ABBREVIATION_BYTES: Final = 1 << 14
_LONGEST_HEADER: Final = 40


@final
class DwarfFile:
    """The DWARF sections of one file, each loaded when it is first needed."""

    def __init__(
        self,
        load_section: Callable[[str], View],
        big_endian: bool,
        supplement: DwarfFile | None = None,
    ) -> None:
        self.big_endian = big_endian
        self.supplement = supplement
        """The file into which dwz moved what several binaries share."""
        self.damage: list[str] = []
        """What was found unreadable, and was left out."""
        self.missing: list[str] = []
        """The files that hold more of its DWARF, and were not found."""
        self.find_split: Callable[[str, str, int], list[DwarfFile]] | None = None
        """Given a .dwo file's name, the folder of its compilation and its id."""
        self.find_objects: Callable[[], list[DwarfFile]] | None = None
        """For a Mach-O binary that leaves its DWARF in the object files."""
        self.moves: Moves | None = None
        """In such an object: where the linker put each function."""
        self._code_files: list[DwarfFile] | None = None
        self._load_section = load_section
        self._sections: dict[str, View] = {}
        self._whole: dict[str, bytes] = {}
        self._units: list[Unit] | None = None
        self._unit_offsets: list[int] | None = None
        self._by_offset: dict[int, Unit] = {}
        self._abbreviations: dict[tuple[int, forms.Encoding], Abbreviations] = {}

    def note_damage(self, place: str, error: DamagedDataError) -> None:
        description = f"{place}: {error}"
        if description not in self.damage:
            self.damage.append(description)

    def note_damaged_unit(self, offset: int, error: DamagedDataError) -> None:
        self.note_damage(f"the unit at {offset:#x}", error)

    def section(self, name: str) -> View:
        if name not in self._sections:
            try:
                self._sections[name] = self._load_section(name)
            except DamagedDataError as error:
                self._sections[name] = View(b"")
                self.note_damage("a section", error)
        return self._sections[name]

    def cursor(self, section: str, offset: int) -> Cursor:
        """A cursor in a section that is small enough to be copied whole."""
        if section not in self._whole:
            self._whole[section] = self.section(section).whole()
        return Cursor(self._whole[section], offset, self.big_endian)

    def window(self, section: str, offset: int, size: int) -> Cursor:
        """A cursor over part of a section. Its positions count from `offset`."""
        return Cursor(self.section(section).read(offset, offset + size), 0, self.big_endian)

    def table_end(self, section: str, offset: int) -> int:
        """The end of a table that starts with its length."""
        cursor = self.window(section, offset, 12)
        length = cursor.u32()
        end = offset + (12 + cursor.u64() if length == 0xFFFFFFFF else 4 + length)
        if end > self.section(section).size:
            raise DamagedDataError("a table is longer than its section")
        return end

    def units(self) -> list[Unit]:
        if self._units is None:
            self._units = self._read_units()
        return self._units

    def know_units(self, offsets: list[int]) -> None:
        """Where they start, which spares `unit_at` reading them all."""
        self._unit_offsets = offsets

    def code_files(self) -> list[DwarfFile]:
        """This one, and the objects that hold its DWARF."""
        if self._code_files is None:
            self._code_files = [self, *([] if self.find_objects is None else self.find_objects())]
        return self._code_files

    def code_units(self) -> list[Unit]:
        """The units that can describe code, here or in the objects. Some may be skeletons."""
        files = self.code_files()
        return [unit for file in files for unit in file.units() if not unit.holds_only_types]

    def _read_units(self) -> list[Unit]:
        units: list[Unit] = []
        offset, size = 0, self.section(".debug_info").size
        while offset < size:
            end = size
            try:
                end = self.table_end(".debug_info", offset)
                if end > offset + 4:  # Zeros between units are padding.
                    units.append(self._by_offset.setdefault(offset, Unit(self, offset, end)))
            except DamagedDataError as error:
                self.note_damaged_unit(offset, error)
            offset = end
        return units

    def _unit_from(self, start: int) -> Unit:
        unit = self._by_offset.get(start)
        if unit is None:
            unit = self._by_offset[start] = Unit(self, start, self.table_end(".debug_info", start))
        return unit

    def unit_at(self, offset: int) -> Unit:
        if self._unit_offsets is None:
            self._unit_offsets = [unit.offset for unit in self.units()]
        index = bisect_right(self._unit_offsets, offset) - 1
        unit = None if index < 0 else self._unit_from(self._unit_offsets[index])
        if unit is None or offset >= unit.end:
            raise DamagedDataError(f"offset {offset:#x} lies in no unit")
        return unit

    def abbreviations(self, offset: int, encoding: forms.Encoding) -> Abbreviations:
        key = (offset, encoding)
        if key not in self._abbreviations:
            self._abbreviations[key] = self._read_abbreviations(offset, encoding)
        return self._abbreviations[key]

    def _read_abbreviations(self, offset: int, encoding: forms.Encoding) -> Abbreviations:
        """A table does not state its size, and a backtrace should not copy the whole section."""
        start = self.section(".debug_abbrev").read(offset, offset + _USUAL_ABBREVIATION_BYTES)
        try:
            table = Abbreviations(start, encoding)
            if table.is_whole:
                return table
        except DamagedDataError:
            pass  # It may only be longer.
        return Abbreviations(self.cursor(".debug_abbrev", 0).data, encoding, offset)


@final
class Unit:
    def __init__(self, file: DwarfFile, offset: int, end: int) -> None:
        self.file = file
        self.offset = offset
        self.end = end
        self._data: bytes | None = None
        header = file.window(".debug_info", offset, _LONGEST_HEADER)
        offset_size = 8 if header.u32() == 0xFFFFFFFF else 4
        header.skip(8 if offset_size == 8 else 0)
        version = header.u16()
        unit_type = header.u8() if version >= 5 else dw.UT_compile
        if version >= 5:
            address_size, abbreviations_offset = header.u8(), header.unsigned(offset_size)
        else:
            abbreviations_offset, address_size = header.unsigned(offset_size), header.u8()
        self.holds_only_types = unit_type in (dw.UT_type, dw.UT_split_type)
        self.dwo_id: int | None = None
        self.missing_file: str | None = None
        """The .dwo file that `whole` sought in vain."""
        if self.holds_only_types:
            header.skip(8 + offset_size)
        elif unit_type in (dw.UT_skeleton, dw.UT_split_compile):
            self.dwo_id = header.u64()
        self.encoding = forms.encoding_for(version, address_size, offset_size)
        self.root_offset = offset + int(header.position)
        self._abbreviations_offset = abbreviations_offset
        self._abbreviations: Abbreviations | None = None
        self._root: Entry | None = None
        self._whole: Unit | None = None
        self.valid_expressions: set[bytes] = set()
        """A memo for whoever checks them: a unit repeats a few many times."""
        self.skeleton: Unit | None = None
        """For a split unit: its stand-in in the binary, which has its addresses and lines."""

    def data(self) -> bytes:
        """From its header on."""
        if self._data is None:
            self._data = self.file.section(".debug_info").read(self.offset, self.end)
        return self._data

    def cursor(self, offset: int) -> Cursor:
        return Cursor(self.data(), offset - self.offset, self.file.big_endian)

    def release(self) -> None:
        self.valid_expressions.clear()
        self._data = None

    def abbreviations(self) -> Abbreviations:
        if self._abbreviations is None:
            self._abbreviations = self.file.abbreviations(self._abbreviations_offset, self.encoding)
        return self._abbreviations

    def root(self) -> Entry:
        if self._root is None:
            self._root = Entry(self, self.root_offset)
        return self._root

    def whole(self) -> Unit:
        """The split unit for which this skeleton stands, if that is found. Otherwise itself."""
        if self._whole is None:
            self._whole = self
            root, find = self.root(), self.file.find_split
            name = root.string(root.either(dw.AT_dwo_name, dw.AT_GNU_dwo_name))
            if name is not None and find is not None:
                files = find(name, root.string(dw.AT_comp_dir) or "", self._id() or 0)
                found = [u for file in files for u in file.code_units() if u._id() == self._id()]
                if found:
                    self._whole, found[0].skeleton = found[0], self
                    found[0].file.damage = self.file.damage
                else:
                    self.missing_file = f"{name} (another build's was found)" if files else name
                    self.file.missing.append(self.missing_file)
        return self._whole

    def is_skeleton(self) -> bool:
        if self.encoding.version >= 5 or not self.file.section(".debug_addr").size:
            return self.dwo_id is not None  # This spares reading the root.
        return self._id() is not None

    def _id(self) -> int | None:
        return self.root().number(dw.AT_GNU_dwo_id) if self.dwo_id is None else self.dwo_id

    def table_base(self, name: int, header_size: int) -> int | None:
        """Where its share of a table starts. A split unit has the table to itself."""
        if self.skeleton is None:
            return self.root().number(name)
        is_long = self.encoding.offset_size == 8
        return 0 if self.encoding.version < 5 else header_size + (8 if is_long else 0)

    def indexed(self, section: str, base: int | None, index: int, size: int) -> int:
        """An element of one of the tables of offsets or addresses that a unit has a share in."""
        if base is None:
            raise DamagedDataError(f"the unit uses {section} but does not say where")
        return self.file.cursor(section, base + index * size).unsigned(size)

    def indexed_address(self, index: int) -> int:
        if self.skeleton is not None:
            return self.skeleton.indexed_address(index)
        root = self.root()
        base = root.number(dw.AT_addr_base if root.has(dw.AT_addr_base) else dw.AT_GNU_addr_base)
        return self.indexed(".debug_addr", base, index, self.encoding.address_size)

    def string(self, form: int, value: int) -> str | None:
        """The string that a stored value stands for. None if it is in a file that we lack."""
        if form == dw.FORM_string:
            return string_at(self.data(), value)
        if form == dw.FORM_line_strp:
            return self.file.section(".debug_line_str").string(value)
        if form in (dw.FORM_GNU_strp_alt, dw.FORM_strp_sup):
            supplement = self.file.supplement
            return supplement.section(".debug_str").string(value) if supplement else None
        if form in (dw.FORM_strx, dw.FORM_GNU_str_index) or dw.FORM_strx1 <= form <= dw.FORM_strx4:
            base = self.table_base(dw.AT_str_offsets_base, 8)
            value = self.indexed(".debug_str_offsets", base, value, self.encoding.offset_size)
        elif form != dw.FORM_strp:
            return None
        return self.file.section(".debug_str").string(value)


@final
class Entry:
    """One DIE's own attributes. Each accessor gives None if the attribute is of another class."""

    def __init__(self, unit: Unit, offset: int) -> None:
        if not unit.root_offset <= offset < unit.end:
            raise DamagedDataError(f"the entry at {offset:#x} lies outside its unit")
        self.unit = unit
        self.offset = offset
        self.values: list[int] = []
        cursor = unit.cursor(offset)
        shape = unit.abbreviations().shape(cursor.uleb())
        self.tag = shape.tag
        self.has_children = shape.has_children
        self.names = shape.names
        self.forms = shape.forms
        self._positions = shape.positions
        encoding = unit.encoding
        for index in range(len(shape.forms)):
            form = shape.forms[index]
            if form == dw.FORM_indirect:
                form = forms.actual_form(cursor, form)
                self.forms = [*self.forms[:index], form, *self.forms[index + 1 :]]
            is_implicit = form == dw.FORM_implicit_const
            self.values.append(
                shape.constants[index] if is_implicit else encoding.read(cursor, form)
            )
        self.size = int(cursor.position) + unit.offset - offset

    def children(self) -> list[Entry]:
        unit, children = self.unit, []
        position, depth = self.offset + self.size, int(self.has_children)
        while depth and position < unit.end:
            if unit.data()[position - unit.offset] == 0:
                position, depth = position + 1, depth - 1
                continue
            entry = Entry(unit, position)
            if depth == 1:
                children.append(entry)
            sibling = entry.reference(dw.AT_sibling)
            if sibling is not None and sibling[0] is unit and sibling[1] > position:
                position = sibling[1]
            else:
                position, depth = position + entry.size, depth + entry.has_children
        return children

    def referred(self, name: int) -> Entry | None:
        place = self.reference(name)
        return None if place is None else Entry(place[0], place[1])

    def _find(self, wanted: int) -> int:
        if wanted < len(self._positions):
            return self._positions[wanted] - 1
        return self.names.index(wanted) if wanted in self.names else -1

    def has(self, name: int) -> bool:
        return self._find(name) >= 0

    def either(self, name: int, older_name: int) -> int:
        """Whichever of an attribute's two spellings this entry uses."""
        return name if self.has(name) else older_name

    def form(self, name: int) -> int | None:
        index = self._find(name)
        return self.forms[index] if index >= 0 else None

    def number(self, name: int) -> int | None:
        index = self._find(name)
        return self.values[index] if index >= 0 else None

    def flag(self, name: int) -> bool:
        index = self._find(name)
        return index >= 0 and self.values[index] != 0

    def string(self, name: int) -> str | None:
        index = self._find(name)
        return self.unit.string(self.forms[index], self.values[index]) if index >= 0 else None

    def address(self, name: int) -> int | None:
        index = self._find(name)
        if index < 0 or not forms.is_address(self.forms[index]):
            return None
        value = self.values[index]
        return value if self.forms[index] == dw.FORM_addr else self.unit.indexed_address(value)

    def block(self, name: int) -> bytes | None:
        index = self._find(name)
        if index < 0 or not forms.is_block(self.forms[index]):
            return None
        data, start = self.unit.data(), self.values[index]
        if self.forms[index] == dw.FORM_exprloc and data[start] < 0x80:
            return data[start + 1 : start + 1 + data[start]]  # The constructor has checked its end.
        cursor = Cursor(data, start, self.unit.file.big_endian)
        return cursor.take(forms.block_length(cursor, self.forms[index]))

    def reference(self, name: int) -> tuple[Unit, int] | None:
        """The unit and offset of the entry referred to. None too if it is in a file we lack."""
        index = self._find(name)
        if index < 0:
            return None
        form, value, file = self.forms[index], self.values[index], self.unit.file
        if dw.FORM_ref1 <= form <= dw.FORM_ref_udata:
            return self.unit, self.unit.offset + value
        if form == dw.FORM_ref_addr:
            return file.unit_at(value), value
        if form in (dw.FORM_GNU_ref_alt, dw.FORM_ref_sup4, dw.FORM_ref_sup8) and file.supplement:
            return file.supplement.unit_at(value), value
        return None
