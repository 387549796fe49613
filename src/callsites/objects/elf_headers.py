"""The headers, sections and notes of an ELF file of any class and byte order."""

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects.compression import inflate_zlib, inflate_zstd
from callsites.objects.cursor import string_at
from callsites.objects.views import View

MAGIC = b"\x7fELF"
ET_REL, ET_EXEC, ET_CORE = 1, 2, 4
PT_LOAD, PT_NOTE = 1, 4
SHT_NULL, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL = 0, 4, 7, 8, 9
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_TLS, SHF_COMPRESSED = 1, 2, 4, 0x400, 0x800

SHF_GROUP = 0x200
_NT_GNU_BUILD_ID = 3
_ESCAPE = 0xFFFF  # PN_XNUM and SHN_XINDEX: the real value is in the first section header.
_INFLATERS: dict[int, Callable[[memoryview, int], bytes | bytearray]] = {
    1: inflate_zlib,
    2: inflate_zstd,
}
_MACHINES = {
    3: "x86",
    8: "mips",
    20: "ppc",
    21: "ppc64",
    22: "s390",
    40: "arm",
    62: "x86_64",
    183: "arm64",
    243: "riscv",
    258: "loongarch",
}


class SectionHeader(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    @property
    def is_stored(self) -> bool:
        return self.type not in (SHT_NULL, SHT_NOBITS)

    @property
    def is_compressed(self) -> bool:
        return bool(self.flags & SHF_COMPRESSED) or self.name.startswith(".zdebug_")


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class Note(NamedTuple):
    owner: bytes
    type: int
    data: bytes


class ElfHeaders:
    def __init__(self, image: Image, with_sections: bool = True) -> None:
        """Sections are not loaded, and a core does not need its own."""
        self.image = image
        elf_class, encoding = self._unpack_at("BB", 4)
        if elf_class not in (1, 2) or encoding not in (1, 2):
            raise DamagedDataError("its ELF header is not valid")
        self.address_size: int = 4 * elf_class
        self.big_endian: bool = encoding == 2
        header = self.unpack("HHIWWWIHHHHHH", 16)
        self.type: int = header[0]
        self.arch = _MACHINES.get(header[1], f"machine {header[1]}")
        if self.arch == "riscv":
            self.arch += str(8 * self.address_size)
        self.entry_point: int = header[3]
        self.sections = self._read_sections(header[5], *header[10:]) if with_sections else []
        segment_count = self.unpack("IIWWWWII", header[5])[7] if header[9] == _ESCAPE else header[9]
        self.segments = self._read_segments(header[4], header[8], segment_count)

    def layout(self, fields: str) -> str:
        """A `struct` format in this file's byte order, where W is an address-sized word."""
        order = ">" if self.big_endian else "<"
        return order + fields.replace("W", "Q" if self.address_size == 8 else "I")

    def unpack(self, fields: str, offset: int) -> tuple[Any, ...]:
        return self._unpack_at(self.layout(fields), offset)

    def _unpack_at(self, layout: str, offset: int) -> tuple[Any, ...]:
        end = offset + struct.calcsize(layout)
        self._require(end)
        return struct.unpack(layout, self.image[offset:end])

    def _require(self, size: int) -> None:
        if size > len(self.image):
            raise DamagedDataError(
                f"it is cut short: {len(self.image):,} bytes of at least {size:,}"
            )

    def _table(self, fields: str, offset: int, stride: int, count: int) -> list[tuple[Any, ...]]:
        layout = self.layout(fields)
        if count and stride != struct.calcsize(layout):
            raise DamagedDataError("its ELF header is not valid")
        self._require(offset + stride * count)
        return list(struct.iter_unpack(layout, self.image[offset : offset + stride * count]))

    def _read_sections(
        self, offset: int, stride: int, count: int, names_index: int
    ) -> list[SectionHeader]:
        if not offset:
            return []
        fields = "IIWWWWIIWW"
        first = self.unpack(fields, offset)
        rows = self._table(fields, offset, stride, count or first[5])
        names_index = first[6] if names_index == _ESCAPE else names_index
        if names_index >= len(rows):
            raise DamagedDataError("its sections have no names")
        names_offset, names_size = rows[names_index][4:6]
        self._require(names_offset + names_size)
        names = self.image[names_offset : names_offset + names_size]
        sections = [SectionHeader(string_at(names, row[0]), *row[1:9]) for row in rows]
        self._require(max((s.offset + s.size for s in sections if s.is_stored), default=0))
        return sections

    def _read_segments(self, offset: int, stride: int, count: int) -> list[Segment]:
        if self.address_size == 8:
            rows = self._table("IIQQQQQQ", offset, stride, count)
            return [Segment(r[0], r[1], r[2], r[3], r[5], r[6], r[7]) for r in rows]
        rows = self._table("IIIIIIII", offset, stride, count)
        return [Segment(r[0], r[6], r[1], r[2], r[4], r[5], r[7]) for r in rows]

    def data(self, section: SectionHeader) -> bytes:
        return self.view(section).whole()

    def view(self, section: SectionHeader) -> View:
        """A section's bytes, inflated."""
        start, end = section.offset, section.offset + section.size
        if not section.is_stored:
            return View(b"")
        if section.flags & SHF_COMPRESSED:
            fields = "I4xQQ" if self.address_size == 8 else "III"
            method, size, _ = self.unpack(fields, start)
            start += struct.calcsize(self.layout(fields))
        elif section.name.startswith(".zdebug_"):
            method, (size,) = 1, self._unpack_at(">4xQ", start)
            start += 12
        else:
            return View(self.image, start, section.size)
        if method not in _INFLATERS:
            raise DamagedDataError(f"{section.name} is compressed by unknown method {method}")
        try:
            return View(_INFLATERS[method](memoryview(self.image[start:end]), size))
        except DamagedDataError as error:
            raise DamagedDataError(f"{section.name}: {error}") from error

    def linked_data(self, section: SectionHeader) -> bytes:
        return self.linked_view(section).whole()

    def linked_view(self, section: SectionHeader) -> View:
        if section.link >= len(self.sections):
            raise DamagedDataError(f"{section.name} refers to a section that does not exist")
        return self.view(self.sections[section.link])

    def build_id(self) -> bytes:
        wanted = (b"GNU", _NT_GNU_BUILD_ID)
        return next((note.data for note in self.notes() if (note.owner, note.type) == wanted), b"")

    def notes(self) -> Iterator[Note]:
        # A debug file keeps the segments of its binary, whose offsets mean nothing in it.
        areas = [(s.offset, s.size, s.alignment) for s in self.sections if s.type == SHT_NOTE] or [
            (s.offset, s.file_size, s.alignment) for s in self.segments if s.type == PT_NOTE
        ]
        for start, size, alignment in areas:
            padding = 7 if alignment == 8 else 3
            position = 0
            while position + 12 <= min(size, len(self.image) - start):
                name_size, data_size, kind = self.unpack("III", start + position)
                name_at = start + position + 12
                position = (position + 12 + name_size + padding) & ~padding
                data = self.image[start + position : start + position + data_size]
                if len(data) < data_size:  # The file was cut short.
                    break
                yield Note(self.image[name_at : name_at + name_size].rstrip(b"\0"), kind, data)
                position = (position + data_size + padding) & ~padding
