"""Mach-O executables, libraries and dSYM files, thin or universal, read through lief."""

import struct
from bisect import bisect_right
from functools import cached_property
from mmap import mmap

import lief

from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError
from callsites.objects.base import DebugMapEntry, Dependencies, Import, ObjectFile, Pointer, Section
from callsites.objects.cursor import Cursor
from callsites.objects.externals import Externals
from callsites.objects.relocations import ARM64_BRANCH, RELATIVE_32, SLOT_32, relocate
from callsites.objects.symbols import Symbol
from callsites.objects.views import View

_FAT_MAGIC, _FAT_MAGIC_64 = 0xCAFEBABE, 0xCAFEBABF
_CPU_TYPES = {7: "x86", 12: "arm", 0x1000007: "x86_64", 0x100000C: "arm64", 0x200000C: "arm64_32"}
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
_EXPORT_REEXPORT, _EXPORT_STUB_AND_RESOLVER = 0x08, 0x10
_NAME_LENGTH = 16
_STUB_SECTIONS = {"__stub_helper", "__objc_stubs"}
_UNWIND_SECTIONS = {"__eh_frame", "__unwind_info", "__gcc_except_tab"}

lief.logging.disable()


def slices_of(image: mmap | bytes) -> list[AddressRange]:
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


def _text(name: str | bytes) -> str:
    """lief gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode("utf-8", "replace")


def _source_name(name: str | bytes) -> str:
    return _text(name).removeprefix("_")


class MachOFile(ObjectFile):
    def __init__(self, path: str, image: mmap | bytes, offset: int, size: int) -> None:
        contents = image[offset : offset + size]
        self._owner = lief.MachO.parse(contents)  # The Binary lives only as long as this does.
        binary = self._owner.at(0) if self._owner is not None else None
        if binary is None:
            raise DamagedDataError("its Mach-O headers are damaged or cut short")
        header = Cursor(contents[:28], 4, big_endian=False)
        cpu_type, _, file_type, commands, _, flags = (header.u32() for _ in range(6))
        needed = max((s.file_offset + s.file_size for s in binary.segments), default=0)
        if needed > len(contents) or len(binary.commands) < commands:
            raise DamagedDataError("it is cut short")
        self._binary = binary
        self.path = path
        self.image = image
        self.format = "macho"
        self.arch = _CPU_TYPES.get(cpu_type, f"machine {cpu_type}")
        self.address_size = 8 if contents[0] == 0xCF else 4
        self.big_endian = False
        self.build_id = bytes(binary.uuid.uuid) if binary.uuid is not None else b""
        self.base_address = binary.imagebase
        mapped = [s for s in binary.segments if s.name not in ("__LINKEDIT", "__DWARF")]
        self.end_address = max((s.virtual_address + s.virtual_size for s in mapped), default=0)
        self.sections = [
            _mapped(s, offset) for s in binary.sections if s.size and s.segment_name != "__DWARF"
        ]
        self._stored = {
            _text(s.name): slice(offset + s.offset, offset + s.offset + s.size)
            for s in binary.sections
            if s.offset and s.size
        }
        self.is_program = file_type == _MH_EXECUTE
        self.is_relocatable = file_type == _MH_OBJECT
        self.position_dependent = self.is_program and not flags & _MH_PIE
        self._externals = Externals((self.end_address + 31) & -16)
        if self.is_relocatable:
            self._link_branches(offset)

    def _link_branches(self, offset: int) -> None:
        """An object's DWARF has its addresses already, but its branches have no targets."""
        linked, fields = bytearray(self.image), _BRANCH_FIELDS.get(self.arch, {})
        symbols = list(self._binary.symbols)
        for section in self._binary.sections:
            # lief leaves the symbols of some relocations out.
            start = offset + section.relocation_offset
            table = self.image[start : start + 8 * section.numberof_relocations]
            is_code = int(section.flags) & _S_ATTR_INSTRUCTIONS
            for at, info in struct.iter_unpack("<II", table[: len(table) & -8] if is_code else b""):
                field, number, is_external = fields.get(info >> 28), info & 0xFFFFFF, info >> 27 & 1
                if field is None or not is_external or number >= len(symbols):
                    continue
                symbol = symbols[number]
                target = symbol.value
                if symbol.raw_type & _N_TYPE != _N_SECT:
                    target = self._externals.address_of(Import(_source_name(symbol.name)))
                elif field is SLOT_32:
                    target = self._externals.address_of(Pointer(target))
                origin = section.virtual_address + at + 4 * (self.arch == "x86_64")
                relocate(linked, offset + section.offset + at, field, target - origin, False)
        self.image = bytes(linked)
        self.sections.append(self._externals.section())

    def debug_map(self) -> list[DebugMapEntry]:
        return self._debug_map

    @cached_property
    def _debug_map(self) -> list[DebugMapEntry]:
        entries: list[DebugMapEntry] = []
        name, address = "", 0
        for stab in self._binary.symbols:
            if stab.raw_type == _N_OSO:
                entries.append(DebugMapEntry(_text(stab.name), stab.value, []))
            elif stab.raw_type == _N_FUN and stab.name:
                name, address = _source_name(stab.name), stab.value
            elif stab.raw_type == _N_FUN and entries:  # The second of a pair has the size.
                entries[-1].functions.append((name, address, stab.value))
        return entries

    def has_section(self, name: str) -> bool:
        return _section_name(name) in self._stored

    def section_view(self, name: str) -> View:
        start, end, _ = self._stored.get(_section_name(name), slice(0)).indices(len(self.image))
        return View(self.image, start, max(0, end - start))

    def function_symbols(self) -> list[Symbol]:
        symbols = []
        for entry in self._binary.symbols:
            kind, name = entry.raw_type, _text(entry.name)
            is_assembler_label = name.startswith(("l", "L"))
            if kind & (_N_STAB | _N_TYPE) == _N_SECT and name and not is_assembler_label:
                is_global = bool(kind & (_N_EXT | _N_PEXT))
                symbol = Symbol(_source_name(name), entry.value, 0, is_global)
                symbol.is_weak = bool(entry.description & _N_WEAK_DEF)
                symbol.is_interposable = symbol.is_weak and bool(kind & _N_EXT)
                symbols.append(symbol)
        return symbols

    def function_extents(self) -> list[AddressRange]:
        table, data = self._binary.function_starts, self._binary.data_in_code
        starts = [self.base_address + offset for offset in table.functions] if table else []
        # On x86-64 a function's jump tables follow it in the code section.
        tables = [self.base_address + entry.offset for entry in data.entries] if data else []
        ends = sorted([*starts, *tables, self.end_address])
        return [(s, ends[bisect_right(ends, s)]) for s in starts if s < self.end_address]

    def dependencies(self) -> Dependencies:
        own_name, needed = None, []
        for library in self._binary.libraries:
            if library.command == lief.MachO.LoadCommand.TYPE.ID_DYLIB:
                own_name = _text(library.name)
            else:
                needed.append(_text(library.name))
        return Dependencies(own_name, needed, [_text(r.path) for r in self._binary.rpaths])

    def exports(self) -> list[Symbol]:
        if self.is_relocatable:
            return [symbol for symbol in self.function_symbols() if symbol.is_global]
        indirect = _EXPORT_REEXPORT | _EXPORT_STUB_AND_RESOLVER
        return [
            Symbol(_source_name(symbol.name), self.base_address + info.address, 0, is_global=True)
            for symbol in self._binary.symbols
            if (info := symbol.export_info) is not None and not info.flags & indirect
        ]

    @cached_property
    def _fixups(self) -> dict[int, Pointer | Import]:
        fixups: dict[int, Pointer | Import] = {
            rebase.address: Pointer(rebase.target)
            for rebase in self._binary.relocations
            if isinstance(rebase, lief.MachO.RelocationFixup)
        }
        for binding in self._binary.bindings:
            if binding.symbol is not None:
                # A weak symbol is bound twice, the second time to whichever module is first.
                is_rebound = isinstance(fixups.get(binding.address), Import)
                library = None if is_rebound else binding.library
                fixups[binding.address] = Import(
                    _source_name(binding.symbol.name),
                    library=None if library is None else _text(library.name),
                )
        return fixups

    def imported_names(self) -> list[str]:
        bound = [fixup.name for fixup in self._fixups.values() if isinstance(fixup, Import)]
        return bound + self._externals.names()

    def slot_value(self, address: int) -> Pointer | Import | None:
        return (
            self._externals.at(address) or self._fixups.get(address) or self.stored_pointer(address)
        )

    def encoded_pointers(self) -> list[int]:
        pointers = [fixup.address for fixup in self._fixups.values() if isinstance(fixup, Pointer)]
        if self._binary.main_command is not None:
            pointers.append(self.base_address + self._binary.main_command.entrypoint)
        for section in self._binary.sections:
            if section.type.value == _S_INIT_FUNC_OFFSETS:
                offsets = Cursor(bytes(section.content), 0, big_endian=False)
                pointers += [self.base_address + offsets.u32() for _ in range(section.size // 4)]
        return pointers

    def global_offset_table(self) -> None:
        return None

    def may_fold_functions(self) -> bool:
        return True


def _section_name(elf_name: str) -> str:
    return ("__" + elf_name.removeprefix("."))[:_NAME_LENGTH]


def _mapped(section: lief.MachO.Section, slice_offset: int) -> Section:
    kind = section.type.value
    is_binding_table = kind in (_S_NON_LAZY_SYMBOL_POINTERS, _S_LAZY_SYMBOL_POINTERS)
    return Section(
        name=_text(section.name),
        address=section.virtual_address,
        size=section.size,
        offset=slice_offset + section.offset if section.offset else None,
        executable=bool(int(section.flags) & _S_ATTR_INSTRUCTIONS),
        constant=is_binding_table or section.segment_name == "__TEXT",
        is_written=section.segment_name != "__TEXT",
        holds_stubs=kind == _S_SYMBOL_STUBS or section.name in _STUB_SECTIONS,
        holds_unwind_data=section.name in _UNWIND_SECTIONS,
    )
