"""What the rules look at: each function's entries, paired with its branches."""

from __future__ import annotations

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.abbreviations import CALL_SITE, FUNCTION, FUNCTION_WITHOUT_CODE
from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.declarations import Declaration
from callsites.dwarf.ranges import contains
from callsites.dwarf.subprograms import Subprogram, UnitFunctions
from callsites.dwarf.units import Entry
from callsites.index.account import Account
from callsites.index.names import symbol_stem
from callsites.isa.scan import Branch
from callsites.model.addresses import AddressRange, within_call
from callsites.model.errors import DamagedDataError
from callsites.verify.assembly import is_from_assembly
from callsites.verify.code import MachineCode

_LARGEST_TOMBSTONE: Final = 1


@final
class AuditedSite:
    def __init__(self, call: CallSite, dwarf: DebugInfo) -> None:
        self.call = call
        self.entry = call.entry
        self.parameters = call.parameters()
        self.origin: Declaration | None = None
        self.origin_damage: str | None = None
        try:
            self.origin = call.origin(dwarf.declarations)
        except DamagedDataError as error:
            self.origin_damage = str(error)
        self.branch: Branch | None = None
        """The instruction that its addresses lead to."""
        self.is_adopted = False
        """Its entry stands in a subprogram that has no code, and only its address puts it here."""

    @property
    def address(self) -> int | None:
        """Somewhere within the instruction, if the entry is right."""
        call = self.call
        if call.call_pc is not None or call.return_pc is None:
            return call.call_pc
        return within_call(call.return_pc)


@final
class Routine:
    """A subprogram entry. The sites that lie in none make a routine without an entry."""

    def __init__(
        self, unit: UnitFunctions, row: int, entry: Entry | None, code: MachineCode
    ) -> None:
        self.unit = unit
        self.row = row
        self.entry = entry
        self.code = code
        self.ranges: list[AddressRange] = []
        self.dead_ends: list[int] = []
        self.naming: tuple[str | None, str | None] | None = None
        self.sites: list[AuditedSite] = []
        self.account: Account | None = None
        """None if it has no code, or the code is not at hand."""
        self.described: list[Branch] = []
        self.undescribed: list[Branch] = []
        """The calls, and the sure tail calls, that no site claims."""
        self.judge: object = None
        """What the rules about values have worked out, for one another."""

    def has_flag(self, name: int, gnu_name: int) -> bool:
        return self.entry is not None and (self.entry.flag(name) or self.entry.flag(gnu_name))

    @property
    def claims_source_calls(self) -> bool:
        return self.has_flag(dw.AT_call_all_source_calls, dw.AT_GNU_all_source_call_sites)

    @property
    def claims_calls(self) -> bool:
        has_flag = self.has_flag(dw.AT_call_all_calls, dw.AT_GNU_all_call_sites)
        return has_flag or self.claims_source_calls

    @property
    def claims_tail_calls(self) -> bool:
        return self.claims_calls or self.has_flag(
            dw.AT_call_all_tail_calls, dw.AT_GNU_all_tail_call_sites
        )

    def instruction_holding(self, address: int) -> int | None:
        return None if self.account is None else self.account.instruction_holding(address)

    def pair_with_code(self) -> None:
        binary = self.code.index.binary
        account = self.account = Account(binary, self.ranges, self.dead_ends)
        account.join([site.call for site in self.sites], binary)
        for site in self.sites:
            site.branch = account.branch_of.get(site.call)
        for branch in account.branches:
            if branch in account.site_of:
                self.described.append(branch)
            elif self.code.needs_entry(branch, account) and not (
                self.claims_tail_calls and is_from_assembly(branch, self.unit, self.code)
            ):
                self.undescribed.append(branch)

    def lacking_entries(self, is_call: bool) -> list[Branch]:
        """The undescribed calls or jumps, unless entries without an address may stand for them."""
        branches = [branch for branch in self.undescribed if branch.is_call == is_call]
        if not branches or self.claims_source_calls:
            return branches
        unplaced = [s for s in self.sites if s.address is None and s.call.is_tail != is_call]
        return branches if len(branches) > len(unplaced) else []


def routines_of(
    unit: UnitFunctions, dwarf: DebugInfo, code: MachineCode, part: int, parts: int
) -> list[Routine]:
    """Those in one of some parts of a unit. What the linker discarded is left out."""
    outline = unit.outline
    rows = len(outline.roles)
    # Row -1 stands for the sites that lie in no function.
    first, last = rows * part // parts if part else -1, rows * (part + 1) // parts
    by_row: dict[int, Routine] = {}
    for subprogram in unit.subprograms:
        if subprogram.ranges[0][0] <= _LARGEST_TOMBSTONE and _was_discarded(
            subprogram, dwarf, code
        ):
            continue
        by_row[subprogram.row] = Routine(unit, subprogram.row, subprogram.entry, code)
        by_row[subprogram.row].ranges = subprogram.ranges
        by_row[subprogram.row].dead_ends = subprogram.dead_ends
    for row in range(rows):
        role = outline.roles[row]
        if role == FUNCTION_WITHOUT_CODE and unit.has_completeness_flag(row):
            by_row[row] = Routine(unit, row, unit.entry(row), code)
        elif role == CALL_SITE:
            owner = outline.enclosing_function(row)
            # The site of a function without code may belong to any other.
            may_be_ours = first <= owner < last or owner < 0 or outline.roles[owner] != FUNCTION
            if may_be_ours and (owner < 0 or _has_sites(unit, owner, by_row)):
                site = AuditedSite(CallSite(unit.entry(row), outline, row), dwarf)
                _home(site, owner, by_row, unit, code).sites.append(site)
    routines = [routine for routine in by_row.values() if first <= routine.row < last]
    for routine in routines:
        if code.is_present and routine.ranges:
            routine.pair_with_code()
    return [r for r in routines if r.ranges or _is_live(r, dwarf.code)]


def _was_discarded(subprogram: Subprogram, dwarf: DebugInfo, code: MachineCode) -> bool:
    """Firmware has code at address 0, which is also where linkers leave what they discard."""
    returns = [site.return_pc for site in dwarf.call_sites(subprogram) or []]
    stated = [address for address in returns if address is not None]
    if stated and max(stated) <= _LARGEST_TOMBSTONE:
        return True
    layout, (start, end) = code.index.binary.layout, subprogram.ranges[0]
    piece, declaration = layout.piece_at(start), dwarf.declaration(subprogram.entry)
    if piece is None:
        return layout.has_symbols
    name = None if declaration is None else declaration.symbol_name
    is_named = any(symbol_stem(symbol.name) == name for symbol in piece.symbols)
    return bool(piece.symbols) and not is_named and piece.end != end


def _has_sites(unit: UnitFunctions, row: int, by_row: dict[int, Routine]) -> bool:
    """dsymutil drops a discarded function's addresses, but leaves those of its sites stale."""
    if unit.outline.roles[row] == FUNCTION:
        return row in by_row
    entry = unit.entry(row)
    return entry.has(dw.AT_inline) or entry.flag(dw.AT_declaration)


def _home(
    site: AuditedSite,
    owner: int,
    by_row: dict[int, Routine],
    unit: UnitFunctions,
    code: MachineCode,
) -> Routine:
    if owner >= 0 and unit.outline.roles[owner] == FUNCTION_WITHOUT_CODE:
        address = site.address
        holders = [] if address is None else unit.by_address.covering(address)
        holders = [holder for holder in holders if holder.row in by_row]
        if holders:
            site.is_adopted = True
            return by_row[holders[0].row]
    if owner not in by_row:
        by_row[owner] = Routine(unit, owner, unit.entry(owner) if owner >= 0 else None, code)
    return by_row[owner]


def _is_live(routine: Routine, code: list[AddressRange]) -> bool:
    """An abstract function may hold the sites of a copy that the linker discarded."""
    entry = routine.entry
    if entry is None or entry.flag(dw.AT_declaration):
        return True
    routine.sites = [site for site in routine.sites if contains(code, site.address or 0)]
    return bool(routine.sites)
