"""Instructions as capstone prints them, and the constants that flow through a small function."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import capstone


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str

    def __str__(self) -> str:
        return f"{self.mnemonic} {self.operands}".rstrip()


@cache
def _decoder(arch: str) -> "capstone.Cs":
    import capstone  # It takes longer to import than most backtraces take to make.

    if arch == "x86_64":
        return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def disassemble(arch: str, code: bytes, address: int) -> list[Instruction]:
    """The instructions up to the first that capstone does not know."""
    return [Instruction(*row) for row in _decoder(arch).disasm_lite(code, address)]


def last_write(
    instructions: list[Instruction], register: str, whole: Callable[[str], str], readers: set[str]
) -> Instruction | None:
    """The last instruction, other than `readers`, whose first operand is part of `register`."""
    for instruction in reversed(instructions):
        written = instruction.operands.partition(",")[0]
        if whole(written) == register and instruction.mnemonic not in readers:
            return instruction
    return None


Constants = dict[str, frozenset[int]]
"""For each register whose value is known, the values that it may hold."""

Step = Callable[[Instruction, Constants], list[int] | None]
"""Applies an instruction to the constants, and tells which addresses may run next.

A return has none. None means that the instruction goes somewhere unknown.
"""


def returned_constants(
    instructions: list[Instruction], step: Step, register: str
) -> frozenset[int] | None:
    """Every value that a function can return in `register`, or None if one is not a constant."""
    by_address = {instruction.address: instruction for instruction in instructions}
    pending = [instruction.address for instruction in instructions[:1]]
    before: dict[int, Constants] = {address: {} for address in pending}
    returned: frozenset[int] = frozenset()
    while pending:
        address = pending.pop()
        constants = dict(before[address])
        following = step(by_address[address], constants) if address in by_address else None
        if following is None or (not following and register not in constants):
            return None
        if not following:
            returned |= constants[register]
        for successor in following:
            known = before.get(successor, constants)
            merged = {name: known[name] | constants[name] for name in known if name in constants}
            if any(len(values) > len(instructions) for values in merged.values()):
                return None  # A loop that counts.
            if merged != before.get(successor):
                before[successor] = merged
                pending.append(successor)
    return returned or None


def assign(constants: Constants, register: str, *choices: frozenset[int] | None) -> None:
    """Give `register` any of the values of any of the choices."""
    known = [values for values in choices if values is not None]
    if len(known) == len(choices):
        constants[register] = frozenset().union(*known)
    else:
        constants.pop(register, None)
