"""The types through which a program reaches function pointers: fields, methods and signatures."""

from typing import Final, NamedTuple

from callsites.dwarf import constants as dw
from callsites.dwarf.declarations import described_by
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.parameters import underlying
from callsites.dwarf.ranges import contains, entry_ranges, location_at
from callsites.dwarf.units import Entry, Unit
from callsites.model import limits

_POINTERS: Final = (dw.TAG_pointer_type, dw.TAG_reference_type, dw.TAG_rvalue_reference_type)
_RECORDS: Final = (dw.TAG_structure_type, dw.TAG_class_type)


class FieldType(NamedTuple):
    """What lies at some offset in an object."""

    type: Entry | None
    field: str | None
    """As `record.member`, of the innermost record that holds it. Its size stands for no name."""


def type_of(entry: Entry) -> Entry | None:
    return underlying(described_by(entry, dw.AT_type).referred(dw.AT_type))


def pointee(described: Entry | None) -> Entry | None:
    return type_of(described) if described is not None and described.tag in _POINTERS else None


def member_at(described: Entry | None, offset: int) -> FieldType:
    """Looks through nested records and arrays, down to a scalar."""
    field: str | None = None
    for _ in range(limits.REFERENCE_DEPTH):
        if described is None or offset < 0:
            break
        if described.tag == dw.TAG_array_type:
            described = type_of(described)
            offset %= _size(described) or 1
        elif described.tag not in _RECORDS:
            return FieldType(described, field) if offset == 0 else FieldType(None, None)
        else:
            members = [each for each in _parts(described) if _offset(each) <= offset]
            if not members:
                break
            member = max(members, key=_offset)
            record = described.string(dw.AT_name) or _size(described)
            name = member.string(dw.AT_name)
            field = f"{record}.{name}" if name else None
            described, offset = type_of(member), offset - _offset(member)
    return FieldType(None, None)


def member_of_variable(variable: Entry, offset: int) -> FieldType:
    """Nothing is known past the variable's end, where another unit's may lie."""
    described = type_of(variable)
    return member_at(described, offset) if offset < _size(described) else FieldType(None, None)


def _parts(record: Entry) -> list[Entry]:
    return [each for each in record.children() if each.has(dw.AT_data_member_location)]


def _offset(member: Entry) -> int:
    is_computed = member.block(dw.AT_data_member_location) is not None
    return 1 << 32 if is_computed else member.number(dw.AT_data_member_location) or 0


def _size(described: Entry | None) -> int:
    """Zero if it is not known."""
    elements = 1
    for _ in range(limits.REFERENCE_DEPTH):
        if described is None:
            break
        if described.tag != dw.TAG_array_type:
            word = described.unit.encoding.address_size if described.tag in _POINTERS else 0
            return elements * (described.number(dw.AT_byte_size) or word)
        for dimension in described.children():
            last = dimension.number(dw.AT_upper_bound)
            elements *= (dimension.number(dw.AT_count) or 0) if last is None else last + 1
        described = type_of(described)
    return 0


def method_in_slot(record: Entry | None, slot: int) -> str | None:
    """The name of the virtual method with this number in a class's vtable."""
    for _ in range(limits.REFERENCE_DEPTH):
        if record is None or record.tag not in _RECORDS:
            break
        children = record.children()
        for child in children:
            operations = _operations(child, child.block(dw.AT_vtable_elem_location))
            if operations and operations[0].operands[:1] == [slot]:
                return child.string(dw.AT_name)
        bases = [c for c in children if c.tag == dw.TAG_inheritance and not _offset(c)]
        record = type_of(bases[0]) if bases else None
    return None


def shape_of(function: Entry | None) -> str | None:
    """A letter for the result and for each parameter. Casts between pointers do not change it."""
    if function is None or function.tag not in (dw.TAG_subprogram, dw.TAG_subroutine_type):
        return None
    for _ in range(limits.REFERENCE_DEPTH):
        function = function.referred(dw.AT_abstract_origin) or function
    parameters = [each for each in function.children() if each.tag == dw.TAG_formal_parameter]
    return _letter(type_of(function)) + "".join([_letter(type_of(each)) for each in parameters])


def _letter(described: Entry | None) -> str:
    if described is None:
        return "v"
    if described.tag in _POINTERS:
        return "p"
    return (
        "f" if described.number(dw.AT_encoding) == dw.ATE_float else str(min(9, _size(described)))
    )


def _operations(entry: Entry, expression: bytes | None) -> list[Operation]:
    return decode(expression or b"", entry.unit.encoding, entry.unit.file.big_endian)


def variables_in_registers(function: Entry, address: int) -> list[tuple[int, Entry]]:
    """The function's parameters and variables that are in a register at an address, with it."""
    found: list[tuple[int, Entry]] = []
    pending = function.children()
    while pending:
        entry = pending.pop()
        if entry.tag in (dw.TAG_lexical_block, dw.TAG_inlined_subroutine):
            if not entry.has(dw.AT_low_pc) or contains(entry_ranges(entry), address):
                pending += entry.children()
        elif entry.tag in (dw.TAG_variable, dw.TAG_formal_parameter):
            operations = _operations(entry, location_at(entry, dw.AT_location, address))
            register = operations[0].register if len(operations) == 1 else None
            if register is not None and not operations[0].is_based:
                found.append((register, entry))
    return found


def static_variables(unit: Unit) -> list[tuple[int, Entry]]:
    """The variables that a unit defines at fixed addresses, with those, in their order."""
    found: list[tuple[int, Entry]] = []
    pending = unit.root().children()
    while pending:
        entry = pending.pop()
        if entry.tag in (dw.TAG_subprogram, dw.TAG_namespace):
            pending += entry.children()
        is_variable = entry.tag == dw.TAG_variable
        operations = _operations(entry, entry.block(dw.AT_location)) if is_variable else []
        if len(operations) == 1 and operations[0].opcode == dw.OP_addr:
            found.append((operations[0].operands[0], entry))
        elif len(operations) == 1 and operations[0].opcode in (dw.OP_addrx, dw.OP_GNU_addr_index):
            found.append((unit.indexed_address(operations[0].operands[0]), entry))
    return sorted(found, key=lambda pair: pair[0])
