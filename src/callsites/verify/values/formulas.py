"""What a call-site expression says, as far as the expression alone tells."""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.evaluation import Machine, evaluate
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.units import Unit
from callsites.model.errors import DamagedDataError
from callsites.objects.cursor import Cursor

# What a value counts from, where that is no register.
CONSTANT: Final = -1
FRAME_BASE: Final = -2
COMPUTED: Final = -3

_ADDRESSES: Final = (dw.OP_addr, dw.OP_addrx, dw.OP_GNU_addr_index)
_LOADS: Final = (dw.OP_deref, dw.OP_deref_size, 0xA6, 0xF6)  # The last two load a typed value.
# Division, subtraction, most logic, comparisons and branches, and operations on typed values.
_UNTRACED: Final = frozenset(
    [*range(0x1B, 0x1E), 0x1F, 0x21, *range(0x27, 0x30), *range(0xA4, 0xAA)]
)


@final
class Formula:
    """An expression as `base + offset`, or what memory holds there. Any other is COMPUTED."""

    def __init__(self, base: int, offset: int) -> None:
        self.base = base
        self.offset = offset
        self.is_at_entry = False
        """The base is the register as it was when the caller was entered."""
        self.loaded_bits = 0
        self.has_address = False
        self.is_traceable = True
        """It does nothing that the tracer would not follow in the code."""
        self.registers: list[int] = []
        """Those that a debugger reads after the call has begun."""
        self.slots: list[tuple[int, int]] = []
        """The memory that it reads then, each place as a base and an offset."""


def signed(value: int) -> int:
    return value - (1 << 64) if value >> 63 else value


def address_in(operation: Operation, unit: Unit) -> int | None:
    """The address that an operation pushes, if it is one that does."""
    if operation.opcode not in _ADDRESSES:
        return None
    operand = operation.operands[0]
    return operand if operation.opcode == dw.OP_addr else unit.indexed_address(operand)


def is_one_address(expression: bytes, unit: Unit) -> bool:
    """Such expressions seldom repeat, so no memo helps with them."""
    return len(expression) == 1 + unit.encoding.address_size and expression[0] == dw.OP_addr


def entry_register(operation: Operation) -> int | None:
    """The register whose value at entry an operation pushes, if it is one that does."""
    block = operation.block
    if operation.is_entry_value and len(block) == 1 and dw.OP_reg0 <= block[0] < dw.OP_breg0:
        return block[0] - dw.OP_reg0
    return None


@final
class _Addresses(Machine):
    def __init__(self, unit: Unit) -> None:
        self._unit = unit

    def special(self, operation: Operation) -> int | None:
        return address_in(operation, self._unit)


@final
class Formulas:
    """A memo: a binary repeats a few hundred expressions."""

    def __init__(self) -> None:
        self._known: dict[bytes, Formula] = {}

    def of(self, expression: bytes, unit: Unit) -> Formula:
        formula = self._known.get(expression)
        if formula is None:
            try:
                formula = _read(expression, unit)
            except DamagedDataError:
                formula = Formula(COMPUTED, 0)
            if not formula.has_address:
                self._known[expression] = formula
        return formula


def _read(expression: bytes, unit: Unit) -> Formula:
    operations: list[Operation] = []
    if is_one_address(expression, unit):
        address: int | None = Cursor(expression, 1, unit.file.big_endian).unsigned(
            len(expression) - 1
        )
    else:
        operations = decode(expression, unit.encoding, unit.file.big_endian)
        address = address_in(operations[0], unit) if len(operations) == 1 else None
    if address is not None:
        formula = Formula(CONSTANT, signed(address))
        formula.has_address = True
        return formula
    constant = evaluate(expression, unit.encoding, _Addresses(unit))
    formula = _simplified(operations) if constant is None else Formula(CONSTANT, signed(constant))
    for number, operation in enumerate(operations):
        formula.has_address = formula.has_address or operation.opcode in _ADDRESSES
        formula.is_traceable = formula.is_traceable and operation.opcode not in _UNTRACED
        if operation.register is not None:
            formula.registers.append(operation.register)
        if number and operation.opcode in _LOADS:
            place = _simplified(operations[number - 1 : number])
            if place.base != COMPUTED and not place.is_at_entry:
                formula.slots.append((place.base, place.offset))
    return formula


def _simplified(operations: list[Operation]) -> Formula:
    if not operations:
        return Formula(COMPUTED, 0)
    first = operations[0]
    at_entry = entry_register(first)
    if at_entry is not None:
        formula = Formula(at_entry, 0)
        formula.is_at_entry = True
    elif first.opcode == dw.OP_fbreg:
        formula = Formula(FRAME_BASE, first.operands[0])
    elif first.register is not None and first.opcode <= dw.OP_bregx:
        formula = Formula(first.register, first.register_offset)
    else:
        return Formula(COMPUTED, 0)
    for operation in operations[1:]:
        if formula.loaded_bits:
            return Formula(COMPUTED, 0)
        if operation.opcode == dw.OP_plus_uconst:
            formula.offset += operation.operands[0]
        elif operation.opcode in (dw.OP_deref, dw.OP_deref_size):
            formula.loaded_bits = 8 * operation.operands[0] if operation.operands else 64
        else:
            return Formula(COMPUTED, 0)
    return formula
