"""What an instruction does to general registers and memory, in terms that architectures share.

Whatever these cannot express makes its destination unknown.
"""

from typing import NamedTuple


class Move(NamedTuple):
    """`target = source + offset`, cut to `bits`. Without a source, a constant."""

    target: int
    source: int | None
    offset: int = 0
    bits: int = 64
    is_signed: bool = False


class MoveAddress(NamedTuple):
    """`target` gets an address in the same module."""

    target: int
    address: int


class Select(NamedTuple):
    target: int
    choices: tuple[int | None, ...]


class Load(NamedTuple):
    target: int
    base: int
    offset: int
    bits: int


class Store(NamedTuple):
    """Without a source, the value is unknown. Without a size, so is the extent."""

    source: int | None
    base: int
    offset: int
    size: int | None


class Clobber(NamedTuple):
    registers: tuple[int, ...]


class Call(NamedTuple):
    """It destroys the registers that the ABI does not preserve."""


class Jump(NamedTuple):
    """Without a target, it is indirect."""

    target: int | None
    is_conditional: bool = False


class Return(NamedTuple):
    """Or a trap."""


Effect = Move | MoveAddress | Select | Load | Store | Clobber | Call | Jump | Return

SCRATCH = 63
"""A register of our own, for an address that an instruction computes on the way."""
