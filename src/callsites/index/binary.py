"""The tables of one build, each read when it is first needed."""

import contextlib
import marshal
from collections.abc import Callable, Sequence, Sized
from functools import cached_property, partial
from importlib import import_module
from typing import TypeVar

from callsites.debugfiles.cache import Table
from callsites.debugfiles.finder import has_dwarf
from callsites.debugfiles.module_files import ModuleFiles
from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.units import DwarfFile, Unit
from callsites.index.layout import Layout
from callsites.index.partition import build_layout
from callsites.index.patches import Patches
from callsites.index.references import References
from callsites.index.scattered import SplitFiles, mapped_objects
from callsites.index.sweep import find_references
from callsites.index.unwind_tables import UnwindTables
from callsites.isa.protocol import InstructionSet, instruction_set
from callsites.isa.scan import Scan
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Dependencies, Import, ObjectFile, Pointer
from callsites.objects.prefetch import Afterwards, Prefetcher, finish_prefetching
from callsites.objects.symbols import Symbol, by_name
from callsites.objects.views import View

T = TypeVar("T")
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
        self._debug_sections = Prefetcher(lambda name: self._load(files.debug or main, name))
        self._is_prefetched = self._is_surveyed = False
        self._damage: dict[str, str] = {}
        self._dwarf_damage: list[str] = []
        self._missing: list[str] = []
        self._first_missing: str | None = None
        self.fault_records: list[Sized] = [self._damage, self._dwarf_damage, self._missing]
        """All are empty until a fault is found, which is quicker to see than `count_faults`."""

    @cached_property
    def isa(self) -> InstructionSet | None:
        """The decoder of its code. None if that is missing, or of a kind that we cannot read."""
        main = self.main
        if self.files.code is None or main.big_endian or main.is_encrypted:
            return None
        if main.arch != "arm":
            return instruction_set(main.arch)
        if main.format == "macho":  # It marks Thumb code and data in ways that we do not read.
            return None
        from callsites.index.stripped_arm import inferred_modes

        return instruction_set(main.arch, self._mapping_symbols or inferred_modes(self))

    @cached_property
    def _mapping_symbols(self) -> list[tuple[int, str]]:
        none: list[tuple[int, str]] = []
        tables = (f.code_modes for f in (self.main, self.files.debug) if f)
        return max((self.unless_damaged("its symbols", read, none) for read in tables), key=len)

    @cached_property
    def patches(self) -> Patches | None:
        """What may run in place of the file's bytes, if the binary rewrites its own code."""
        patcher = self.main.patcher
        return None if patcher is None else import_module(patcher).patches_of(self)

    @property
    def why_undecoded(self) -> str:
        arch = self.main.arch
        if self.main.is_encrypted:
            return "its code is encrypted, unlike that of the copy in the .xcarchive"
        return f"{arch} code is not decoded"

    def _load(self, file: ObjectFile, name: str) -> tuple[View, Afterwards]:
        cache = self.files.cache
        return cache.section(file, name) if cache else (file.section_view(name), lambda: None)

    def _section(self, file: ObjectFile, name: str) -> View:
        view, save = self._load(file, name)
        save()
        return view

    @property
    def _code_and_debug(self) -> list[ObjectFile]:
        return list(dict.fromkeys(filter(None, (self.files.code, self.files.debug))))

    def tables(self, name: str, build: Callable[[], Sequence[Table]]) -> Sequence[Table]:
        """What was built from damaged files is not kept, or the notices would be lost."""
        cache, files = self.files.cache, self._code_and_debug
        return (
            build()
            if cache is None
            else cache.tables(files, name, lambda: (build(), not self.damage))
        )

    @cached_property
    def dwarf(self) -> DebugInfo | None:
        debug, supplement = self.files.debug, self.files.supplement
        if debug is None or not (has_dwarf(debug) or debug.debug_map()):
            return None
        shared = (
            DwarfFile(partial(self._section, supplement), supplement.big_endian)
            if supplement
            else None
        )
        file = DwarfFile(self._debug_sections.take, debug.big_endian, shared)
        file.damage, file.missing = self._dwarf_damage, self._missing
        file.find_split = SplitFiles(self.files, debug).find
        if not has_dwarf(debug):
            file.find_objects = partial(mapped_objects, self.files, debug, file)
            return DebugInfo(file, self.code_ranges)
        return DebugInfo(file, self.code_ranges, partial(self.tables, "units"))

    @property
    def missing_dwarf(self) -> str | None:
        """Which of the files that its DWARF is scattered over have been sought in vain."""
        missing = self._missing if self._first_missing is None else [self._first_missing]
        if not missing:
            return None
        more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        return f"part of its DWARF is in {min(missing)}{more}, which was not found"

    def survey(self) -> None:
        """Reads what any frame in this module needs, so that every report is told of its faults."""
        if self._is_surveyed:
            return
        self.layout  # noqa: B018
        skeleton = self.dwarf and self.dwarf.unit_map().first_skeleton()
        if self.dwarf is not None and skeleton is not None:
            # If this .dwo file is missing then mostly all are, and one notice stands for them.
            self._first_missing = self.dwarf.whole(skeleton).missing_file
        self._is_surveyed = True

    def count_faults(self) -> int:
        """A number that grows whenever `damage` or `missing_dwarf` changes."""
        missing = len(self._missing) if self._first_missing is None else 1
        return len(self._damage) + len(self._dwarf_damage) + missing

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

    def unless_damaged(self, what: str, read: Callable[[], T], fallback: T) -> T:
        try:
            return read()
        except DamagedDataError as error:
            self._damage.setdefault(what, f"{self.main.path}: {what}: {error}")
            return fallback

    @property
    def damage(self) -> list[str]:
        """What has been found unreadable so far."""
        if not self._damage and not self._dwarf_damage:
            return []
        debug = self.files.debug or self.main
        in_dwarf = [f"{debug.path}: {item}" for item in self._dwarf_damage]
        return sorted([*self._damage.values(), *in_dwarf])

    def address_of(self, name: str) -> int | None:
        files = self._code_and_debug
        found = (
            self.unless_damaged("its symbols", partial(f.address_of, name), None) for f in files
        )
        return next((address for address in found if address is not None), None)

    def safepoints(self, function: int) -> list[int]:
        return self.unless_damaged("its safepoints", partial(self.main.safepoints, function), [])

    def fill_cache(self) -> None:
        self.references or self.layout  # noqa: B018
        if self.dwarf is not None:
            self.dwarf.unit_map()
        finish_prefetching()
        for file in (self.files.debug, self.files.supplement):
            for name in _CACHED_SECTIONS:
                if file is not None and file.is_compressed(name):
                    self.unless_damaged(name, partial(self._section, file, name), None)

    def read(self, address: int, size: int) -> bytes:
        return self.main.read(address, size)

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The fuller of the binary's and the debug file's tables."""
        files = dict.fromkeys(file for file in (self.files.debug, self.files.code) if file)
        none: list[Symbol] = []
        tables = [self.unless_damaged("its symbols", f.function_symbols, none) for f in files]
        return max(tables, key=len)

    @cached_property
    def layout(self) -> Layout:
        self.prefetch()
        cache = self.files.cache
        if cache is None:
            *tables, names = self._build_layout()
            return Layout(self.code_ranges, tables, names)
        kept = cache.tables_and_image(
            self._code_and_debug, "layout", lambda: (self._build_layout(), not self.damage)
        )
        return Layout(self.code_ranges, *kept)

    def _build_layout(self) -> list[bytes]:
        extents = self.unwind.extents()
        if self.main.arch == "arm" and self.isa is not None and not self._mapping_symbols:
            from callsites.index.stripped_arm import indexed_extents

            extents = indexed_extents(self) + extents
        listed = self.unless_damaged("its function starts", self.main.function_extents, None) or []
        return build_layout(self.code_ranges, self.symbols, listed + extents)

    @cached_property
    def dependencies(self) -> Dependencies:
        none = Dependencies(None, [], [])
        return self.unless_damaged("its list of libraries", self.main.dependencies, none)

    @cached_property
    def exports(self) -> dict[str, list[Symbol]] | None:
        """The functions that it offers to other modules, by name. None if they are unreadable."""
        if self.files.code is None:  # A debug file has the full table, but not the dynamic one.
            return by_name([symbol for symbol in self.symbols if symbol.is_global])
        return self.unless_damaged("its exports", lambda: by_name(self.main.exports()), None)

    def exports_named(self, name: str) -> list[Symbol] | None:
        """None if they are unreadable."""
        code = self.files.code
        with contextlib.suppress(DamagedDataError):  # The whole table may still be readable.
            if code is not None and (found := code.exports_named(name)) is not None:
                return found
        return None if self.exports is None else self.exports.get(name, [])

    @property
    def export_names(self) -> dict[int, list[str]]:
        """By address."""
        return self._kept_exports or {}

    @property
    def has_readable_exports(self) -> bool:
        return self._kept_exports is not None

    @cached_property
    def _kept_exports(self) -> dict[int, list[str]] | None:
        (table,) = self.tables("exports", lambda: [marshal.dumps(self._exports_by_address())])
        names: dict[int, list[str]] | None = marshal.loads(table)
        return names

    def _exports_by_address(self) -> dict[int, list[str]] | None:
        if self.exports is None:
            return None
        names: dict[int, list[str]] = {}
        for name, symbols in self.exports.items():
            for symbol in symbols:
                names.setdefault(symbol.address, []).append(name)
        return names

    @cached_property
    def imported_names(self) -> set[str]:
        none: list[str] = []
        return set(self.unless_damaged("its imports", self.main.imported_names, none))

    def slot_value(self, address: int) -> Pointer | Import | None:
        return self.unless_damaged("its relocations", partial(self.main.slot_value, address), None)

    @cached_property
    def unwind(self) -> UnwindTables:
        return UnwindTables(self.main, self.files.debug, self.unless_damaged, self.tables)

    @cached_property
    def references(self) -> References | None:
        """Who refers to each function. None if there may be pointers that we cannot find."""
        return find_references(self)

    def scan(self, start: int, end: int) -> Scan:
        """Without the code, nothing decodes."""
        code = self.read(start, end - start)
        if self.isa is not None and len(code) == end - start:
            scan = self.isa.scan(code, start)
            if self.patches is not None:
                self.patches.revise(scan, start, end)
            return scan
        nothing = Scan()
        nothing.undecoded = start
        return nothing
