"""What an ELF module asks of the dynamic loader, and offers to it."""

import struct
from functools import cached_property

from callsites.objects.base import Dependencies, Import, Pointer
from callsites.objects.cursor import Cursor, string_at
from callsites.objects.elf_headers import SHF_ALLOC, SHT_REL, SHT_RELA, ElfHeaders, SectionHeader
from callsites.objects.packed_relocations import unpack_relocations
from callsites.objects.symbols import (
    RelocationIndex,
    Symbol,
    elf_symbol_size,
    read_elf_symbols,
    rows_in_gnu_hash,
)
from callsites.objects.views import View

_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_GNU_HASH = 6, 11, 0x6FFFFFF6
_SHT_GNU_VERDEF, _SHT_GNU_VERNEED, _SHT_GNU_VERSYM = 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
_SHT_ANDROID_REL, _SHT_ANDROID_RELA = 0x60000001, 0x60000002
_DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 14, 15, 29
_DT_RELACOUNT = 0x6FFFFFF9
DT_PLTGOT, DT_FLAGS_1 = 3, 0x6FFFFFFB

_RELATIVE = {"x86_64": 8, "arm64": 1027, "x86": 8, "arm": 23, "riscv64": 3}
_IRELATIVE = {"x86_64": 37, "arm64": 1032, "x86": 42, "arm": 160, "riscv64": 58}
# A plain word, GLOB_DAT and JUMP_SLOT.
_SYMBOL_ADDRESS = {
    "x86_64": (1, 6, 7),
    "arm64": (257, 1025, 1026),
    "x86": (1, 6, 7),
    "arm": (2, 21, 22),
    "riscv64": (2, 5),
}

_Relocation = tuple[int, int, int | None]
"""The type, symbol index and addend, unless that is stored in the place itself."""


class ElfLinking:
    def __init__(self, headers: ElfHeaders) -> None:
        self._headers = headers
        self._by_type = {section.type: section for section in headers.sections}

    def _table(self, section_type: int) -> tuple[bytes, View]:
        """A section's bytes, and the strings that it refers to."""
        section = self._by_type.get(section_type)
        if section is None:
            return b"", View(b"")
        return self._headers.data(section), self._headers.linked_view(section)

    def _cursor(self, data: bytes, position: int) -> Cursor:
        return Cursor(data, position, self._headers.big_endian)

    @cached_property
    def _dynamic(self) -> tuple[list[tuple[int, int]], View]:
        data, names = self._table(_SHT_DYNAMIC)
        whole = len(data) - len(data) % (2 * self._headers.address_size)
        return list(struct.iter_unpack(self._headers.layout("WW"), data[:whole])), names

    def dynamic_value(self, wanted: int) -> int | None:
        return next((value for tag, value in self._dynamic[0] if tag == wanted), None)

    def dependencies(self) -> Dependencies:
        entries, names = self._dynamic

        def strings(*tags: int) -> list[str]:
            return [names.string(value) for tag, value in entries if tag in tags]

        run_paths = [path for paths in strings(_DT_RPATH, _DT_RUNPATH) for path in paths.split(":")]
        return Dependencies(next(iter(strings(_DT_SONAME)), None), strings(_DT_NEEDED), run_paths)

    @cached_property
    def _symbol_table(self) -> tuple[bytes, bytes]:
        table, names = self._table(_SHT_DYNSYM)
        return table, names.whole()

    @cached_property
    def symbols(self) -> list[Symbol]:
        return self._symbols_in(self._symbol_table[0])

    def _symbols_in(self, rows: bytes) -> list[Symbol]:
        headers, names = self._headers, self._symbol_table[1]
        is_arm = headers.arch == "arm"
        return read_elf_symbols(rows, names, headers.address_size, headers.big_endian, is_arm)

    def imported_names(self) -> list[str]:
        table, names = self._symbol_table
        layout = self._headers.layout("I2xH16x" if self._headers.address_size == 8 else "I10xH")
        rows = struct.iter_unpack(
            layout, table[: len(table) - len(table) % struct.calcsize(layout)]
        )
        return [string_at(names, name) for name, section in rows if name and not section]

    def exports(self) -> list[Symbol]:
        exports = [symbol for symbol in self.symbols if symbol.is_global]
        for symbol in exports if self._version_names else ():
            symbol.version = self._version_of(symbol.index)
        return exports

    @cached_property
    def _hash_table(self) -> bytes:
        section = self._by_type.get(_SHT_GNU_HASH)
        return b"" if section is None else self._headers.data(section)

    def exports_named(self, name: str) -> list[Symbol] | None:
        """None if there is no table by which to find them without reading all the others."""
        if not self._hash_table or not name.isascii():
            return None
        word, found = self._headers.address_size, []
        size = elf_symbol_size(word)
        for row in rows_in_gnu_hash(
            self._hash_table, name.encode(), word, self._headers.big_endian
        ):
            for symbol in self._symbols_in(self._symbol_table[0][row * size : (row + 1) * size]):
                if symbol.is_global and symbol.name == name:
                    symbol.index, symbol.version = row, self._version_of(row)
                    found.append(symbol)
        return found

    @cached_property
    def _version_numbers(self) -> tuple[int, ...]:
        data = self._table(_SHT_GNU_VERSYM)[0]
        return struct.unpack_from(self._headers.layout(f"{len(data) // 2}H"), data)

    def _version_of(self, symbol: int) -> str | None:
        """Versions 0 and 1 stand for local and for unversioned."""
        number = (
            self._version_numbers[symbol] & 0x7FFF if symbol < len(self._version_numbers) else 0
        )
        return self._version_names.get(number) if number > 1 else None

    @cached_property
    def _version_names(self) -> dict[int, str]:
        versions = {}
        data, names = self._table(_SHT_GNU_VERDEF)
        for at in self._chain(data, 0, link_offset=16):
            first_name = at + self._cursor(data, at + 12).u32()
            name = names.string(self._cursor(data, first_name).u32())
            versions[self._cursor(data, at + 4).u16()] = name
        data, names = self._table(_SHT_GNU_VERNEED)
        for library in self._chain(data, 0, link_offset=12):
            first_version = library + self._cursor(data, library + 8).u32()
            for at in self._chain(data, first_version, link_offset=12):
                cursor = self._cursor(data, at + 6)
                index = cursor.u16()
                versions[index] = names.string(cursor.u32())
        return versions

    def _chain(self, data: bytes, position: int, link_offset: int) -> list[int]:
        """The offsets of records that each give the distance to the next."""
        offsets = []
        while position < len(data):
            offsets.append(position)
            position += self._cursor(data, position + link_offset).u32() or len(data)
        return offsets

    @cached_property
    def _packed(self) -> dict[int, _Relocation]:
        """Android's packed relocations, by their places."""
        headers, found = self._headers, {}
        mask = (1 << 8 * headers.address_size) - 1
        for section in headers.sections:
            if section.type in (_SHT_ANDROID_REL, _SHT_ANDROID_RELA):
                most = len(headers.image) // headers.address_size
                for place, info, addend in unpack_relocations(headers.data(section), most):
                    has_addend = section.type == _SHT_ANDROID_RELA
                    found[place & mask] = self._split(
                        info & mask, addend & mask if has_addend else None
                    )
        return found

    def packed_pointers(self) -> list[tuple[int, int]]:
        kinds = (_RELATIVE.get(self._headers.arch), _IRELATIVE.get(self._headers.arch))
        return [
            (place, addend)
            for place, (kind, _, addend) in self._packed.items()
            if addend is not None and kind in kinds
        ]

    def _split(self, info: int, addend: int | None) -> _Relocation:
        bits = 32 if self._headers.address_size == 8 else 8
        return info & ((1 << bits) - 1), info >> bits, addend

    @cached_property
    def _relocations(self) -> list[tuple[SectionHeader, RelocationIndex]]:
        headers = self._headers
        word = headers.address_size
        sizes = {SHT_REL: 2 * word, SHT_RELA: 3 * word}
        return [
            (s, RelocationIndex(headers.data(s), sizes[s.type], word, headers.big_endian))
            for s in headers.sections
            if s.type in sizes and s.flags & SHF_ALLOC
        ]

    def import_slots(self) -> dict[str, list[int]]:
        headers, slots = self._headers, dict[str, list[int]]()
        kinds = _SYMBOL_ADDRESS.get(headers.arch, ())
        table, names = self._symbol_table
        for section in headers.sections if headers.address_size == 8 else ():
            if section.type == SHT_RELA and section.flags & SHF_ALLOC:
                # Nearly all are relative, and the linker puts those first.
                skipped = self.dynamic_value(_DT_RELACOUNT) if section.name == ".rela.dyn" else 0
                rows = headers.data(section)[24 * (skipped or 0) : section.size - section.size % 24]
                for address, info, addend in struct.iter_unpack(headers.layout("QQq"), rows):
                    if info & 0xFFFFFFFF in kinds and not addend:
                        name = string_at(names, self._cursor(table, (info >> 32) * 24).u32())
                        slots.setdefault(name, []).append(address)
        for address, (kind, symbol, addend) in self._packed.items():
            if kind in kinds and addend == 0 and headers.address_size == 8:
                name = string_at(names, self._cursor(table, symbol * 24).u32())
                slots.setdefault(name, []).append(address)
        return slots

    def relocation_at(self, address: int) -> _Relocation | None:
        for section, index in self._relocations:
            if (offset := index.offset_of(address)) is not None:
                fields = "WWW" if section.type == SHT_RELA else "WW"
                _, info, *addend = self._headers.unpack(fields, section.offset + offset)
                return self._split(info, addend[0] if addend else None)
        return self._packed.get(address)

    def relocated_value(
        self, kind: int, symbol: int, addend: int | None, stored: int
    ) -> Pointer | Import | None:
        arch = self._headers.arch
        if kind in (_RELATIVE.get(arch), _IRELATIVE.get(arch)):
            address = (stored if addend is None else addend) & ~int(arch == "arm")
            return Pointer(address, is_resolver=kind == _IRELATIVE[arch])
        if kind not in _SYMBOL_ADDRESS.get(arch, ()) or addend:
            return None
        table, names = self._symbol_table
        name = self._cursor(table, symbol * elf_symbol_size(self._headers.address_size)).u32()
        return Import(string_at(names, name), self._version_of(symbol))
