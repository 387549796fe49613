"""The load commands of a Mach-O file, with its segments and sections."""

import struct
from typing import NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.objects.views import View

_LC_SEGMENT, _LC_SYMTAB, _LC_SEGMENT_64, _LC_UUID = 0x1, 0x2, 0x19, 0x1B
_LC_ENCRYPTION_INFO, _LC_ENCRYPTION_INFO_64 = 0x21, 0x2C


class MachOSegment(NamedTuple):
    name: str
    address: int
    size: int
    offset: int
    file_size: int


class MachOSection(NamedTuple):
    name: str
    segment: str
    address: int
    size: int
    offset: int
    relocations_at: int
    relocation_count: int
    flags: int


class SymbolEntry(NamedTuple):
    """A row of the symbol table."""

    name: str
    type: int
    description: int
    value: int


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode("utf-8", "replace")


class MachOHeaders:
    def __init__(self, contents: View) -> None:
        self._contents = contents
        self.segments: list[MachOSegment] = []
        self.sections: list[MachOSection] = []
        self.uuid = b""
        self.is_encrypted = False
        self._symbol_table = (0, 0, 0, 0)
        try:
            fields = struct.unpack_from("<7I", contents.read(0, 28))
            magic, self.cpu_type, subtype, self.file_type, count, _, self.flags = fields
            self.cpu_subtype = subtype & 0xFFFFFF  # The top byte lists capabilities.
            self.address_size = 8 if magic & 1 else 4
            position = 24 + self.address_size
            for _ in range(count):
                kind, size = struct.unpack("<II", contents.read(position, position + 8))
                if size < 8 or position + size > contents.size:
                    raise DamagedDataError("its Mach-O headers are damaged or cut short")
                self._read_command(kind, contents.read(position + 8, position + size))
                position += size
        except struct.error as error:
            raise DamagedDataError("its Mach-O headers are damaged or cut short") from error
        if any(segment.offset + segment.file_size > contents.size for segment in self.segments):
            raise DamagedDataError("it is cut short")

    def _read_command(self, kind: int, body: bytes) -> None:
        if kind == _LC_UUID:
            self.uuid = body[:16]
        elif kind in (_LC_ENCRYPTION_INFO, _LC_ENCRYPTION_INFO_64):
            _, size, method = struct.unpack_from("<3I", body)
            self.is_encrypted = bool(size and method)
        elif kind == _LC_SYMTAB:
            self._symbol_table = struct.unpack_from("<4I", body)
        elif kind in (_LC_SEGMENT, _LC_SEGMENT_64):
            word, spare = ("Q", 12) if kind == _LC_SEGMENT_64 else ("I", 8)
            segment, section = (
                struct.Struct(f"<16s4{word}8xI4x"),
                struct.Struct(f"<16s16s2{word}I4x3I{spare}x"),
            )
            name, *bounds, count = segment.unpack_from(body)
            self.segments.append(MachOSegment(_text(name), *bounds))
            for number in range(count):
                name, owner, *fields = section.unpack_from(
                    body, segment.size + number * section.size
                )
                self.sections.append(MachOSection(_text(name), _text(owner), *fields))

    def symbols(self) -> list[SymbolEntry]:
        start, count, names_at, names_size = self._symbol_table
        row = struct.Struct("<IBxHQ" if self.address_size == 8 else "<IBxHI")
        table = self._contents.read(start, start + count * row.size)
        names = self._contents.read(names_at, names_at + names_size)
        if len(table) < count * row.size:
            raise DamagedDataError("its symbol table is cut short")
        return [
            SymbolEntry(
                names[at : names.find(b"\0", at)].decode("utf-8", "replace"),
                kind,
                description,
                value,
            )
            for at, kind, description, value in row.iter_unpack(table)
        ]
