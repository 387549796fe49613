"""DWARF expressions as text."""

from collections.abc import Callable
from typing import Final

from callsites.dwarf import constants as dw
from callsites.dwarf.descriptions import operation_name
from callsites.dwarf.expressions import Operation, decode
from callsites.dwarf.units import Unit
from callsites.model.errors import DamagedDataError

_INFIX: Final = {
    0x1A: "&", 0x1B: "/", 0x1C: "-", 0x1D: "%", 0x1E: "*", 0x21: "|", 0x22: "+", 0x24: "<<",
    0x25: ">>", 0x26: ">>", 0x27: "^", 0x29: "==", 0x2A: ">=", 0x2B: ">", 0x2C: "<=", 0x2D: "<",
    0x2E: "!=",
}  # fmt: skip
_PREFIX: Final = {0x1F: "-", 0x20: "~", dw.OP_deref: "*", dw.OP_deref_size: "*"}
_LONGEST: Final = 256


def expression_text(expression: bytes, unit: Unit, register_name: Callable[[int], str]) -> str:
    """Its operations, if it is more than arithmetic."""
    stack: list[str] = []
    try:
        for operation in decode(expression[:_LONGEST], unit.encoding, unit.file.big_endian):
            if operation.opcode != dw.OP_stack_value:
                stack.append(_term(operation, stack, unit, register_name))
        return stack[-1].removeprefix("(").removesuffix(")") if stack[-1][0] == "(" else stack[-1]
    except (DamagedDataError, IndexError):
        return f"<{operations_text(expression, unit, register_name)}>"


def operations_text(expression: bytes, unit: Unit, register_name: Callable[[int], str]) -> str:
    """In the standard's own names, as a bug report would have it. Its bytes, if it is damaged."""
    try:
        operations = decode(expression[:_LONGEST], unit.encoding, unit.file.big_endian)
    except DamagedDataError:
        return expression[:_LONGEST].hex(" ")
    texts: list[str] = []
    for operation in operations:
        words, register = [operation_name(operation.opcode)], operation.register
        if register is not None:
            offset = f"{operation.register_offset:+}" if operation.is_based else ""
            words.append(register_name(register) + offset)
        elif operation.is_entry_value:
            words.append(f"({operations_text(operation.block, unit, register_name)})")
        else:
            words += [hex(n) if n > 0xFFF else str(n) for n in operation.operands]
            words += [operation.block.hex()] if operation.block else []
        texts.append(" ".join(words))
    return ", ".join(texts)


def _plus(term: str, offset: int) -> str:
    return f"({term} {'-' if offset < 0 else '+'} {abs(offset)})" if offset else term


def _term(operation: Operation, stack: list[str], unit: Unit, name: Callable[[int], str]) -> str:
    opcode, operands, register = operation.opcode, operation.operands, operation.register
    if register is not None:
        return _plus(name(register), operation.register_offset)
    if dw.OP_lit0 <= opcode < dw.OP_reg0:
        return str(opcode - dw.OP_lit0)
    if dw.OP_const1u <= opcode <= dw.OP_consts:
        return str(operands[0])
    if opcode == dw.OP_addr:
        return hex(operands[0])
    if opcode in (dw.OP_addrx, dw.OP_GNU_addr_index):
        return hex(unit.indexed_address(operands[0]))
    if opcode in (dw.OP_fbreg, dw.OP_plus_uconst):
        return _plus("frame" if opcode == dw.OP_fbreg else stack.pop(), operands[0])
    if operation.is_entry_value:
        return f"{expression_text(operation.block, unit, name)}@entry"
    if opcode in _PREFIX:
        return _PREFIX[opcode] + stack.pop()
    if opcode not in _INFIX:
        raise DamagedDataError("it is more than arithmetic")
    right = stack.pop()
    return f"({stack.pop()} {_INFIX[opcode]} {right})"
