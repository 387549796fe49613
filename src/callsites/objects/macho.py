"""Mach-O executables, libraries, objects and dSYM files, thin or universal."""

import contextlib
import struct
from bisect import bisect_right
from functools import cached_property
from typing import TYPE_CHECKING

from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError, unreadable
from callsites.model.image import Image
from callsites.objects.base import DebugMapEntry, Dependencies, Import, ObjectFile, Pointer, Section
from callsites.objects.cursor import Cursor
from callsites.objects.externals import Externals
from callsites.objects.macho_headers import MachOHeaders, MachOSection, SymbolEntry
from callsites.objects.relocations import ARM64_BRANCH, RELATIVE_32, SLOT_32, relocate
from callsites.objects.symbols import Symbol
from callsites.objects.views import View

if TYPE_CHECKING:
    from callsites.objects.macho_linking import MachOLinking

_FAT_MAGIC, _FAT_MAGIC_64 = 0xCAFEBABE, 0xCAFEBABF
_CPU_TYPES = {7: "x86", 12: "arm", 0x1000007: "x86_64", 0x100000C: "arm64", 0x200000C: "arm64_32"}
_VARIANTS = {("arm64", 2): "arm64e", ("x86_64", 8): "x86_64h"}
_MH_OBJECT, _MH_EXECUTE = 1, 2
_MH_PIE = 0x200000
_S_NON_LAZY_SYMBOL_POINTERS, _S_LAZY_SYMBOL_POINTERS, _S_SYMBOL_STUBS = 6, 7, 8
_S_INIT_FUNC_OFFSETS = 0x16
_S_ATTR_INSTRUCTIONS = 0x80000400
_N_STAB, _N_PEXT, _N_TYPE, _N_EXT, _N_SECT = 0xE0, 0x10, 0x0E, 0x01, 0x0E
_N_FUN, _N_OSO = 0x24, 0x66
_BRANCH_FIELDS = {
    "x86_64": {1: RELATIVE_32, 2: RELATIVE_32, 3: SLOT_32, 4: SLOT_32},
    "arm64": {2: ARM64_BRANCH},
}
_N_WEAK_DEF = 0x80
_NAME_LENGTH = 16
_STUB_SECTIONS = {"__stub_helper", "__objc_stubs"}
_UNWIND_SECTIONS = {"__eh_frame", "__unwind_info", "__gcc_except_tab"}


def slices_of(image: Image) -> list[AddressRange]:
    # lief does not read the 64-bit form of the universal header.
    cursor = Cursor(image[:4096], 0, big_endian=True)
    magic = cursor.u32()
    if magic not in (_FAT_MAGIC, _FAT_MAGIC_64):
        return [(0, len(image))]
    word = 8 if magic == _FAT_MAGIC_64 else 4
    slices = []
    for _ in range(cursor.u32()):
        cursor.skip(8)
        start = cursor.unsigned(word)
        slices.append((start, start + cursor.unsigned(word)))
        cursor.skip(word)
    if not slices:
        raise DamagedDataError("its universal header lists no slices")
    return slices


class MachOFile(ObjectFile):
    def __init__(self, path: str, image: Image, offset: int, size: int) -> None:
        self._contents = View(image, offset, max(0, min(size, len(image) - offset)))
        self._headers = headers = MachOHeaders(self._contents)
        self.path = path
        self.image = image
        self.format = "macho"
        self.arch = _CPU_TYPES.get(headers.cpu_type, f"machine {headers.cpu_type}")
        self.variant = _VARIANTS.get((self.arch, headers.cpu_subtype))
        self.is_encrypted = headers.is_encrypted
        self.address_size = headers.address_size
        self.big_endian = False
        self.build_id = headers.uuid
        self.base_address = next((s.address for s in headers.segments if s.name == "__TEXT"), 0)
        mapped = [s for s in headers.segments if s.name not in ("__LINKEDIT", "__DWARF")]
        self.end_address = max((s.address + s.size for s in mapped), default=0)
        self.sections = [
            _mapped(s, offset) for s in headers.sections if s.size and s.segment != "__DWARF"
        ]
        # Encryption covers some or all of the segment that has the code and the unwind tables.
        self._stored = {
            s.name: (offset + s.offset, s.size)
            for s in headers.sections
            if s.offset and s.size and not (self.is_encrypted and s.segment == "__TEXT")
        }
        self.is_program = headers.file_type == _MH_EXECUTE
        self.is_relocatable = headers.file_type == _MH_OBJECT
        self.position_dependent = self.is_program and not headers.flags & _MH_PIE
        self._is_for_dyld = self.has_code and not self.is_relocatable
        self._externals = Externals((self.end_address + 31) & -16)
        if self.is_relocatable:
            self._link_branches(offset)

    def read(self, address: int, size: int) -> bytes:
        section = self.section_at(address) if self.is_encrypted else None
        return b"" if section and not section.is_written else super().read(address, size)

    @cached_property
    def _symbols(self) -> list[SymbolEntry]:
        return self._headers.symbols()

    @cached_property
    def _linking_if_sound(self) -> "MachOLinking | None":
        from callsites.objects.macho_linking import read_linking

        try:
            return read_linking(self._contents.whole())
        except OSError as error:  # No process could be started.
            raise unreadable(self.path, error) from error

    @property
    def _linking(self) -> "MachOLinking | None":
        """An object or a dSYM has nothing for dyld, and lief takes long to import."""
        if not self._is_for_dyld:
            return None
        if self._linking_if_sound is None:
            raise DamagedDataError("its Mach-O load commands are damaged")
        return self._linking_if_sound

    def _link_branches(self, offset: int) -> None:
        """An object's DWARF has its addresses already, but its branches have no targets."""
        linked, fields = bytearray(self.image[:]), _BRANCH_FIELDS.get(self.arch, {})
        for section in (s for s in self._headers.sections if s.flags & _S_ATTR_INSTRUCTIONS):
            start = min(section.relocations_at, self._contents.size)
            table = self._contents.read(start, start + 8 * section.relocation_count)
            for at, info in struct.iter_unpack("<II", table[: len(table) & -8]):
                field, number, is_external = fields.get(info >> 28), info & 0xFFFFFF, info >> 27 & 1
                if field is None or not is_external or number >= len(self._symbols):
                    continue
                name, kind, _, target = self._symbols[number]
                if kind & _N_TYPE != _N_SECT:
                    target = self._externals.address_of(Import(name.removeprefix("_")))
                elif field is SLOT_32:
                    target = self._externals.address_of(Pointer(target))
                origin = section.address + at + (4 if self.arch == "x86_64" else 0)
                relocate(linked, offset + section.offset + at, field, target - origin, False)
        self.image = bytes(linked)
        self.sections.append(self._externals.section())

    def debug_map(self) -> list[DebugMapEntry]:
        return self._debug_map

    @cached_property
    def _debug_map(self) -> list[DebugMapEntry]:
        entries: list[DebugMapEntry] = []
        name, address = "", 0
        with contextlib.suppress(DamagedDataError):  # Whoever reads the symbols reports it.
            for stab in self._symbols:
                if stab.type == _N_OSO:
                    entries.append(DebugMapEntry(stab.name, stab.value, []))
                elif stab.type == _N_FUN and stab.name:
                    name, address = stab.name.removeprefix("_"), stab.value
                elif stab.type == _N_FUN and entries:  # The second of a pair has the size.
                    entries[-1].functions.append((name, address, stab.value))
        return entries

    def has_section(self, name: str) -> bool:
        return _section_name(name) in self._stored

    def section_view(self, name: str) -> View:
        start, size = self._stored.get(_section_name(name), (0, 0))
        return View(self.image, start, max(0, min(size, len(self.image) - start)))

    def function_symbols(self) -> list[Symbol]:
        symbols = []
        for name, kind, description, value in self._symbols:
            is_assembler_label = name.startswith(("l", "L"))
            if kind & (_N_STAB | _N_TYPE) == _N_SECT and name and not is_assembler_label:
                symbol = Symbol(name.removeprefix("_"), value, 0, bool(kind & (_N_EXT | _N_PEXT)))
                symbol.is_interposable = bool(description & _N_WEAK_DEF and kind & _N_EXT)
                symbols.append(symbol)
        return symbols

    def function_extents(self) -> list[AddressRange]:
        if self._linking is None:
            return []
        thumb_bit = int(self.arch == "arm")
        starts = [self.base_address + (at & ~thumb_bit) for at in self._linking.function_offsets]
        tables = [self.base_address + offset for offset in self._linking.data_offsets]
        ends = sorted([*starts, *tables, self.end_address])
        return [(at, ends[bisect_right(ends, at)]) for at in starts if at < self.end_address]

    def dependencies(self) -> Dependencies:
        return self._linking.dependencies if self._linking else Dependencies(None, [], [])

    def exports(self) -> list[Symbol]:
        if self._linking is None:
            return [symbol for symbol in self.function_symbols() if symbol.is_global]
        exports = self._linking.exports
        return [Symbol(name, self.base_address + at, 0, is_global=True) for name, at in exports]

    @property
    def _fixups(self) -> dict[int, Pointer | Import]:
        fixups = self._linking.fixups if self._linking else {}
        if fixups is None:
            raise DamagedDataError("its bindings are damaged")
        return fixups

    def imported_names(self) -> list[str]:
        bound = [fixup.name for fixup in self._fixups.values() if isinstance(fixup, Import)]
        return bound + self._externals.names()

    def import_slots(self) -> dict[str, list[int]]:
        slots: dict[str, list[int]] = {}
        for address, fixup in self._fixups.items():
            if isinstance(fixup, Import):
                slots.setdefault(fixup.name, []).append(address)
        return slots

    def slot_value(self, address: int) -> Pointer | Import | None:
        return (
            self._externals.at(address) or self._fixups.get(address) or self.stored_pointer(address)
        )

    def encoded_pointers(self) -> list[int]:
        pointers = [fixup.address for fixup in self._fixups.values() if isinstance(fixup, Pointer)]
        if self._linking is not None and self._linking.entry_offset is not None:
            pointers.append(self.base_address + self._linking.entry_offset)
        for section in self._headers.sections:
            if section.flags & 0xFF == _S_INIT_FUNC_OFFSETS:
                table = self.read(section.address, section.size)
                pointers += [
                    self.base_address + n
                    for (n,) in struct.iter_unpack("<I", table[: len(table) & -4])
                ]
        return pointers

    def global_offset_table(self) -> None:
        return None

    def may_fold_functions(self) -> bool:
        return True


def _section_name(elf_name: str) -> str:
    return ("__" + elf_name.removeprefix("."))[:_NAME_LENGTH]


def _mapped(section: MachOSection, slice_offset: int) -> Section:
    kind = section.flags & 0xFF
    is_binding_table = kind in (_S_NON_LAZY_SYMBOL_POINTERS, _S_LAZY_SYMBOL_POINTERS)
    return Section(
        name=section.name,
        address=section.address,
        size=section.size,
        offset=slice_offset + section.offset if section.offset else None,
        executable=bool(section.flags & _S_ATTR_INSTRUCTIONS),
        constant=is_binding_table or section.segment == "__TEXT",
        is_written=section.segment != "__TEXT",
        holds_stubs=kind == _S_SYMBOL_STUBS or section.name in _STUB_SECTIONS,
        holds_unwind_data=section.name in _UNWIND_SECTIONS,
    )
