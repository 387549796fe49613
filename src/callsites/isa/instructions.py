"""Instructions as capstone prints them."""

from collections.abc import Callable
from typing import final


@final
class Instruction:
    def __init__(self, address: int, size: int, mnemonic: str, operands: str) -> None:
        self.address = address
        self.size = size
        self.mnemonic = mnemonic
        self.operands = operands

    def __str__(self) -> str:
        return f"{self.mnemonic} {self.operands}".rstrip()


def disassemble(arch: str, code: bytes, address: int) -> list[Instruction]:
    """The instructions up to the first that capstone does not know."""
    from callsites.isa.decoding import decode  # Many backtraces need no instruction's meaning.

    return [
        Instruction(at, size, name, operands)
        for at, size, name, operands in decode(arch, code, address)
    ]


def last_write(
    instructions: list[Instruction], register: str, whole: Callable[[str], str], readers: set[str]
) -> Instruction | None:
    """The last instruction, other than `readers`, whose first operand is part of `register`."""
    for instruction in reversed(instructions):
        written = instruction.operands.partition(",")[0]
        if whole(written) == register and instruction.mnemonic not in readers:
            return instruction
    return None
