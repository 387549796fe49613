"""The tables of one build, each read when it is first needed."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import TypeVar

from callsites.debugfiles.cache import Table
from callsites.debugfiles.finder import ModuleFiles, has_dwarf
from callsites.dwarf.cfi import Fde, FrameTable
from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.frame_rows import UnwindRow, rows_of
from callsites.dwarf.units import DwarfFile, Unit
from callsites.index.layout import Layout
from callsites.index.partition import build_layout
from callsites.index.references import References, build_references, mention_code, mention_data
from callsites.index.scattered import SplitFiles, mapped_objects
from callsites.isa.protocol import FindsMentions, InstructionSet, instruction_set
from callsites.isa.scan import Mentions, Scan
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Dependencies, Import, ObjectFile, Pointer
from callsites.objects.prefetch import Prefetcher
from callsites.objects.symbols import Symbol, by_name
from callsites.objects.views import View

T = TypeVar("T")
_RECENT_SCANS = 256
_CACHED_SECTIONS = [
    f".debug_{name}"
    for name in (
        "info",
        "abbrev",
        "aranges",
        "addr",
        "line",
        "line_str",
        "str",
        "str_offsets",
        "ranges",
        "rnglists",
    )
]


class Binary:
    def __init__(self, main: ObjectFile, files: ModuleFiles) -> None:
        self.files = files
        self.main = main
        self.code_ranges = [
            (section.address, section.address + section.size)
            for section in main.sections
            if section.executable and not section.holds_stubs
        ]
        self._debug_sections = Prefetcher(partial(self._section, files.debug or main))
        self._is_prefetched = False
        self.dwarf = self._open_dwarf()
        self._damage: dict[str, str] = {}
        self._rows: dict[int, list[UnwindRow]] = {}
        self.isa: InstructionSet | None = self._instruction_set()
        """None if the code is missing, or of a kind that we do not decode."""

    def _instruction_set(self) -> InstructionSet | None:
        main = self.main
        if self.files.code is None or main.big_endian:
            return None
        if main.arch != "arm":
            return instruction_set(main.arch)
        # Without the symbols that tell data from code, a literal could pass for a jump.
        none: list[tuple[int, str]] = []
        tables = (f.code_modes for f in (main, self.files.debug) if f)
        modes = max((self._unless_damaged("its symbols", read, none) for read in tables), key=len)
        return instruction_set(main.arch, modes) if modes else None

    @property
    def why_undecoded(self) -> str:
        arch = self.main.arch
        if arch == "arm" and not self.main.big_endian:
            return "arm code is not decoded without its mapping symbols, which were stripped"
        return f"{arch} code is not decoded"

    def _section(self, file: ObjectFile, name: str) -> View:
        cache = self.files.cache
        return file.section_view(name) if cache is None else cache.section(file, name)

    def _tables(self, name: str, build: Callable[[], Sequence[Table]]) -> Sequence[Table]:
        """What was built from damaged files is not kept, or the notices would be lost."""
        cache, files = self.files.cache, [file for file in self.files[:2] if file]
        return (
            build()
            if cache is None
            else cache.tables(files, name, lambda: (build(), not self.damage))
        )

    def _open_dwarf(self) -> DebugInfo | None:
        debug, supplement = self.files.debug, self.files.supplement
        if debug is None or not (has_dwarf(debug) or debug.debug_map()):
            return None
        shared = (
            DwarfFile(partial(self._section, supplement), supplement.big_endian)
            if supplement
            else None
        )
        file = DwarfFile(self._debug_sections.take, debug.big_endian, shared)
        file.find_split = SplitFiles(self.files, debug).find
        if not has_dwarf(debug):
            file.find_objects = partial(mapped_objects, self.files, debug, file)
            return DebugInfo(file, self.code_ranges)
        return DebugInfo(file, self.code_ranges, partial(self._tables, "units"))

    @property
    def missing_dwarf(self) -> str | None:
        """Which of the files that its DWARF is scattered over have been sought in vain."""
        missing = self.dwarf and self.dwarf.file.missing
        if not missing:
            return None
        more = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
        return f"part of its DWARF is in {missing[0]}{more}, which was not found"

    def prefetch(self) -> None:
        """Say that addresses in this module are about to be looked up."""
        debug, names = self.files.debug, (".debug_info", ".debug_line", ".debug_str")
        if debug is not None and not self._is_prefetched:
            self._is_prefetched = True
            cache, packed = self.files.cache, filter(debug.is_compressed, names)
            self._debug_sections.start([n for n in packed if not (cache and cache.has(debug, n))])

    def load_units(self) -> list[Unit]:
        """The units that can hold code, and with them all that a pass over them would wait for."""
        self.prefetch()
        self.layout  # noqa: B018
        if self.dwarf is None:
            return []
        for name in (".debug_abbrev", ".debug_str", ".debug_rnglists", ".debug_line"):
            self.dwarf.file.section(name)
        return self.dwarf.all_units()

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
        if self.dwarf is not None and self.dwarf.file.damage and self.files.debug is not None:
            found += [f"{self.files.debug.path}: {item}" for item in self.dwarf.file.damage]
        return found

    def address_of(self, name: str) -> int | None:
        files = dict.fromkeys(file for file in self.files[:2] if file)
        found = (
            self._unless_damaged("its symbols", partial(f.address_of, name), None) for f in files
        )
        return next((address for address in found if address is not None), None)

    def safepoints(self, function: int) -> list[int]:
        return self._unless_damaged("its GC info", partial(self.main.safepoints, function), [])

    def fill_cache(self) -> None:
        self.references or self.layout  # noqa: B018
        if self.dwarf is not None:
            self.dwarf.unit_map()
        for file in (self.files.debug, self.files.supplement):
            for name in _CACHED_SECTIONS:
                if file is not None and file.is_compressed(name):
                    self._unless_damaged(name, partial(self._section, file, name), None)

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
        self.prefetch()
        return Layout(self.code_ranges, self._tables("layout", self._build_layout))

    def _build_layout(self) -> Sequence[Table]:
        none: list[Fde] = []
        tables = [
            self._unless_damaged("its unwind table", t.fdes, none) for t in self._frame_tables
        ]
        extents = [(fde.start, fde.end) for fdes in tables for fde in fdes]
        listed = self._unless_damaged("its function starts", self.main.function_extents, None) or []
        return build_layout(self.code_ranges, self.symbols, listed + extents)

    @cached_property
    def dependencies(self) -> Dependencies:
        none = Dependencies(None, [], [])
        return self._unless_damaged("its list of libraries", self.main.dependencies, none)

    @cached_property
    def exports(self) -> dict[str, list[Symbol]] | None:
        """None if they are unreadable."""
        if self.files.code is None:  # A debug file has the full table, but not the dynamic one.
            return by_name([symbol for symbol in self.symbols if symbol.is_global])
        return self._unless_damaged("its exports", lambda: by_name(self.main.exports()), None)

    @cached_property
    def exported_addresses(self) -> set[int]:
        return {symbol.address for symbols in (self.exports or {}).values() for symbol in symbols}

    @cached_property
    def imported_names(self) -> set[str]:
        none: list[str] = []
        return set(self._unless_damaged("its imports", self.main.imported_names, none))

    def slot_value(self, address: int) -> Pointer | Import | None:
        return self._unless_damaged("its relocations", partial(self.main.slot_value, address), None)

    @cached_property
    def _frame_tables(self) -> list[FrameTable]:
        main, tables = self.main, []
        mapped = next((s for s in main.sections if s.name in (".eh_frame", "__eh_frame")), None)
        if main.is_relocatable and main.format == "macho":  # Its table awaits the linker.
            return []
        sources = [
            (main, ".eh_frame", mapped.address if mapped else 0),
            (self.files.debug or main, ".debug_frame", None),
        ]
        for file, name, address in sources:
            read = partial(_read_frame_table, file, name, address)
            if file.has_section(name) and (table := self._unless_damaged(name, read, None)):
                tables.append(table)
        return tables

    def fde_before(self, address: int) -> Fde | None:
        """In the section, before the FDE that covers `address`."""
        fde = self._first_fde(table.linked_fde_at(address) for table in self._frame_tables)
        return fde and fde.previous

    def fde_after(self, address: int) -> Fde | None:
        return self._first_fde(table.fde_after(address) for table in self._frame_tables)

    def _first_fde(self, found: Iterable[Fde | None]) -> Fde | None:
        first = partial(next, filter(None, found), None)
        return self._unless_damaged("its unwind table", first, None)

    def frame_rows(self, address: int) -> list[UnwindRow]:
        """The rows of the FDE that covers `address`."""
        return self._unless_damaged("its unwind table", partial(self._frame_rows, address), [])

    def _frame_rows(self, address: int) -> list[UnwindRow]:
        for table in self._frame_tables:
            if fde := table.fde_at(address):
                if fde.start not in self._rows:
                    self._rows[fde.start] = rows_of(table, fde)
                return self._rows[fde.start]
        return []

    @cached_property
    def references(self) -> References | None:
        """None if the module may hold pointers to its functions that we cannot find."""
        main, isa = self.main, self.isa
        encoded = self._unless_damaged("its relocations", main.encoded_pointers, None)
        if not isinstance(isa, FindsMentions) or encoded is None or self.exports is None:
            return None
        low = min((start for start, _ in self.code_ranges), default=0)
        high = max((end for _, end in self.code_ranges), default=0)
        if high - low >= 1 << 32 or main.address_size != 8:
            return None
        tables = self._tables(
            "references", partial(self._build_references, isa, low, high, encoded)
        )
        scan = lru_cache(_RECENT_SCANS)(self.scan)  # An interpreter's loop is asked about often.
        return References(low, tables, self.layout, scan, isa.SHORT_JUMP_REACH)

    def _build_references(
        self, isa: FindsMentions, low: int, high: int, encoded: list[int]
    ) -> Sequence[Table]:
        main = self.main
        found = Mentions(low, high, main.global_offset_table(), main.position_dependent)
        for address in (*encoded, *self.exported_addresses):
            found.add_address(address)
        for section in main.sections:
            if section.offset is None or section.holds_unwind_data or section.holds_stubs:
                continue
            data = main.read(section.address, section.size)
            if section.executable:
                mention_code(found, data, section.address, self.layout, isa.find_mentions)
            # Fixed-address arm64 code may keep pointers in literal pools, among the instructions.
            if not section.executable or (main.position_dependent and main.arch == "arm64"):
                mention_data(found, data, section.address)
        return build_references(found)

    def scan(self, start: int, end: int) -> Scan:
        """Without the code, nothing decodes."""
        code = self.read(start, end - start)
        if self.isa is not None and len(code) == end - start:
            return self.isa.scan(code, start)
        nothing = Scan()
        nothing.undecoded = start
        return nothing


def _read_frame_table(file: ObjectFile, name: str, address: int | None) -> FrameTable:
    table = FrameTable(file.section_data(name), address, file.address_size, file.big_endian)
    for section in file.sections:
        if section.name == ".eh_frame_hdr" and address is not None:
            table.use_search_table(file.read(section.address, section.size), section.address)
    return table
