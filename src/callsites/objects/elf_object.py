"""Relocatable ELF: object files and kernel modules, laid out and linked as far as need be."""

import struct

from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects import elf_headers as elf
from callsites.objects.base import Import, Pointer
from callsites.objects.cursor import string_at
from callsites.objects.elf import ElfFile, mapped, takes_address_space
from callsites.objects.externals import Externals
from callsites.objects.relocations import FIELDS, Field, relocate, relocate_words
from callsites.objects.symbols import Symbol
from callsites.objects.views import View

FIRST_ADDRESS = 0x4000_0000  # Far from any offset, so that a number shows which of the two it is.
# Undefined data gets addresses below the sections and the stand-ins, where nothing is mapped.
_FIRST_UNPLACED = 0x1000_0000
_UNPLACED_SPACING = 0x1000
_SHT_SYMTAB_SHNDX = 18
_SHN_LORESERVE, _SHN_XINDEX = 0xFF00, 0xFFFF
_STT_FUNC = 2


def _address_or_none(target: Pointer | Import) -> int:
    """As `relocate_words` takes it."""
    return target.address if isinstance(target, Pointer) and target.address < 1 << 63 else -1


class ElfObject(ElfFile):
    def __init__(self, path: str, image: Image) -> None:
        super().__init__(path, image)
        if self.arch not in FIELDS:
            raise DamagedDataError(f"the relocations of {self.arch} objects are not known")
        headers = self.headers.sections
        self._addresses, end = [0] * len(headers), FIRST_ADDRESS
        placed = [n for n, header in enumerate(headers) if takes_address_space(header)]
        # Code first, to keep branches short. The spaces keep an end from being the next start.
        for number in sorted(placed, key=lambda n: not headers[n].flags & elf.SHF_EXECINSTR):
            self._addresses[number] = end
            end = (end + min(headers[number].size, len(image)) + 31) & -16
        self._relocations: dict[elf.SectionHeader, list[elf.SectionHeader]] = {}
        for header in headers:
            if header.type in (elf.SHT_REL, elf.SHT_RELA) and header.info < len(headers):
                self._relocations.setdefault(headers[header.info], []).append(header)
        self._table, self._targets = self._place_symbols()
        self._defined = struct.pack(
            f"<{len(self._targets)}q", *map(_address_or_none, self._targets)
        )
        self._externals = Externals(FIRST_ADDRESS - 8 * len(self._targets) * 2 & -16)
        # Only what is mapped is read from this copy. Most of a file is DWARF, which lies beyond.
        stored = [headers[n] for n in placed if headers[n].is_stored]
        linked = bytearray(image[: max((each.offset + each.size for each in stored), default=0)])
        for number in placed:
            if (header := headers[number]).is_stored and header in self._relocations:
                data = self._relocated(header, self._addresses[number])
                linked[header.offset : header.offset + header.size] = data[: header.size]
        self.image = bytes(linked)
        self.sections = [
            mapped(headers[n]._replace(address=self._addresses[n]))._replace(
                size=min(headers[n].size, len(image))
            )
            for n in placed
        ] + [self._externals.section()]
        self.base_address, self.end_address = FIRST_ADDRESS, end

    def _place_symbols(self) -> tuple[bytes, list[Pointer | Import]]:
        """The symbol table with addresses in place of offsets, and what each symbol stands for."""
        header = self._stored.get(".symtab")
        if header is None:
            return b"", []
        headers, is_wide = self.headers, self.address_size == 8
        names, table = headers.linked_data(header), headers.data(header)
        layout = struct.Struct(headers.layout("IBBHQQ" if is_wide else "IIIBBH"))
        info_at, section_at, value_at = (1, 3, 4) if is_wide else (3, 5, 1)
        long = b"".join(headers.data(s) for s in headers.sections if s.type == _SHT_SYMTAB_SHNDX)
        rows, targets = [], list[Pointer | Import]()
        for n, fields in enumerate(
            layout.iter_unpack(table[: len(table) - len(table) % layout.size])
        ):
            row, section = list(fields), fields[section_at]
            if section == _SHN_XINDEX:
                section = int.from_bytes(
                    long[4 * n : 4 * n + 4], "big" if self.big_endian else "little"
                )
            elif section >= _SHN_LORESERVE:
                section = len(self._addresses)
            row[value_at] += self._addresses[section] if section < len(self._addresses) else 0
            row[value_at] %= 1 << 8 * self.address_size
            is_thumb = self.arch == "arm" and row[info_at] & 0xF == _STT_FUNC
            address = row[value_at] & ~int(is_thumb)
            targets.append(
                Pointer(address) if section or not n else Import(string_at(names, row[0]))
            )
            rows.append(layout.pack(*row))
        return b"".join(rows), targets

    def _relocated(self, section: elf.SectionHeader, address: int) -> bytearray:
        headers, fields = self.headers, FIELDS[self.arch]
        data, type_bits = bytearray(headers.data(section)), 32 if self.address_size == 8 else 8
        for table in self._relocations.get(section, []):
            signed = "q" if self.address_size == 8 else "i"
            layout = struct.Struct(
                headers.layout(f"WW{signed}" if table.type == elf.SHT_RELA else "WW")
            )
            rows = headers.data(table)
            if table.type == elf.SHT_RELA and self.address_size == 8 and not self.big_endian:
                data, rows = relocate_words(data, address, rows, fields, self._defined)
            for offset, info, *addend in layout.iter_unpack(
                rows[: len(rows) - len(rows) % layout.size]
            ):
                field, symbol = fields.get(info & (1 << type_bits) - 1), info >> type_bits
                if field is None or symbol >= len(self._targets):
                    continue
                target = self._targets[symbol]
                if isinstance(target, Pointer) and field.kind != "slot":
                    value = target.address
                elif self._names_callee(field, data, offset, addend):
                    value = self._externals.address_of(target)
                else:
                    value = _FIRST_UNPLACED + symbol * _UNPLACED_SPACING % _FIRST_UNPLACED
                value += sum(addend)
                if field.kind in ("relative", "slot"):
                    value -= address + offset
                relocate(data, offset, field, value, bool(addend), self.big_endian)
        return data

    def _names_callee(self, field: Field, data: bytearray, at: int, addend: list[int]) -> bool:
        """Whether a field leads a branch to its symbol, or to the slot that holds the symbol.

        Any other use of an undefined symbol, such as `call [table + 8]`, must not land on the
        stand-in for a function.
        """
        if not self.arch.startswith("x86"):
            return field.kind == "relative" and bool(field.bits) and addend in ([], [0])
        if field.kind != "relative":
            return field.kind == "slot" and addend in ([], [-4])
        opcode = data[max(0, at - 2) : at]
        is_conditional = len(opcode) == 2 and opcode[0] == 0x0F and opcode[1] & 0xF0 == 0x80
        return (is_conditional or opcode.endswith((b"\xe8", b"\xe9"))) and addend in ([], [-4])

    def section_view(self, name: str) -> View:
        header = self._stored.get(name)
        if header is None or header not in self._relocations:
            return super().section_view(name)
        return View(self._relocated(header, self._addresses[self.headers.sections.index(header)]))

    def _symbol_table(self, table: elf.SectionHeader) -> bytes:
        return self._table

    def exports(self) -> list[Symbol]:
        return [symbol for symbol in self.function_symbols() if symbol.is_global]

    def imported_names(self) -> list[str]:
        return [target.name for target in self._targets if isinstance(target, Import)]

    def slot_value(self, address: int) -> Pointer | Import | None:
        return self._externals.at(address)

    def encoded_pointers(self) -> list[int] | None:
        return None

    def as_written(self, address: int) -> tuple[int, str | None]:
        section = self.section_at(address) or self.section_at(address - 1)
        return (address, None) if section is None else (address - section.address, section.name)
