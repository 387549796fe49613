"""Questions by address. Damage costs only the unit or entry that it is in, and is noted."""

from typing import final

from callsites.dwarf import constants as dw
from callsites.dwarf.abbreviations import FUNCTION, FUNCTION_WITHOUT_CODE
from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.declarations import Declaration, Declarations, described_by
from callsites.dwarf.lines import LineHeader, LineTable
from callsites.dwarf.ranges import entry_ranges
from callsites.dwarf.subprograms import Subprogram, UnitFunctions, live_ranges
from callsites.dwarf.unit_map import Keeper, UnitMap
from callsites.dwarf.units import DwarfFile, Entry, Unit
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange
from callsites.model.errors import DamagedDataError


@final
class Scope:
    """A function, inlined or not, and the place in its source that an address stands for."""

    def __init__(
        self, function: Declaration | None, file: str | None, line: int, column: int
    ) -> None:
        self.function = function
        self.file = file
        self.line = line
        self.column = column

    def is_second_half_of(self, outer: "Scope") -> bool:
        """GCC may split a function and inline one half into the other, as if called at its name."""
        own, other = self.function, outer.function
        if own is None or other is None or own.name != other.name or not outer.column:
            return False
        line = described_by(own.entry, dw.AT_decl_line).number(dw.AT_decl_line)
        column = described_by(own.entry, dw.AT_decl_column).number(dw.AT_decl_column)
        return outer.line == line and outer.column == column


@final
class DebugInfo:
    def __init__(
        self, file: DwarfFile, code: list[AddressRange], keeper: Keeper | None = None
    ) -> None:
        self.file = file
        self.code = code
        self.declarations = Declarations()
        self._unit_map: UnitMap | None = None
        self._keeper = keeper
        self._functions: dict[Unit, UnitFunctions | None] = {}
        self._line_headers: dict[Unit, LineHeader | None] = {}
        self._line_tables: dict[Unit, LineTable | None] = {}
        self._definitions: dict[Unit, list[Declaration]] = {}

    def _note(self, unit: Unit, error: DamagedDataError) -> None:
        self.file.note_damaged_unit(unit.offset, error)

    def unit_map(self) -> UnitMap:
        if self._unit_map is None:
            self._unit_map = UnitMap(self.file, self.code, self._keeper)
        return self._unit_map

    def _units_at(self, address: int) -> list[Unit]:
        return [self.whole(unit) for unit in self.unit_map().units_at(address)]

    def whole(self, unit: Unit) -> Unit:
        try:
            return unit.whole()
        except DamagedDataError as error:
            self._note(unit, error)
            return unit

    def all_units(self) -> list[Unit]:
        return [self.whole(unit) for unit in self.file.code_units()]

    def functions_of(self, unit: Unit) -> UnitFunctions | None:
        if unit not in self._functions:
            try:
                self._functions[unit] = UnitFunctions(unit, self.code)
            except DamagedDataError as error:
                self._functions[unit] = None
                self._note(unit, error)
        return self._functions[unit]

    def forget(self, unit: Unit) -> None:
        """Free what was read of a unit, so that a pass over all of them needs little memory."""
        self._functions.pop(unit, None)
        self._line_headers.pop(unit, None)
        self._line_tables.pop(unit, None)
        self.declarations.forget(unit)
        unit.release()

    def subprogram_at(self, address: int) -> Subprogram | None:
        """The function whose code holds `address`; of folded twins, the first."""
        for unit in self._units_at(address):
            functions = self.functions_of(unit)
            found = [] if functions is None else functions.by_address.covering(address)
            if found:
                return found[0]
        return None

    def declaration(self, entry: Entry) -> Declaration | None:
        try:
            return self.declarations.of(entry)
        except DamagedDataError as error:
            self._note(entry.unit, error)
            return None

    def call_sites(self, subprogram: Subprogram) -> list[CallSite] | None:
        try:
            return subprogram.call_sites()
        except DamagedDataError as error:
            self._note(subprogram.entry.unit, error)
            return None

    def origin(self, site: CallSite) -> Declaration | None:
        try:
            return site.origin(self.declarations)
        except DamagedDataError as error:
            self._note(site.entry.unit, error)
            return None

    def address_of(self, declaration: Declaration) -> int | None:
        """Where the function starts, if this very entry describes code that is in the binary."""
        entry = declaration.entry
        try:
            ranges = live_ranges(entry_ranges(entry), self.code)
        except DamagedDataError as error:
            self._note(entry.unit, error)
            return None
        return ranges[0][0] if ranges else None

    def subprograms_from(self, start: int) -> list[Subprogram]:
        """Each function with a range that starts there. Several, if the linker folded them."""
        units = [self.functions_of(unit) for unit in self._units_at(start)]
        covering = [each for unit in units if unit for each in unit.by_address.covering(start)]
        return [each for each in covering if any(low == start for low, _ in each.ranges)]

    def definitions_in(self, functions: UnitFunctions) -> list[Declaration]:
        """The functions to which a unit's source gives a body, whether or not they have code."""
        if functions.unit not in self._definitions:
            roles = functions.outline.roles
            rows = [n for n in range(len(roles)) if roles[n] in (FUNCTION, FUNCTION_WITHOUT_CODE)]
            found = [self.declaration(functions.entry(row)) for row in rows]
            self._definitions[functions.unit] = [d for d in found if d and d.is_definition]
        return self._definitions[functions.unit]

    def scopes_at(self, address: int) -> list[Scope]:
        """The inlined calls that hold `address`, innermost first, then their function."""
        subprogram = self.subprogram_at(address)
        units = self._units_at(address) if subprogram is None else [subprogram.entry.unit]
        if not units:
            return []
        unit = units[0]
        file, line, column = self.line_at(unit, address)
        scopes: list[Scope] = []
        for call in reversed(self.inlined_calls(subprogram, address)):
            scopes.append(Scope(self.declaration(call), file, line, column))
            call_file = call.number(dw.AT_call_file)
            file = None if call_file is None else self._path(unit, call_file)
            line = call.number(dw.AT_call_line) or 0
            column = call.number(dw.AT_call_column) or 0
        function = None if subprogram is None else self.declaration(subprogram.entry)
        scopes.append(Scope(function, file, line, column))
        return scopes

    def line_at(self, unit: Unit, address: int) -> tuple[str | None, int, int]:
        """The file, line and column. Zero stands for not known."""
        table = self._line_table(unit)
        address = address if unit.file.moves is None else unit.file.moves.to_object(address)
        row = None if table is None else table.row_at(address)
        return (None, 0, 0) if row is None else (self._path(unit, row[0]), row[1], row[2])

    def statements_in(self, unit: Unit, start: int, end: int) -> list[int]:
        """The lines of the statements that start from one address to another, both included."""
        table = self._line_table(unit) if unit.file.moves is None else None
        return [] if table is None else table.statements_in(start, end)

    def inlined_calls(self, subprogram: Subprogram | None, address: int) -> list[Entry]:
        if subprogram is None:
            return []
        try:
            return subprogram.inlined_calls_at(address)
        except DamagedDataError as error:
            self._note(subprogram.entry.unit, error)
            return []

    def file_of(self, declaration: Declaration) -> str | None:
        entry = declaration.placed_by
        return None if entry is None else self._path(entry.unit, entry.number(dw.AT_decl_file) or 0)

    def _path(self, unit: Unit, file: int) -> str | None:
        header = self._line_header(unit)
        return None if header is None else header.path(file)

    def _line_header(self, unit: Unit) -> LineHeader | None:
        if unit not in self._line_headers:
            self._line_headers[unit] = None
            try:
                owner = unit.skeleton or unit
                offset = owner.root().number(dw.AT_stmt_list)
                self._line_headers[unit] = None if offset is None else LineHeader(owner, offset)
            except DamagedDataError as error:
                self._note(unit, error)
        return self._line_headers[unit]

    def _line_table(self, unit: Unit) -> LineTable | None:
        if unit not in self._line_tables:
            self._line_tables[unit] = None
            header = self._line_header(unit)
            code = self.code if unit.file.moves is None else [(0, ADDRESS_SPACE_END)]
            try:
                self._line_tables[unit] = None if header is None else LineTable(header, code)
            except DamagedDataError as error:
                self._note(unit, error)
        return self._line_tables[unit]
