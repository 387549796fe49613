"""Which registers a function keeps for its caller, and can count on its callees to keep."""

import re
from functools import cached_property

from callsites.dataflow.footprints import Footprint, footprint_of
from callsites.dwarf import constants as dw
from callsites.dwarf.frame_rows import SAME, UNDEFINED
from callsites.index.binary import Binary
from callsites.index.functions import Function, Functions
from callsites.isa.effects import CallOut, Jump
from callsites.languages.conventions import USUAL, Conventions, conventions_in
from callsites.model.addresses import AddressRange

_KNOWN, _UNKNOWN = Footprint(True), Footprint(False)
_LARGEST_INSPECTED = 2048
_FIRST_GCC_WITH_OTHER_CONVENTIONS = 14


class CallingConventions:
    def __init__(self, binary: Binary, functions: Functions) -> None:
        self._binary = binary
        self._functions = functions
        self._footprints: dict[Function, Footprint] = {}

    @cached_property
    def languages(self) -> list[tuple[AddressRange, Conventions]]:
        none: list[tuple[AddressRange, Conventions]] = []
        main = self._binary.main
        return self._binary.unless_damaged("its symbols", lambda: conventions_in(main), none)

    def at(self, address: int) -> Conventions:
        found = (each for (start, end), each in self.languages if start <= address < end)
        return next(found, USUAL)

    def _saved(self, function: Function) -> set[int]:
        """The registers that the unwind table says it saves, apart from the frame's record."""
        isa = self._binary.isa
        tables = {id(row.saved): row.saved for row in self._binary.unwind.rows(function.entry)}
        saved = {
            register
            for rules in tables.values()
            for register, rule in rules.items()
            if rule.kind not in (SAME, UNDEFINED)
        }
        return (saved & isa.ABI.preserved) - {isa.ABI.frame_pointer} if isa else set()

    def footprint_at(self, target: int | None) -> Footprint:
        function = None if target is None else self._functions.at(target)
        return _UNKNOWN if function is None else self.footprint(function)

    def footprint(self, function: Function) -> Footprint:
        if function not in self._footprints:
            self._footprints[function] = self._inspect(function)
        return self._footprints[function]

    def _inspect(self, function: Function) -> Footprint:
        isa, (start, end) = self._binary.isa, function.ranges[0]
        if scratch := self.at(function.entry).scratch:
            return Footprint(False, scratch, is_unusual=True)
        if isa is None or not isa.HAS_EFFECTS or self._saved(function):
            return _KNOWN
        if end - start > _LARGEST_INSPECTED:
            return _UNKNOWN
        instructions = isa.disassemble(self._binary.read(start, end - start), start)
        effects = [effect for each in instructions for effect in isa.effects(each)]
        goes_on = any(
            isinstance(effect, CallOut)
            or (isinstance(effect, Jump) and not start <= (effect.target or 0) < end)
            for effect in effects
        )
        return footprint_of(effects, isa.ABI, goes_on)

    def may_call_unusual(self, function: Function) -> bool:
        """Whether its callees may destroy the registers that are usually preserved.

        To call such a function, one that follows the usual convention saves all of them first.
        """
        isa, subprogram = self._binary.isa, function.subprogram
        if isa is None or not isa.HAS_EFFECTS:
            return False
        if subprogram is not None:
            gcc = re.match(r"GNU \S+ (\d+)\.", subprogram.owner.producer)
            if gcc and int(gcc[1]) < _FIRST_GCC_WITH_OTHER_CONVENTIONS:
                return False
            if subprogram.convention not in (dw.CC_normal, dw.CC_nocall):
                return True
        if self.footprint(function).is_unusual or not self._binary.unwind.rows(function.entry):
            return True
        return len(self._saved(function)) >= len(isa.ABI.preserved) - 2
