"""What was passed to a function, which need not be what its parameters hold now."""

from callsites.backtrace.dump.activation import Activation, Trust
from callsites.dataflow.tracer import AtEntry, Low
from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.parameters import POINTER, SIGNED, Parameter
from callsites.dwarf.ranges import location_at
from callsites.model.errors import DamagedDataError
from callsites.model.frames import Argument

_TRUST = Trust.OWN_FRAME


def arguments_of(activation: Activation) -> tuple[Argument, ...]:
    arguments = []
    for parameter in activation.dataflow.parameters:
        try:
            value = _passed(activation, parameter) if parameter.kind else None
        except DamagedDataError:
            value = None
        if value is not None:
            sign = (parameter.kind == SIGNED) << (8 * parameter.size - 1)
            value = (value % 256**parameter.size ^ sign) - sign
        arguments.append(Argument(parameter.name or "", value, parameter.kind == POINTER))
    return tuple(arguments)


def _passed(activation: Activation, parameter: Parameter) -> int | None:
    entry, unit = parameter.entry, parameter.entry.unit
    form = entry.form(dw.AT_const_value)
    if form is not None:
        return None if forms.is_block(form) else entry.number(dw.AT_const_value)
    expression = location_at(entry, dw.AT_location, activation.body.function.entry)
    operations = decode(expression or b"", unit.encoding, unit.file.big_endian)
    if not expression or not operations:
        return None
    first, bits = operations[0], 8 * parameter.size
    if first.opcode == dw.OP_GNU_parameter_ref and len(operations) == 2:
        return _removed(activation, unit.offset + first.operands[0], bits)
    if operations[-1].opcode == dw.OP_stack_value:
        reads_registers = any(operation.register is not None for operation in operations)
        return (
            None
            if reads_registers
            else activation.evaluate(expression, unit, Trust.READ_ONLY, bits)
        )
    if len(operations) > 1:
        return None
    if first.register is not None and not first.is_based:
        return activation.entry_value(first.register, bits, _TRUST)
    return _from_stack(activation, first, parameter.size)


def _removed(activation: Activation, formal: int, bits: int) -> int | None:
    """A clone is not passed what it does not use, but the call site says what that was."""
    caller = activation.entered_by
    for passed in caller.site.parameters() if caller and caller.site else ():
        named = passed.entry.reference(
            passed.entry.either(dw.AT_call_parameter, dw.AT_abstract_origin)
        )
        if caller and named and named[1] == formal and passed.value:
            return caller.evaluate(passed.value, passed.entry.unit, _TRUST, bits)
    return None


def _from_stack(activation: Activation, location: Operation, size: int) -> int | None:
    """It was passed on the stack or, without optimisation, put there by the prologue."""
    process, address = activation.process, activation.address
    base = activation.frame_base(_TRUST) if location.opcode == dw.OP_fbreg else None
    if base is None or activation.cfa is None or address is None:
        return None
    place = base + location.operands[0]
    slot = place - activation.cfa + process.abi.frame_at_entry[1]
    values = activation.dataflow.values(address, whole=True)
    if place >= activation.cfa:
        is_untouched = (
            values.is_whole and values.is_private(slot) and not values.is_written(slot, size)
        )
        return process.number(place, size) if is_untouched else None
    stored = values.first_stored.get(slot)
    stored = stored.term if isinstance(stored, Low) else stored
    return (
        activation.entry_value(stored.register, 8 * size, _TRUST)
        if isinstance(stored, AtEntry)
        else None
    )
