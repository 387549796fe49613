"""The stack machine that gives a DWARF expression its value."""

import operator
from collections.abc import Callable
from typing import Final

from mypy_extensions import mypyc_attr

from callsites.dwarf import constants as dw
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.forms import Encoding
from callsites.model import limits
from callsites.model.errors import DamagedDataError

_UNSIGNED: Final[dict[int, Callable[[int, int], int]]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1D: operator.mod,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, count: value << min(count, 64),
    0x25: lambda value, count: value >> min(count, 64),
    0x27: operator.xor,
}
_SIGNED: Final[dict[int, Callable[[int, int], int]]] = {
    0x1B: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    0x26: lambda value, count: value >> min(abs(count), 64),
    0x29: operator.eq,
    0x2A: operator.ge,
    0x2B: operator.gt,
    0x2C: operator.le,
    0x2D: operator.lt,
    0x2E: operator.ne,
}
_UNARY: Final[dict[int, Callable[[int], int]]] = {
    0x19: abs,
    0x1F: operator.neg,
    0x20: operator.invert,
}


@mypyc_attr(allow_interpreted_subclasses=True)
class Machine:
    """What an expression may ask about. None means that it is not known."""

    def register(self, number: int) -> int | None:
        return None

    def memory(self, address: int, size: int) -> int | None:
        return None

    def special(self, operation: Operation) -> int | None:
        """The value of an address, an entry value, the frame base or the like."""
        return None


def evaluate(
    expression: bytes, encoding: Encoding, machine: Machine, initial: int | None = None
) -> int | None:
    """The value on top of the stack. A register location counts as the register's value."""
    try:
        operations = decode(expression, encoding, big_endian=False)
        return _run(
            operations, encoding.address_size, machine, [] if initial is None else [initial]
        )
    except (DamagedDataError, LookupError, ZeroDivisionError):
        return None


def _run(operations: list[Operation], word: int, machine: Machine, stack: list[int]) -> int | None:
    sign = 1 << (word * 8 - 1)
    numbers = {operation.offset: number for number, operation in enumerate(operations)}
    numbers[operations[-1].end] = len(operations)
    position = 0
    for _ in range(limits.EXPRESSION_STEPS):
        if position == len(operations):
            return stack[-1]
        operation = operations[position]
        opcode = operation.opcode
        position += 1
        if opcode == dw.OP_skip or (opcode == dw.OP_bra and stack.pop()):
            position = numbers[operation.end + operation.operands[0]]
        elif opcode == dw.OP_drop:
            stack.pop()
        elif opcode in (dw.OP_swap, dw.OP_rot):
            stack.insert(-1 if opcode == dw.OP_swap else -2, stack.pop())
        elif opcode not in (dw.OP_bra, dw.OP_nop, dw.OP_stack_value):
            value = _result(operation, word, sign, machine, stack)
            if value is None:
                return None
            stack.append(value & (2 * sign - 1))
    return None


def _result(
    operation: Operation, word: int, sign: int, machine: Machine, stack: list[int]
) -> int | None:
    opcode, register = operation.opcode, operation.register
    if dw.OP_lit0 <= opcode < dw.OP_reg0:
        return opcode - dw.OP_lit0
    if dw.OP_const1u <= opcode <= dw.OP_consts:
        return operation.operands[0]
    if register is not None and opcode <= dw.OP_bregx:
        value = machine.register(register)
        return None if value is None else value + operation.register_offset
    if opcode in (dw.OP_dup, dw.OP_over, dw.OP_pick):
        return stack[-1 - (operation.operands[0] if opcode == dw.OP_pick else opcode == dw.OP_over)]
    if opcode in (dw.OP_deref, dw.OP_deref_size):
        return machine.memory(stack.pop(), word if opcode == dw.OP_deref else operation.operands[0])
    if opcode == dw.OP_plus_uconst:
        return stack.pop() + operation.operands[0]
    if opcode in _UNARY:
        return _UNARY[opcode]((stack.pop() ^ sign) - sign)
    if opcode in _UNSIGNED:
        right = stack.pop()
        return _UNSIGNED[opcode](stack.pop(), right)
    if opcode in _SIGNED:
        right = (stack.pop() ^ sign) - sign
        return _SIGNED[opcode]((stack.pop() ^ sign) - sign, right)
    return machine.special(operation)
