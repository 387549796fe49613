"""The scanner: one pass over a unit that finds its functions, inlined calls and call sites.

This loop sees every byte of `.debug_info`, so it makes no object and calls nothing per entry.
"""

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.dwarf import forms
from callsites.dwarf.abbreviations import (
    FUNCTION,
    FUNCTION_WITHOUT_CODE,
    IGNORED,
    STEP_BITS,
    STEP_MASK,
)
from callsites.dwarf.units import Unit
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor


@final
class Outline:
    """The entries that have a role, in file order, as columns. Scopes between them are elided."""

    def __init__(self, unit: Unit) -> None:
        self.offsets = vec[i64]()
        self.roles = vec[i64]()
        self.parents = vec[i64]()
        """The row of the nearest ancestor, or -1."""
        self.ends = vec[i64]()
        """The first row that is not a descendant."""
        self.depths = vec[i64]()
        """How many ancestors the entry has, the elided ones included."""
        try:
            self._scan(unit)
        except IndexError as error:
            raise DamagedDataError("an entry is cut short or has no abbreviation") from error

    def enclosing_function(self, row: int) -> int:
        """The row of the nearest subprogram above this one, or -1."""
        parent = self.parents[row]
        while parent >= 0 and self.roles[parent] not in (FUNCTION, FUNCTION_WITHOUT_CODE):
            parent = self.parents[parent]
        return parent

    def _scan(self, unit: Unit) -> None:
        data = unit.data()
        abbreviations = unit.abbreviations()
        plans, plan_starts = abbreviations.plans, abbreviations.plan_starts
        cursor = Cursor(data, 0, unit.file.big_endian)
        offsets, roles, parents, ends = vec[i64](), vec[i64](), vec[i64](), vec[i64]()
        depths = vec[i64]()
        origin: i64 = unit.offset
        position: i64 = unit.root_offset - origin
        end: i64 = len(data)
        depth: i64 = 0
        open_row: i64 = -1
        open_depth: i64 = -1
        while position < end:
            start = position
            code = i64(data[position])
            position += 1
            if code == 0:
                if depth > 0:
                    depth -= 1
                if depth == open_depth:
                    ends[open_row] = len(offsets)
                    open_row = parents[open_row]
                    open_depth = depths[open_row] if open_row >= 0 else -1
                continue
            if code >= 0x80:
                cursor.position = start
                number = cursor.uleb()  # It may not fit a machine word.
                if number > limits.ABBREVIATION_CODE:
                    raise DamagedDataError(f"abbreviation {number} is not defined")
                code = number
                position = cursor.position
            at = plan_starts[code]
            if at == 0:
                raise DamagedDataError(f"abbreviation {code} is not defined")
            header = plans[at]
            if header >> 1 != IGNORED:
                row: i64 = len(offsets)
                offsets = append(offsets, origin + start)
                roles = append(roles, header >> 1)
                parents = append(parents, open_row)
                ends = append(ends, row + 1)
                depths = append(depths, depth)
                if header & 1:
                    open_row, open_depth = row, depth
            depth += header & 1
            while True:
                at += 1
                step = plans[at]
                position += step >> STEP_BITS
                storage = -(step & STEP_MASK)
                if storage == 0:
                    break
                if storage == forms.LEB:
                    while data[position] >= 0x80:
                        position += 1
                    position += 1
                elif storage == forms.STRING:
                    while data[position] != 0:
                        position += 1
                    position += 1
                elif storage == forms.BLOCK1 or (storage == forms.BLOCK and data[position] < 0x80):
                    position += 1 + i64(data[position])
                else:
                    cursor.seek(position)
                    if storage == forms.BLOCK:
                        cursor.skip(cursor.uleb())
                    else:
                        at += 1
                        unit.encoding.read(cursor, forms.actual_form(cursor, plans[at]))
                    position = cursor.position
        if position > end:
            raise DamagedDataError("its last entry runs past its end")
        while open_row >= 0:
            ends[open_row] = len(offsets)
            open_row = parents[open_row]
        self.offsets, self.roles, self.parents, self.ends = offsets, roles, parents, ends
        self.depths = depths
