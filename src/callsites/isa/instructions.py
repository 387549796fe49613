"""Instructions as capstone prints them."""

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
