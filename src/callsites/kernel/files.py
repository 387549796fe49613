"""A kernel's image and its modules, as binaries."""

import re
from functools import cached_property

from callsites.kernel.symbol_table import SymbolTable, read_exports, read_symbol_table
from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects.base import Import, ObjectFile, Pointer
from callsites.objects.cursor import Cursor
from callsites.objects.elf import ElfFile
from callsites.objects.elf_headers import ET_REL, SHF_EXECINSTR, ElfHeaders
from callsites.objects.elf_object import ElfObject
from callsites.objects.symbols import ElfSymbolRows, Symbol

_PATCHED_ARCHITECTURES = ("x86_64", "arm64")
# The sections that list code only to patch, unwind or describe it, and one that is empty.
_LISTINGS = (
    *(".orc_", ".altinstructions", ".parainstructions", ".smp_locks", ".static_call_sites"),
    *(".retpoline_sites", ".return_sites", ".call_sites", ".cfi_sites", ".ibt_endbr_seal"),
    *("__mcount_loc", "__patchable_function_entries", "__bug_table", "__jump_table", ".BTF"),
    ".init.scratch",
)


class KernelFile(ElfFile):
    """What the image and the modules have in common."""

    def __init__(self, path: str, image: Image) -> None:
        super().__init__(path, image)
        self.patcher = "callsites.kernel.patches" if self.arch in _PATCHED_ARCHITECTURES else None
        self.sections = [
            each._replace(holds_unwind_data=True) if each.name.startswith(_LISTINGS) else each
            for each in self.sections
        ]

    def section_range(self, name: str) -> range:
        found = (s for s in self.sections if s.name == name)
        return next((range(s.address, s.address + s.size) for s in found), range(0))

    @cached_property
    def symbol_table(self) -> SymbolTable:
        table, headers = self._stored.get(".symtab"), self.headers
        rows = self._symbol_table(table) if table else b""
        names = headers.linked_data(table) if table else b""
        code = {n for n, section in enumerate(headers.sections) if section.flags & SHF_EXECINSTR}
        reader = ElfSymbolRows(rows, names, self.address_size, self.big_endian)
        return read_symbol_table(reader, code, self.arch == "arm")

    def function_symbols(self) -> list[Symbol]:
        return self.symbol_table.functions()

    def exports(self) -> list[Symbol]:
        strings = self.section_range("__ksymtab_strings")
        names = self.read(strings.start, len(strings))
        code = [range(s.address, s.address + s.size) for s in self.sections if s.executable]
        exports: list[Symbol] = []
        for table in map(self.section_range, ("__ksymtab", "__ksymtab_gpl")):
            rows = Cursor(self.read(table.start, len(table)), 0, self.big_endian)
            found = read_exports(rows, table, self.address_size, names, strings.start)
            if found is None:
                raise DamagedDataError("its table of exports has a layout that we do not know")
            exports += [each for section in code for each in found if each.address in section]
        return exports


class KernelImage(KernelFile):
    """`vmlinux`."""

    def __init__(self, path: str, image: Image) -> None:
        super().__init__(path, image)
        self.is_program = True
        # Not the lowest segment: the variables of which each processor has a copy lie at zero.
        code = [section.address for section in self.sections if section.executable]
        self.base_address = min(code, default=self.base_address)

    def import_slots(self) -> dict[str, list[int]]:
        return {}

    def slot_value(self, address: int) -> Pointer | Import | None:
        """A kernel applies only those of its relocations that name no symbol."""
        relocation = self._linking.relocation_at(address)
        is_ignored = relocation is not None and relocation[1] != 0
        return self.stored_pointer(address) if is_ignored else super().slot_value(address)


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
