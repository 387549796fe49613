"""A kernel's image and its modules, as binaries."""

import re
import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects.base import ObjectFile
from callsites.objects.cursor import string_at
from callsites.objects.elf import ElfFile
from callsites.objects.elf_headers import ET_REL, SHF_EXECINSTR, ElfHeaders
from callsites.objects.elf_object import ElfObject
from callsites.objects.symbols import Symbol

_PATCHED_ARCHITECTURES = ("x86_64", "arm64")
_STT_NOTYPE, _STT_FUNC, _STT_FILE = 0, 2, 4
# The symbols that the kernel leaves out of its own table, so that they end no function's size.
_UNLISTED = re.compile(
    r"$|\$|\.L|L0$|__efistub_|__(?:pi|kvm_nvhe)_(?:\$|\.L)|__[A-Za-z0-9]*Thunk_"
    r"|.*_(?:veneer|from_arm|from_thumb)$"
)
_PADDING = ("__pfx_", "__cfi_")
_MARKER = re.compile(r"text(?:_start|_end)?$|^__(?:start|stop|end)_")
# In the first two forms, an export gives its address and its name as distances from the fields.
_EXPORT_LAYOUTS = ("iii", "ii", "WW")


class CodeSymbol(NamedTuple):
    """A row of the symbol table that the kernel's traces may name."""

    address: int
    name: str
    size: int
    is_function: bool
    is_global: bool
    source_file: int


class KernelFile(ElfFile):
    """What the image and the modules have in common."""

    def __init__(self, path: str, image: Image) -> None:
        super().__init__(path, image)
        self.patcher = "callsites.kernel.patches" if self.arch in _PATCHED_ARCHITECTURES else None

    def section_range(self, name: str) -> tuple[int, int]:
        found = (s for s in self.sections if s.name == name)
        return next(((s.address, s.address + s.size) for s in found), (0, 0))

    def code_symbols(self) -> list[CodeSymbol]:
        table = self._stored.get(".symtab")
        if table is None:
            return []
        headers = self.headers
        names, data = headers.linked_data(table), self._symbol_table(table)
        code = {n for n, section in enumerate(headers.sections) if section.flags & SHF_EXECINSTR}
        symbols, source_file = [], 0
        for index, (name_at, info, section, address, size) in enumerate(self._symbol_rows(data)):
            kind, is_global = info & 0xF, info >> 4 != 0
            if kind == _STT_FILE:
                source_file = index
            elif section in code and not _UNLISTED.match(name := string_at(names, name_at)):
                # Assembly that is not called as C is has a size, but no type.
                is_function = kind == _STT_FUNC or (kind == _STT_NOTYPE and size > 0)
                address &= ~int(self.arch == "arm")
                own_file = 0 if is_global else source_file
                symbols.append(CodeSymbol(address, name, size, is_function, is_global, own_file))
        return symbols

    def _symbol_rows(self, data: bytes) -> Iterator[tuple[int, ...]]:
        is_wide = self.address_size == 8
        layout = struct.Struct(self.headers.layout("IBxHQQ" if is_wide else "IIIBxH"))
        rows = layout.iter_unpack(data[: len(data) - len(data) % layout.size])
        return rows if is_wide else ((r[0], r[3], r[4], r[1], r[2]) for r in rows)

    def function_symbols(self) -> list[Symbol]:
        """Without the padding before functions, which would seem to run into them."""
        listed = self.code_symbols()
        bounds = {each.name: each.address for each in listed if not each.is_function}
        entry_code = range(bounds.get("__entry_text_start", 0), bounds.get("__entry_text_end", 0))
        symbols = []
        for each in listed:
            # Traces name the labels of the code that enters the kernel, and nothing calls that.
            is_label = not each.is_function and each.address not in entry_code
            if each.name.startswith(_PADDING) or (is_label and not each.is_global):
                continue
            if each.is_function or not _MARKER.search(each.name):
                symbol = Symbol(each.name, each.address, each.size, each.is_global)
                symbol.is_label, symbol.source_file = is_label, each.source_file
                symbols.append(symbol)
        return symbols

    def exports(self) -> list[Symbol]:
        names_start, names_end = self.section_range("__ksymtab_strings")
        names = self.read(names_start, names_end - names_start)
        tables = [s for s in self.sections if re.fullmatch(r"__ksymtab(?!_strings)\w*", s.name)]
        rows = [
            row
            for table in tables
            for row in self._export_rows(table.address, table.size, range(names_start, names_end))
        ]
        return [
            Symbol(string_at(names, name - names_start), address, 0, True)
            for address, name in rows
            if (section := self.section_at(address)) and section.executable
        ]

    def _export_rows(self, start: int, size: int, names: range) -> list[tuple[int, int]]:
        """The address of each export, and that of its name."""
        data = self.read(start, size)
        for fields in _EXPORT_LAYOUTS:
            layout = struct.Struct(self.headers.layout(fields))
            if len(data) % layout.size:
                continue
            places = zip(range(start, start + size, layout.size), layout.iter_unpack(data))  # noqa: B905
            rows = [
                (row[0], row[1]) if fields == "WW" else (at + row[0], at + 4 + row[1])
                for at, row in places
            ]
            if all(name in names for _, name in rows):
                return rows
        raise DamagedDataError("its table of exports has a layout that we do not know")


class KernelImage(KernelFile):
    """`vmlinux`."""

    def __init__(self, path: str, image: Image) -> None:
        super().__init__(path, image)
        self.is_program = True
        # Not the lowest segment: the variables of which each processor has a copy lie at zero.
        code = [section.address for section in self.sections if section.executable]
        self.base_address = min(code, default=self.base_address)


class KernelModule(KernelFile, ElfObject):
    """A `.ko` file."""

    is_linked_on_loading = True

    def __init__(self, path: str, image: Image) -> None:
        super().__init__(path, image)
        # x86-64 modules hold whole addresses, and we have filled in all of those.
        self.position_dependent = self.arch == "x86_64"

    @cached_property
    def release(self) -> str | None:
        """That of the kernel for which it was built."""
        found = re.search(rb"(?:^|\0)vermagic=([!-~]+)", self.section_data(".modinfo"))
        return found and found[1].decode()

    def encoded_pointers(self) -> list[int] | None:
        return [] if self.position_dependent else None


def read_objects(path: str, image: Image) -> list[ObjectFile]:
    is_module = ElfHeaders(image, with_sections=False).type == ET_REL
    return [KernelModule(path, image) if is_module else KernelImage(path, image)]
