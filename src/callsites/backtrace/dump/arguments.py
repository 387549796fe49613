"""What was passed to a function, which need not be what its parameters hold now.

A parameter's location at the entry may already reflect an assignment that needed no instruction.
So it counts only where it is the place in which the calling convention passes that parameter.
"""

import contextlib
from itertools import pairwise
from typing import NamedTuple

from callsites.backtrace.dump.activation import Activation, Trust
from callsites.dataflow.terms import AtEntry, Low
from callsites.dwarf import constants as dw
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.parameters import POINTER, SIGNED, Parameter, may_return_in_memory
from callsites.dwarf.ranges import location_at
from callsites.index.symbolize import declaration_of
from callsites.model.errors import DamagedDataError
from callsites.model.frames import Argument
from callsites.process.memory import Process
from callsites.process.texts import name_at, text_at

_TRUST = Trust.OWN_FRAME


class _Arrival(NamedTuple):
    """Where DWARF says that a parameter came in: in a register, or at an address on the stack."""

    position: int
    """Among the registers that pass integers, and then the words on the stack."""
    register: int | None = None
    address: int | None = None


def arguments_of(activation: Activation, with_strings: bool) -> tuple[Argument, ...]:
    parameters = activation.values.parameters
    try:
        values = _values(activation, parameters)
    except DamagedDataError:
        values = [None] * len(parameters)
    return tuple(
        _argument(parameter, value, activation.process, with_strings)
        for parameter, value in zip(parameters, values, strict=True)
    )


def _argument(
    parameter: Parameter, value: int | None, process: Process, with_strings: bool
) -> Argument:
    is_pointer, label, text = parameter.kind == POINTER, None, None
    if value is not None:
        sign = 1 << (8 * parameter.size - 1) if parameter.kind == SIGNED else 0
        value = (value % 256**parameter.size ^ sign) - sign
        with contextlib.suppress(DamagedDataError):
            label = name_at(process, value) if is_pointer else parameter.name_of(value)
            text = text_at(process, value) if with_strings and parameter.is_string() else None
    return Argument(parameter.name or "", value, is_pointer, label, text)


def _values(activation: Activation, parameters: list[Parameter]) -> list[int | None]:
    function = activation.body.function
    symbol = function.symbol.name if function.symbol else ""
    if ".part." in symbol or ".cold." in symbol:  # It is entered midway through the source's.
        return [None] * len(parameters)
    locations = [_location(activation, parameter) for parameter in parameters]
    arrivals = [_arrival(activation, location) for location in locations]
    # GCC's lists start with the location before any assignment, if it writes them with views.
    is_gcc_clone = "." in symbol and _is_from_gcc(activation)
    if not is_gcc_clone:
        arrivals = _conventional(activation, parameters, locations, arrivals)
    elif not _is_in_order(arrivals):
        return [None] * len(parameters)
    if activation.body.module.twins.is_shared(function):
        arrivals = [each if each and _is_used(activation, each) else None for each in arrivals]
    values: list[int | None] = []
    for parameter, location, arrival in zip(parameters, locations, arrivals, strict=True):
        if parameter.kind is None:
            values.append(None)
        elif arrival is not None:
            values.append(_arrived(activation, arrival, parameter.size))
        else:
            values.append(_folded_in(activation, parameter, location) if is_gcc_clone else None)
    return values


def _is_in_order(arrivals: list[_Arrival | None]) -> bool:
    """GCC can give a parameter that it took out of a clone the register that it had before."""
    return all(a < b for a, b in pairwise(each.position for each in arrivals if each))


def _is_used(activation: Activation, arrival: _Arrival) -> bool:
    """Twins agree only on the arguments that their code reads. Callers may not pass the others."""
    entry = activation.body.function.entry
    trace = activation.values.trace(entry, whole=True)
    return bool(trace and arrival.register is not None and trace.is_live(arrival.register, entry))


def _is_from_gcc(activation: Activation) -> bool:
    subprogram = activation.body.function.subprogram
    return subprogram is not None and subprogram.owner.is_from_gcc


def _location(activation: Activation, parameter: Parameter) -> list[Operation]:
    entry, unit = parameter.entry, parameter.entry.unit
    expression = location_at(entry, dw.AT_location, activation.body.function.entry)
    return decode(expression or b"", unit.encoding, unit.file.big_endian)


def _argument_registers(activation: Activation) -> tuple[int, ...]:
    own = activation.body.module.conventions.at(activation.body.function.entry).arguments
    return activation.process.abi.arguments if own is None else own


def _arrival(activation: Activation, location: list[Operation]) -> _Arrival | None:
    if len(location) != 1:
        return None
    abi, registers, (operation,) = activation.process.abi, _argument_registers(activation), location
    register = None if operation.is_based else operation.register
    base = activation.frame_base(_TRUST) if operation.opcode == dw.OP_fbreg else None
    if base is not None and activation.cfa is not None and activation.address is not None:
        place = base + operation.operands[0]
        if place >= activation.cfa:
            return _Arrival(len(registers) + (place - activation.cfa) // abi.word, address=place)
        # Without optimisation, the prologue stores each argument in a slot.
        trace = activation.values.trace(activation.address, whole=True)
        stored = trace and trace.first_stored.get(place - activation.cfa + abi.frame_at_entry[1])
        stored = stored.term if isinstance(stored, Low) else stored
        register = stored.register if isinstance(stored, AtEntry) else None
    return _Arrival(registers.index(register), register) if register in registers else None


def _conventional(
    activation: Activation,
    parameters: list[Parameter],
    locations: list[list[Operation]],
    arrivals: list[_Arrival | None],
) -> list[_Arrival | None]:
    """The arrivals that agree with the calling convention. The others become None."""
    subprogram = activation.body.function.subprogram
    assert subprogram is not None
    if subprogram.convention not in (dw.CC_normal, dw.CC_nocall):
        return [None] * len(parameters)
    declaration = declaration_of(activation.body.function)
    is_external = declaration is not None and declaration.is_external
    # LLVM drops the unused and the constant parameters of a function that no other file sees.
    may_be_changed = subprogram.convention == dw.CC_nocall or not (
        _is_from_gcc(activation) or is_external
    )
    first, last = 0, int(may_return_in_memory(subprogram.entry))
    agreeing: list[_Arrival | None] = []
    is_regular = True
    for parameter, location, arrival in zip(parameters, locations, arrivals, strict=True):
        if arrival is not None and parameter.kind and first <= arrival.position <= last:
            first = last = arrival.position + 1
            agreeing.append(arrival)
            continue
        is_placed = bool(location) or parameter.entry.has(dw.AT_const_value)
        is_regular = is_regular and not (parameter.kind and is_placed)
        first += 0 if may_be_changed else parameter.words[0]
        last += parameter.words[1]
        agreeing.append(None)
    positions = [arrival.position for arrival in arrivals if arrival is not None]
    if may_be_changed and not is_regular:
        return [None] * len(parameters)
    if first == last:  # Each parameter's position was known exactly.
        return agreeing
    return [each if each and positions.count(each.position) == 1 else None for each in agreeing]


def _arrived(activation: Activation, arrival: _Arrival, size: int) -> int | None:
    if arrival.register is not None:
        return activation.entry_value(arrival.register, 8 * size, _TRUST)
    process, address = activation.process, activation.address
    trace = None if address is None else activation.values.trace(address, whole=True)
    if trace is None or arrival.address is None or activation.cfa is None or activation.is_smashed:
        return None
    slot = arrival.address - activation.cfa + process.abi.frame_at_entry[1]
    is_seen = address is not None and activation.values.state_at(address, whole=True) is not None
    is_untouched = is_seen and trace.is_private(slot) and not trace.is_written(slot, size)
    return process.number(arrival.address, size) if is_untouched else None


def _folded_in(
    activation: Activation, parameter: Parameter, location: list[Operation]
) -> int | None:
    """A clone is not passed what it does not use, but its caller's DWARF says what that was.

    A DW_AT_const_value is no evidence: GCC gives the value after an assignment to the parameter.
    """
    unit, bits = parameter.entry.unit, 8 * parameter.size
    caller = activation.entered_by
    if len(location) != 2 or location[0].opcode != dw.OP_GNU_parameter_ref or caller is None:
        return None
    for passed in caller.site.parameters() if caller.site else ():
        attribute = passed.entry.either(dw.AT_call_parameter, dw.AT_abstract_origin)
        named = passed.entry.reference(attribute)
        if named and named[1] == unit.offset + location[0].operands[0] and passed.value:
            return caller.evaluate(passed.value, passed.entry.unit, _TRUST, bits)
    return None
