"""Call-site entries, in their DWARF 5 and GNU spellings. Either may appear in any version."""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.abbreviations import PARAMETER
from callsites.dwarf.declarations import Declaration, Declarations
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.outline import Outline
from callsites.dwarf.units import Entry
from callsites.model.addresses import within_call
from callsites.model.errors import DamagedDataError

EXPRESSIONS: Final = {
    dw.AT_call_target: "DW_AT_call_target",
    dw.AT_call_target_clobbered: "DW_AT_call_target_clobbered",
    dw.AT_call_value: "DW_AT_call_value",
    dw.AT_call_data_location: "DW_AT_call_data_location",
    dw.AT_call_data_value: "DW_AT_call_data_value",
    dw.AT_GNU_call_site_target: "DW_AT_GNU_call_site_target",
    dw.AT_GNU_call_site_target_clobbered: "DW_AT_GNU_call_site_target_clobbered",
    dw.AT_GNU_call_site_value: "DW_AT_GNU_call_site_value",
    dw.AT_GNU_call_site_data_value: "DW_AT_GNU_call_site_data_value",
}
"""The attributes of sites and their parameters that compute a value."""


@final
class CallParameter:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.location = entry.block(dw.AT_location)
        """Where the argument is passed."""
        self.value = entry.block(entry.either(dw.AT_call_value, dw.AT_GNU_call_site_value))
        """How to compute it in the caller's frame."""


@final
class CallSite:
    def __init__(self, entry: Entry, outline: Outline, row: int) -> None:
        self.entry = entry
        self.outline = outline
        self.row = row
        self.return_pc = entry.address(entry.either(dw.AT_call_return_pc, dw.AT_low_pc))
        """The address after the instruction. Clang leaves it out for a tail call."""
        self.call_pc = entry.address(dw.AT_call_pc)
        """The address of the instruction. GCC leaves it out."""
        moves = entry.unit.file.moves
        if moves is not None and self.return_pc is not None:
            self.return_pc = moves.to_binary(within_call(self.return_pc)) + 1
        if moves is not None and self.call_pc is not None:
            self.call_pc = moves.to_binary(self.call_pc)
        self.is_tail = entry.flag(entry.either(dw.AT_call_tail_call, dw.AT_GNU_tail_call))

    @property
    def origin_attribute(self) -> int:
        return self.entry.either(dw.AT_call_origin, dw.AT_abstract_origin)

    def origin(self, declarations: Declarations) -> Declaration | None:
        """The function called, or the variable that points to it."""
        origin = self.entry.reference(self.origin_attribute)
        return None if origin is None else declarations.at(origin[0], origin[1])

    @property
    def target(self) -> bytes | None:
        """An expression for the address called, which holds after the call too."""
        return self.entry.block(self.entry.either(dw.AT_call_target, dw.AT_GNU_call_site_target))

    @property
    def clobbered_target(self) -> bytes | None:
        """The same, but it may use registers that the call destroys."""
        name = self.entry.either(dw.AT_call_target_clobbered, dw.AT_GNU_call_site_target_clobbered)
        return self.entry.block(name)

    def decoded(self, expression: bytes | None) -> list[Operation]:
        """Empty if there is no expression, or if it is damaged."""
        unit = self.entry.unit
        try:
            return decode(expression, unit.encoding, unit.file.big_endian) if expression else []
        except DamagedDataError:
            return []

    def parameters(self) -> list[CallParameter]:
        outline = self.outline
        return [
            CallParameter(Entry(self.entry.unit, outline.offsets[row]))
            for row in range(self.row + 1, int(outline.ends[self.row]))
            if outline.roles[row] == PARAMETER
        ]
