"""The tables of one build, each read when it is first needed."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

from callsites.debugfiles.finder import ModuleFiles, has_dwarf
from callsites.dwarf.cfi import CfaRow, Fde, FrameTable
from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.units import DwarfFile
from callsites.index.layout import Layout
from callsites.index.references import References
from callsites.isa.protocol import InstructionSet, instruction_set
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Dependencies, Export, Import, ObjectFile, Pointer
from callsites.objects.symbols import Symbol

T = TypeVar("T")


class Binary:
    def __init__(self, main: ObjectFile, files: ModuleFiles) -> None:
        self.files = files
        self.main = main
        self.isa: InstructionSet | None = instruction_set(main.arch) if files.code else None
        """None if the code is missing, or of a kind that we do not decode."""
        self.code_ranges = [
            (section.address, section.address + section.size)
            for section in main.sections
            if section.executable and not section.holds_stubs
        ]
        self.dwarf = self._open_dwarf()
        self._damage: dict[str, str] = {}

    def _open_dwarf(self) -> DebugInfo | None:
        debug, supplement = self.files.debug, self.files.supplement
        if debug is None or not has_dwarf(debug):
            return None
        shared = DwarfFile(supplement.section_data, supplement.big_endian) if supplement else None
        return DebugInfo(DwarfFile(debug.section_data, debug.big_endian, shared), self.code_ranges)

    def _unless_damaged(self, what: str, read: Callable[[], T], fallback: T) -> T:
        try:
            return read()
        except DamagedDataError as error:
            self._damage.setdefault(what, f"{self.main.path}: {what}: {error}")
            return fallback

    @property
    def damage(self) -> list[str]:
        """What has been found unreadable so far."""
        found = list(self._damage.values())
        if self.dwarf is not None and self.files.debug is not None:
            found += [f"{self.files.debug.path}: {item}" for item in self.dwarf.file.damage]
        return found

    def read(self, address: int, size: int) -> bytes:
        return self.main.read(address, size)

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The fuller of the binary's and the debug file's tables."""
        files = dict.fromkeys(file for file in (self.files.debug, self.files.code) if file)
        none: list[Symbol] = []
        tables = [self._unless_damaged("its symbols", f.function_symbols, none) for f in files]
        return max(tables, key=len)

    @cached_property
    def layout(self) -> Layout:
        extents = [(fde.start, fde.end) for table in self._frame_tables for fde in table.fdes]
        return Layout(self.code_ranges, self.symbols, self.main.function_extents() + extents)

    @cached_property
    def dependencies(self) -> Dependencies:
        none = Dependencies(None, [], [])
        return self._unless_damaged("its list of libraries", self.main.dependencies, none)

    @cached_property
    def exports(self) -> dict[str, list[Export]] | None:
        """None if they are unreadable."""
        if self.files.code is None:  # A debug file has the full table, but not the dynamic one.
            public = (symbol for symbol in self.symbols if symbol.is_global)
            return {s.name: [Export(Pointer(s.address, s.is_resolver))] for s in public}
        return self._unless_damaged("its exported symbols", self.main.exports, None)

    def slot_value(self, address: int) -> Pointer | Import | None:
        return self._unless_damaged("its relocations", partial(self.main.slot_value, address), None)

    @cached_property
    def _frame_tables(self) -> list[FrameTable]:
        main, tables = self.main, []
        mapped = next((s for s in main.sections if s.name in (".eh_frame", "__eh_frame")), None)
        sources = [
            (main, ".eh_frame", mapped.address if mapped else 0),
            (self.files.debug or main, ".debug_frame", None),
        ]
        for file, name, address in sources:
            read = partial(_read_frame_table, file, name, address)
            if file.has_section(name) and (table := self._unless_damaged(name, read, None)):
                tables.append(table)
        return tables

    def fde_at(self, address: int) -> Fde | None:
        return next(filter(None, (table.fde_at(address) for table in self._frame_tables)), None)

    def cfa_rows(self, address: int) -> list[CfaRow]:
        """The rows of the FDE that covers `address`."""
        for table in self._frame_tables:
            if fde := table.fde_at(address):
                return self._unless_damaged("its unwind table", partial(table.cfa_rows, fde), [])
        return []

    @cached_property
    def references(self) -> References | None:
        """None if the module may hold pointers to its functions that we cannot find."""
        main, isa = self.main, self.isa
        encoded = main.encoded_pointers()
        if isa is None or encoded is None or self.exports is None or main.address_size != 8:
            return None
        references = References(self.layout, self.code_ranges)
        references.add_pointers(encoded)
        references.add_pointers([e.target.address for all_ in self.exports.values() for e in all_])
        scan = partial(isa.scan, with_imm32=main.position_dependent)
        offset_table = main.global_offset_table() or 0
        for section in main.sections:
            if section.offset is None or section.holds_unwind_data or section.holds_stubs:
                continue
            data = main.read(section.address, section.size)
            if section.executable:
                references.add_code(data, section.address, scan, isa.possible_targets, offset_table)
            # Fixed-address arm64 code may keep pointers in literal pools, among the instructions.
            if not section.executable or (main.position_dependent and main.arch == "arm64"):
                references.add_data(data, section.address)
        return references


def _read_frame_table(file: ObjectFile, name: str, address: int | None) -> FrameTable:
    return FrameTable(file.section_data(name), address, file.address_size, file.big_endian)
