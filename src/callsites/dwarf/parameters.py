"""A function's formal parameters, and as much of their types as printing a number needs."""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.units import Entry
from callsites.model import limits

POINTER: Final = "pointer"
SIGNED: Final = "signed"
UNSIGNED: Final = "unsigned"

_POINTERS: Final = (dw.TAG_pointer_type, dw.TAG_reference_type, dw.TAG_rvalue_reference_type)
_TRANSPARENT: Final = (
    dw.TAG_typedef,
    dw.TAG_const_type,
    dw.TAG_volatile_type,
    dw.TAG_restrict_type,
    dw.TAG_atomic_type,
    dw.TAG_enumeration_type,
)
_KINDS: Final = {
    dw.ATE_signed: SIGNED,
    dw.ATE_signed_char: SIGNED,
    dw.ATE_boolean: UNSIGNED,
    dw.ATE_unsigned: UNSIGNED,
    dw.ATE_unsigned_char: UNSIGNED,
    dw.ATE_UTF: UNSIGNED,
}


@final
class Parameter:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.origin = _last_origin(entry)
        """The entry that has the name and the type."""
        self.name = self.origin.string(dw.AT_name)
        self.kind: str | None = None
        """None unless it is an integer or a pointer that fits a register."""
        self.size = entry.unit.encoding.address_size
        described = self.origin.referred(dw.AT_type)
        for _ in range(limits.REFERENCE_DEPTH):
            if described is not None and described.tag in _TRANSPARENT:
                described = described.referred(dw.AT_type)
        if described is not None and described.tag in _POINTERS:
            self.kind = POINTER
        elif described is not None and described.tag == dw.TAG_base_type:
            size = described.number(dw.AT_byte_size) or 0
            if 0 < size <= self.size:
                self.kind, self.size = _KINDS.get(described.number(dw.AT_encoding) or 0), size


def _last_origin(entry: Entry) -> Entry:
    for _ in range(limits.REFERENCE_DEPTH):
        entry = entry.referred(dw.AT_abstract_origin) or entry
    return entry


def _parameter_entries(function: Entry) -> list[Entry]:
    entries: list[Entry] = []
    for child in function.children():
        entries += child.children() if child.tag == dw.TAG_GNU_formal_parameter_pack else [child]
    return [entry for entry in entries if entry.tag == dw.TAG_formal_parameter]


def parameters_of(function: Entry) -> list[Parameter]:
    """In the order of the source, which a clone's own entries need not keep."""
    parameters = [Parameter(entry) for entry in _parameter_entries(function)]
    return sorted(parameters, key=lambda parameter: parameter.origin.offset)
