"""A module's unwind tables: the bounds, frames and landing pads of its functions."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Protocol, TypeVar

from callsites.debugfiles.cache import Table
from callsites.dwarf.cfi import Fde, FrameTable
from callsites.dwarf.frame_rows import UnwindRow, rows_of
from callsites.dwarf.landing_pads import read_landing_pads
from callsites.model.addresses import AddressRange
from callsites.objects.base import ObjectFile
from callsites.objects.cursor import Cursor
from callsites.objects.exidx import ExceptionIndex

T = TypeVar("T")
_LARGEST_LSDA = 1 << 18
_SMALLEST_INDEXED = 1 << 18


class DamageGuard(Protocol):
    def __call__(self, what: str, read: Callable[[], T], fallback: T) -> T:
        """What `read` gives or, with a note of the damage, the fallback."""


class UnwindTables:
    def __init__(
        self,
        main: ObjectFile,
        debug: ObjectFile | None,
        guard: DamageGuard,
        cached: Callable[[str, Callable[[], Sequence[Table]]], Sequence[Table]],
    ) -> None:
        self._cached = cached
        self._main = main
        self._debug = debug or main
        self._guard = guard
        self._rows: dict[int, list[UnwindRow]] = {}

    def _unless_damaged(self, read: Callable[[], T], fallback: T) -> T:
        return self._guard("its unwind table", read, fallback)

    @cached_property
    def _tables(self) -> list[FrameTable]:
        main, tables = self._main, []
        mapped = next((s for s in main.sections if s.name in (".eh_frame", "__eh_frame")), None)
        if main.is_relocatable and main.format == "macho":  # Its table awaits the linker.
            return []
        sources = [
            (main, ".eh_frame", mapped.address if mapped else 0),
            (self._debug, ".debug_frame", None),
        ]
        for file, name, address in sources:
            read = partial(_read_table, file, name, address)
            if file.has_section(name) and (table := self._guard(name, read, None)):
                tables.append(table)
        return tables

    @cached_property
    def _searchable_tables(self) -> list[FrameTable]:
        """A large one that has no search table gets an index, so that a warm run reads little."""
        for number, table in enumerate(self._tables):
            if not table.has_search_table and len(table.data) >= _SMALLEST_INDEXED:
                self._unless_damaged(partial(self._index, table, f"unwind index {number}"), None)
        return self._tables

    def _index(self, table: FrameTable, name: str) -> None:
        table.use_index(self._cached(name, lambda: [table.make_index()])[0])

    @cached_property
    def exception_index(self) -> ExceptionIndex:
        """It is apart from the rows, since it describes no prologue and bounds no function."""
        return ExceptionIndex(self._main)

    def _fdes(self) -> list[Fde]:
        none: list[Fde] = []
        return [fde for table in self._tables for fde in self._unless_damaged(table.fdes, none)]

    def extents(self) -> list[AddressRange]:
        return [(fde.start, fde.end) for fde in self._fdes()]

    def fde_before(self, address: int) -> Fde | None:
        """The FDE that stands, in its section, before the one that covers `address`."""
        fde = self._first(table.linked_fde_at(address) for table in self._tables)
        return fde and fde.previous

    def fde_after(self, address: int) -> Fde | None:
        return self._first(table.fde_after(address) for table in self._searchable_tables)

    def _first(self, found: Iterable[Fde | None]) -> Fde | None:
        return self._unless_damaged(partial(next, filter(None, found), None), None)

    def rows(self, address: int) -> list[UnwindRow]:
        """All the rows of the FDE that covers `address`."""
        return self._unless_damaged(partial(self._read_rows, address), [])

    def _read_rows(self, address: int) -> list[UnwindRow]:
        for table in self._searchable_tables:
            if fde := table.fde_at(address):
                if fde.start not in self._rows:
                    self._rows[fde.start] = rows_of(table, fde)
                return self._rows[fde.start]
        return []

    def personalities(self) -> set[int]:
        return {fde.cie.personality for fde in self._fdes() if fde.cie.personality is not None}

    def landing_pads(self, start: int) -> set[int] | None:
        """Where exceptions resume the code that starts there. None if that is not known."""
        return self._unless_damaged(partial(self._read_landing_pads, start), None)

    def _read_landing_pads(self, start: int) -> set[int] | None:
        main = self._main
        for table in self._tables:
            if fde := table.fde_at(start):
                address = table.lsda_of(fde)
                if address is None:
                    return set()
                cursor = Cursor(main.read(address, _LARGEST_LSDA), 0, main.big_endian)
                return read_landing_pads(cursor, address, fde.start, main.address_size)
        has_handlers = main.has_section(".gcc_except_table") or main.has_section(".ARM.extab")
        return None if has_handlers else set()

    def row_at(self, address: int) -> UnwindRow | None:
        return next((row for row in reversed(self.rows(address)) if row.address <= address), None)


def _read_table(file: ObjectFile, name: str, address: int | None) -> FrameTable:
    table = FrameTable(file.section_data(name), address, file.address_size, file.big_endian)
    for section in file.sections:
        if section.name == ".eh_frame_hdr" and address is not None:
            table.use_search_table(file.read(section.address, section.size), section.address)
    return table
