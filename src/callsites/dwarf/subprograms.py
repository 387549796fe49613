"""A unit's functions, with what is inlined into them and the calls that they make."""

from __future__ import annotations

from typing import final

from callsites.dwarf import constants as dw
from callsites.dwarf.abbreviations import (
    CALL_SITE,
    FUNCTION,
    FUNCTION_WITHOUT_CODE,
    INLINED_CALL,
    is_completeness_flag,
)
from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.declarations import described_by
from callsites.dwarf.outline import Outline
from callsites.dwarf.ranges import contains, entry_ranges
from callsites.dwarf.units import Entry, Unit
from callsites.model.addresses import AddressRange, within_call
from callsites.model.intervals import IntervalMap


def live_ranges(ranges: list[AddressRange], code: list[AddressRange]) -> list[AddressRange]:
    """Linkers leave discarded functions at 0, near 0 or at all ones: outside any code section."""
    return [(start, end) for start, end in ranges if start < end and contains(code, start)]


@final
class UnitFunctions:
    """The functions of one unit that have code in the binary."""

    def __init__(self, unit: Unit, code: list[AddressRange]) -> None:
        root = unit.root()
        self.unit = unit
        self.producer = root.string(dw.AT_producer) or ""
        self.is_assembly = root.number(dw.AT_language) in (dw.LANG_Mips_Assembler, dw.LANG_Assembly)
        self.is_from_gcc = self.producer.startswith("GNU ") and not self.is_assembly
        self.outline = Outline(unit)
        self._strays: dict[int, list[CallSite]] | None = None
        self.subprograms: list[Subprogram] = []
        self.discarded: dict[int, list[int]] = {}
        """By the size of their code, the rows of those that the linker dropped or folded."""
        for row in range(len(self.outline.roles)):
            if self.outline.roles[row] == FUNCTION:
                entry = self.entry(row)
                stated = entry_ranges(entry)
                ranges = live_ranges(stated, code)
                if ranges:
                    subprogram = Subprogram(self, row, entry, ranges)
                    subprogram.dead_ends = [start for start, end in stated if start == end]
                    self.subprograms.append(subprogram)
                elif stated:
                    self.discarded.setdefault(stated[0][1] - stated[0][0], []).append(row)
        self.by_address = IntervalMap[Subprogram](
            [(start, end, s) for s in self.subprograms for start, end in s.ranges]
        )

    def entry(self, row: int) -> Entry:
        return Entry(self.unit, self.outline.offsets[row])

    def calls_alike(self, discarded: int, kept: int) -> bool:
        """Whether two functions call the same ones, where a discarded callee may stand for any."""
        offsets = self.outline.offsets
        folded = {(self.unit, offsets[row]) for rows in self.discarded.values() for row in rows}
        first, second = self._callees(discarded), self._callees(kept)
        pairs = zip(first, second, strict=False)
        return len(first) == len(second) and all(a == b or a in folded for a, b in pairs)

    def _callees(self, row: int) -> list[tuple[Unit, int] | None]:
        """The origins of the call sites within a function's entry."""
        rows = [n for n in range(row, self.outline.ends[row]) if self.outline.roles[n] == CALL_SITE]
        sites = [CallSite(self.entry(n), self.outline, n) for n in rows]
        return [site.entry.reference(site.origin_attribute) for site in sites]

    def has_completeness_flag(self, row: int) -> bool:
        """Cheaper than reading the entry, of which C++ has millions."""
        code = self.unit.cursor(self.outline.offsets[row]).uleb()
        return code in self.unit.abbreviations().with_completeness_flag

    def stray_sites(self, subprogram: Subprogram) -> list[CallSite]:
        """GCC puts some of a function's sites into the abstract entry of what it inlined."""
        if self._strays is None:
            self._strays = {}
            outline = self.outline
            for row in range(len(outline.roles)) if self.is_from_gcc else range(0):
                owner = outline.enclosing_function(row) if outline.roles[row] == CALL_SITE else -1
                if owner >= 0 and outline.roles[owner] == FUNCTION_WITHOUT_CODE:
                    site = CallSite(self.entry(row), outline, row)
                    for holder in self.by_address.covering(within_call(site.return_pc or 0))[:1]:
                        self._strays.setdefault(holder.row, []).append(site)
        return self._strays.get(subprogram.row, [])


@final
class Subprogram:
    def __init__(
        self, owner: UnitFunctions, row: int, entry: Entry, ranges: list[AddressRange]
    ) -> None:
        self.owner = owner
        self.row = row
        self.entry = entry
        self.ranges = ranges
        self.dead_ends: list[int] = []
        """Parts without code. Jumps to where the source is unreachable lead there."""
        self._inlined: dict[int, IntervalMap[int]] = {}

    @property
    def claims_all_tail_calls(self) -> bool:
        """Each of the completeness flags promises at least that."""
        return any(is_completeness_flag(n) and self.entry.flag(n) for n in self.entry.names)

    @property
    def convention(self) -> int:
        """DW_AT_calling_convention. LLVM says `nocall` once it has changed the parameters."""
        return (
            described_by(self.entry, dw.AT_calling_convention).number(dw.AT_calling_convention)
            or dw.CC_normal
        )

    def call_sites(self) -> list[CallSite]:
        """The sites in every scope of the function, but not those of functions nested in it."""
        outline = self.owner.outline
        sites: list[CallSite] = []
        row, end = self.row + 1, int(outline.ends[self.row])
        while row < end:
            role = outline.roles[row]
            if role == CALL_SITE:
                sites.append(CallSite(self.owner.entry(row), outline, row))
            row = row + 1 if role == INLINED_CALL else int(outline.ends[row])
        return sites + self.owner.stray_sites(self)

    def inlined_calls_at(self, address: int) -> list[Entry]:
        """The inlined calls that hold `address`, outermost first."""
        calls: list[Entry] = []
        row = self.row
        while rows := self._inlined_in(row).covering(address):
            row = min(rows)
            calls.append(self.owner.entry(row))
        return calls

    def _inlined_in(self, parent: int) -> IntervalMap[int]:
        if parent not in self._inlined:
            outline = self.owner.outline
            intervals: list[tuple[int, int, int]] = []
            row = parent + 1
            while row < outline.ends[parent]:
                if outline.roles[row] == INLINED_CALL:
                    ranges = entry_ranges(self.owner.entry(row))
                    intervals += [(start, end, row) for start, end in ranges]
                row = outline.ends[row]
            self._inlined[parent] = IntervalMap(intervals)
        return self._inlined[parent]
