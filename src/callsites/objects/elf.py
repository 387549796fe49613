"""ELF executables, libraries and debug files."""

import os
import re
import struct
from functools import cached_property

from callsites.model.addresses import AddressRange
from callsites.model.image import Image
from callsites.objects import elf_headers as elf
from callsites.objects.base import Dependencies, Import, ObjectFile, Pointer, Section
from callsites.objects.compression import inflate_xz
from callsites.objects.elf_linking import DT_FLAGS_1, DT_PLTGOT, ElfLinking
from callsites.objects.symbols import Symbol, read_elf_symbols
from callsites.objects.views import View

_DF_1_PIE = 0x08000000
_LOCAL_OBJECT = b"\x01"
_PAGE_MASK = ~0xFFF
_STUB_SECTIONS = {".plt", ".plt.got", ".plt.sec", ".plt.bnd", ".iplt"}
_BINDING_SECTIONS = {".got", ".got.plt"}
_UNWIND_SECTIONS = {".eh_frame", ".eh_frame_hdr", ".gcc_except_table", ".sframe"}


class ElfFile(ObjectFile):
    def __init__(self, path: str, image: Image) -> None:
        self.headers = headers = elf.ElfHeaders(image)
        self._linking = ElfLinking(headers)
        self._stored = {
            section.name.replace(".zdebug_", ".debug_"): section
            # In an object, each type unit has a section of the same name as the main one.
            for section in sorted(headers.sections, key=lambda s: not s.flags & elf.SHF_GROUP)
            if section.is_stored and section.size
        }
        self.path = path
        self.image = image
        self.format = "elf"
        self.arch = headers.arch
        self.address_size = headers.address_size
        self.big_endian = headers.big_endian
        self.build_id = headers.build_id()
        loaded = [segment for segment in headers.segments if segment.type == elf.PT_LOAD]
        self.base_address = min((s.address for s in loaded), default=0) & _PAGE_MASK
        self.end_address = max((s.address + s.memory_size for s in loaded), default=0)
        self.sections = [mapped(s) for s in headers.sections if takes_address_space(s)]
        self.is_relocatable = headers.type == elf.ET_REL
        self.position_dependent = headers.type == elf.ET_EXEC
        flags = self._linking.dynamic_value(DT_FLAGS_1) or 0
        self.is_program = self.position_dependent or bool(flags & _DF_1_PIE)

    def has_section(self, name: str) -> bool:
        return name in self._stored

    def section_view(self, name: str) -> View:
        return self.headers.view(self._stored[name]) if name in self._stored else View(b"")

    def is_compressed(self, name: str) -> bool:
        return name in self._stored and self._stored[name].is_compressed

    def function_symbols(self) -> list[Symbol]:
        if ".symtab" not in self._stored:
            return self._linking.symbols + self._mini_debug_symbols(self.arch == "arm")
        return self._symbols_in(".symtab", self.arch == "arm")

    def _symbols_in(self, section: str, clears_thumb_bits: bool) -> list[Symbol]:
        table = self._stored.get(section)
        if table is None:
            return []
        names, data = self.headers.linked_data(table), self._symbol_table(table)
        return read_elf_symbols(data, names, self.address_size, self.big_endian, clears_thumb_bits)

    def address_of(self, name: str) -> int | None:
        """Searches the raw tables, since reading every symbol for one name is slow."""
        headers, is_wide = self.headers, self.address_size == 8
        row = struct.Struct(headers.layout("6xHQ8x" if is_wide else "4xI6xH"))
        for table in filter(None, map(self._stored.get, (".dynsym", ".symtab"))):
            names, rows = headers.linked_data(table), headers.data(table)
            for text in re.finditer(re.escape(os.fsencode(name) + b"\0"), names):
                wanted = re.escape(struct.pack(headers.layout("I"), text.start()))
                for at in (match.start() for match in re.finditer(b"(?=" + wanted + b")", rows)):
                    if at % row.size == 0 and at + row.size <= len(rows):
                        section, address = row.unpack_from(rows, at)[:: 1 if is_wide else -1]
                        if section:
                            return int(address)
        return None

    def _symbol_table(self, table: elf.SectionHeader) -> bytes:
        return self.headers.data(table)

    def _mini_debug_symbols(self, clears_thumb_bits: bool) -> list[Symbol]:
        """Fedora and Android keep the symbols that are not exported in a small, packed file."""
        if not self.has_section(".gnu_debugdata"):
            return []
        inner = ElfFile(self.path, inflate_xz(self.section_data(".gnu_debugdata")))
        return inner._symbols_in(".symtab", clears_thumb_bits)

    def entry_values(self) -> list[int]:
        symbols = self._symbols_in(".dynsym", False) + self._symbols_in(".symtab", False)
        symbols += self._mini_debug_symbols(False)
        values = [symbol.address for symbol in symbols if not symbol.is_label]
        return [*values, self.headers.entry_point] if self.is_program else values

    def code_modes(self) -> list[tuple[int, str]]:
        table = self._stored.get(".symtab")
        if table is None or self.address_size != 4:
            return []
        names, data = self.headers.linked_data(table), self._symbol_table(table)
        rows = struct.iter_unpack(self.headers.layout("II8x"), data[: len(data) & -16])
        marks = {b"$a": "a", b"$t": "t", b"$d": "d"}
        return sorted((at, marks[names[n : n + 2]]) for n, at in rows if names[n : n + 2] in marks)

    def function_extents(self) -> list[AddressRange]:
        return []

    def dependencies(self) -> Dependencies:
        return self._linking.dependencies()

    def exports(self) -> list[Symbol]:
        return self._linking.exports()

    def exports_named(self, name: str) -> list[Symbol] | None:
        return self._linking.exports_named(name)

    def imported_names(self) -> list[str]:
        return self._linking.imported_names()

    def import_slots(self) -> dict[str, list[int]]:
        return self._linking.import_slots()

    def private_variable_at(self, address: int) -> int | None:
        return self._private_variables.get(address)

    @cached_property
    def _private_variables(self) -> dict[int, int]:
        """By address, the size of the largest one that starts there."""
        table = self._stored.get(".symtab")
        rows = self.headers.data(table) if table and self.address_size == 8 else b""
        kinds = rows[4 : len(rows) - len(rows) % 24 : 24]
        read = struct.Struct(self.headers.layout("8xQQ")).unpack_from
        return dict(sorted(read(rows, 24 * at.start()) for at in re.finditer(_LOCAL_OBJECT, kinds)))

    def slot_value(self, address: int) -> Pointer | Import | None:
        relocation = self._linking.relocation_at(address)
        if relocation is not None:
            stored = self.stored_pointer(address)
            return self._linking.relocated_value(*relocation, stored.address if stored else 0)
        return self.stored_pointer(address)

    def encoded_pointers(self) -> list[int] | None:
        # Addends and dynamic symbols are plain words in mapped sections already.
        return [self.headers.entry_point]

    def packed_pointers(self) -> list[tuple[int, int]]:
        return self._linking.packed_pointers()

    def global_offset_table(self) -> int | None:
        starts = {section.name: section.address for section in self.sections}
        return self._linking.dynamic_value(DT_PLTGOT) or starts.get(".got.plt", starts.get(".got"))

    def may_fold_functions(self) -> bool:
        is_gold = self.has_section(".note.gnu.gold-version")
        return is_gold or self.may_come_from(b"LLD") or self.may_come_from(b"mold")


def takes_address_space(header: elf.SectionHeader) -> bool:
    is_thread_bss = header.flags & elf.SHF_TLS and not header.is_stored
    return bool(header.flags & elf.SHF_ALLOC and header.size and not is_thread_bss)


def mapped(header: elf.SectionHeader) -> Section:
    return Section(
        name=header.name,
        address=header.address,
        size=header.size,
        offset=header.offset if header.is_stored else None,
        executable=bool(header.flags & elf.SHF_EXECINSTR),
        constant=not header.flags & elf.SHF_WRITE or header.name in _BINDING_SECTIONS,
        is_written=bool(header.flags & elf.SHF_WRITE),
        holds_stubs=header.name in _STUB_SECTIONS,
        holds_unwind_data=header.name in _UNWIND_SECTIONS,
    )
