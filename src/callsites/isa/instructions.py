"""Instructions as capstone prints them."""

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

    family, mode = {
        "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
        "x86": (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
        "arm64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
        "arm": (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
        "thumb": (capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB),
        "riscv64": (capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC),
    }[arch]
    return capstone.Cs(family, mode)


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
