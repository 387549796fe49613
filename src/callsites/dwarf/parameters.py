"""A function's formal parameters, and as much of their types as printing a number needs."""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.declarations import described_by
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.forms import is_block
from callsites.dwarf.units import Entry
from callsites.model import limits
from callsites.model.errors import DamagedDataError

CANONICAL: Final = -1
"""Stands for the canonical frame address, where a register's number would."""
POINTER: Final = "pointer"
SIGNED: Final = "signed"
UNSIGNED: Final = "unsigned"

_POINTERS: Final = (dw.TAG_pointer_type, dw.TAG_reference_type, dw.TAG_rvalue_reference_type)
_MOST_SCOPES: Final = 64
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
        described = underlying(self.origin.referred(dw.AT_type))
        self.words = (0, 4)
        """How many of the integer registers, or of the words after them, it may take."""
        if described is not None and described.tag in _POINTERS:
            self.kind, self.words = POINTER, (1, 1)
        elif described is not None and described.tag == dw.TAG_base_type:
            size, encoding = (
                described.number(dw.AT_byte_size) or 0,
                described.number(dw.AT_encoding),
            )
            if 0 < size <= self.size and encoding in _KINDS:
                self.kind, self.size, self.words = _KINDS[encoding or 0], size, (1, 1)
            elif size <= 8 and encoding == dw.ATE_float:
                self.words = (0, 0)

    def is_string(self) -> bool:
        """Whether it points to `char`."""
        pointer = underlying(self.origin.referred(dw.AT_type))
        if pointer is None or pointer.tag != dw.TAG_pointer_type:
            return False
        pointee = underlying(pointer.referred(dw.AT_type))
        return pointee is not None and pointee.string(dw.AT_name) == "char"

    def name_of(self, value: int) -> str | None:
        """The enumerator or the boolean that has this value in its type."""
        described = self.origin.referred(dw.AT_type)
        for _ in range(limits.REFERENCE_DEPTH):
            if described is None or described.tag not in _TRANSPARENT:
                break
            if described.tag == dw.TAG_enumeration_type:
                for enumerator in described.children():
                    number = enumerator.number(dw.AT_const_value)
                    if number is not None and (number - value) % (1 << 8 * self.size) == 0:
                        return enumerator.string(dw.AT_name)
            described = described.referred(dw.AT_type)
        if described is None or described.number(dw.AT_encoding) != dw.ATE_boolean:
            return None
        return {0: "false", 1: "true"}.get(value)

    def home(self) -> int | None:
        """Its offset from the frame base, if it lies there for the whole function."""
        return _home(self.entry)


def _home(variable: Entry) -> int | None:
    operation = _only_operation(variable, dw.AT_location)
    is_in_frame = operation is not None and operation.opcode == dw.OP_fbreg
    return operation.operands[0] if operation is not None and is_in_frame else None


def lowest_aggregate(function: Entry) -> int | None:
    """Where the lowest of its structures and arrays starts, as an offset from the frame base.

    None also if one of them has a list of places, and so may lie lower.
    """
    homes, scopes = list[int](), [function]
    for scope in scopes:
        for entry in scope.children():
            form = entry.form(dw.AT_location)
            if entry.tag in (dw.TAG_lexical_block, dw.TAG_inlined_subroutine):
                scopes.append(entry)
            elif form is not None and _is_aggregate(entry):
                if not is_block(form):
                    return None
                home = _home(entry)
                homes += [] if home is None else [home]
        if len(scopes) > _MOST_SCOPES:
            return None
    return min(homes, default=None)


def _is_aggregate(variable: Entry) -> bool:
    return _is_compound(underlying(_last_origin(variable).referred(dw.AT_type)))


def _is_compound(described: Entry | None) -> bool:
    if described is None:
        return False
    return described.tag != dw.TAG_base_type and described.tag not in _POINTERS


def underlying(described: Entry | None) -> Entry | None:
    """The type behind any typedefs and qualifiers."""
    for _ in range(limits.REFERENCE_DEPTH):
        if described is not None and described.tag in _TRANSPARENT:
            described = described.referred(dw.AT_type)
    return described


def _only_operation(entry: Entry, attribute: int) -> Operation | None:
    unit, form = entry.unit, entry.form(attribute)
    try:
        expression = entry.block(attribute) if form is not None and is_block(form) else None
        operations = decode(expression or b"", unit.encoding, unit.file.big_endian)
    except DamagedDataError:
        return None
    return operations[0] if len(operations) == 1 else None


def frame_base_register(function: Entry) -> int | None:
    """The register that is the function's frame base, or CANONICAL."""
    operation = _only_operation(function, dw.AT_frame_base)
    if operation is None or operation.is_based:
        return None
    return CANONICAL if operation.opcode == dw.OP_call_frame_cfa else operation.register


def signature_of(function: Entry) -> list[int | None]:
    """Where the types of its result and its parameters are. Equal only for equal types."""
    parameters = [each.origin for each in parameters_of(_last_origin(function))]
    typed = [described_by(function, dw.AT_type), *parameters]
    described = [each.referred(dw.AT_type) for each in typed]
    return [None if each is None else each.offset for each in described]


def may_return_in_memory(function: Entry) -> bool:
    """Whether its caller may pass, before the other arguments, a pointer to room for the result."""
    return _is_compound(underlying(described_by(function, dw.AT_type).referred(dw.AT_type)))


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
