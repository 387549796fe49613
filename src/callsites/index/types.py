"""What DWARF says of the pointer through which a branch goes, and of the functions it may reach.

Types are read only for the few functions in question, and only when slots leave several.
"""

from __future__ import annotations

from bisect import bisect_right
from typing import TYPE_CHECKING, NamedTuple

from callsites.dataflow.terms import Constant, Indexed, Loaded, Term, split_sum
from callsites.dataflow.tracer import Trace
from callsites.dwarf.pointer_types import (
    FieldType,
    member_at,
    member_of_variable,
    method_in_slot,
    pointee,
    shape_of,
    static_variables,
    type_of,
    variables_in_registers,
)
from callsites.dwarf.subprograms import Subprogram
from callsites.dwarf.units import Entry, Unit
from callsites.index.functions import Function
from callsites.isa.scan import Branch
from callsites.model.errors import DamagedDataError

if TYPE_CHECKING:
    from callsites.index.transfers import Body

_UNKNOWN = FieldType(None, None)


class PointerType(NamedTuple):
    """What is not known is None."""

    shape: str | None = None
    """The kinds of its function's result and parameters."""
    field: str | None = None
    method: str | None = None


class Types:
    def __init__(self) -> None:
        self._statics: dict[Unit, list[tuple[int, Entry]]] = {}
        self._called: dict[Branch, PointerType] = {}

    def called_by(self, body: Body, branch: Branch) -> PointerType:
        if branch not in self._called:
            try:
                self._called[branch] = self._called_by(body, branch)
            except DamagedDataError:
                self._called[branch] = PointerType()
        return self._called[branch]

    def _called_by(self, body: Body, branch: Branch) -> PointerType:
        subprogram, trace = body.function.subprogram, body.values.trace(branch.address, whole=False)
        term = trace and trace.targets.get(branch.address)
        if subprogram is None or trace is None or term is None:
            return PointerType()
        if isinstance(term, Loaded):
            table, offset = split_sum(term.address)
            if isinstance(table, Loaded):
                owner = self._content(table.address, table.at, trace, subprogram).type
                if method := method_in_slot(pointee(owner), offset // 8):
                    return PointerType(method=method)
        content = self._content(term, branch.address, trace, subprogram)
        return PointerType(shape_of(pointee(content.type)), content.field)

    def _content(self, term: Term, at: int, trace: Trace, subprogram: Subprogram) -> FieldType:
        """The type of a value that the instruction `at` uses."""
        if isinstance(term, Loaded):
            base, offset = split_sum(term.address)
            base = base.base if isinstance(base, Indexed) else base
            if isinstance(base, Constant):
                return self._static(subprogram.entry.unit, base.value + offset)
            owner = pointee(self._content(base, term.at, trace, subprogram).type)
            if (found := member_at(owner, offset)).type is not None:
                return found
        state = trace.before.get(at)
        for register, variable in variables_in_registers(subprogram.entry, at):
            holds_it = state and state.registers[register : register + 1] == [term]
            if holds_it and pointee(described := type_of(variable)) is not None:
                return FieldType(described, None)
        return _UNKNOWN

    def _static(self, unit: Unit, address: int) -> FieldType:
        if unit not in self._statics:
            self._statics[unit] = static_variables(unit)
        statics = self._statics[unit]
        number = bisect_right(statics, address, key=lambda pair: pair[0]) - 1
        if number < 0:
            return _UNKNOWN
        return member_of_variable(statics[number][1], address - statics[number][0])

    def shape(self, function: Function) -> str | None:
        try:
            return shape_of(function.subprogram.entry) if function.subprogram else None
        except DamagedDataError:
            return None

    def field_holding(self, function: Function, word: int) -> str | None:
        """The field that a word of data is, if the function's own unit defines that data."""
        try:
            unit = function.subprogram and function.subprogram.entry.unit
            return self._static(unit, word).field if unit else None
        except DamagedDataError:
            return None
