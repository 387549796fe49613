"""Instructions as capstone prints them."""

from typing import Final, final

from callsites.isa.decoding import ROW_BYTES, decoded_rows

# Where the fields lie in capstone's `cs_insn`.
_SIZE_AT: Final = 16
_MNEMONIC_AT: Final = 42
_OPERANDS_AT: Final = 74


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
    rows, instructions = decoded_rows(arch, code, address), []
    for row in range(0, len(rows), ROW_BYTES):
        size = int(rows[row + _SIZE_AT]) + int(rows[row + _SIZE_AT + 1])  # In either byte order.
        mnemonic, operands = _text(rows, row + _MNEMONIC_AT), _text(rows, row + _OPERANDS_AT)
        instructions.append(Instruction(address, size, mnemonic, operands))
        address += size
    return instructions


def _text(rows: bytes, start: int) -> str:
    end = start
    while rows[end] != 0:
        end += 1
    return rows[start:end].decode()
