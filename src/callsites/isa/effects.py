"""What an instruction does to general registers and memory, in terms that architectures share.

Whatever these cannot express makes its destination unknown.
"""

from typing import Final, final


@final
class Move:
    """`target = source + offset`, cut to `bits`. Without a source, a constant."""

    def __init__(
        self,
        target: int,
        source: int | None,
        offset: int = 0,
        bits: int = 64,
        is_signed: bool = False,
    ) -> None:
        self.target = target
        self.source = source
        self.offset = offset
        self.bits = bits
        self.is_signed = is_signed


@final
class MoveAddress:
    """`target` gets an address in the same module."""

    def __init__(self, target: int, address: int) -> None:
        self.target = target
        self.address = address


@final
class Select:
    def __init__(self, target: int, choices: tuple[int | None, ...]) -> None:
        self.target = target
        self.choices = choices


@final
class Load:
    def __init__(self, target: int, base: int, offset: int, bits: int) -> None:
        self.target = target
        self.base = base
        self.offset = offset
        self.bits = bits


@final
class Store:
    """Without a source, the value is unknown. Without a size, so is the extent."""

    def __init__(self, source: int | None, base: int, offset: int, size: int | None) -> None:
        self.source = source
        self.base = base
        self.offset = offset
        self.size = size


@final
class Clobber:
    def __init__(self, registers: tuple[int, ...]) -> None:
        self.registers = registers


@final
class CallOut:
    """It destroys the registers that the ABI does not preserve."""


@final
class Jump:
    """Without a target, it is indirect."""

    def __init__(self, target: int | None, is_conditional: bool = False) -> None:
        self.target = target
        self.is_conditional = is_conditional


@final
class Return:
    """Or a trap."""


Effect = Move | MoveAddress | Select | Load | Store | Clobber | CallOut | Jump | Return

SCRATCH: Final = 63
"""A register of our own, for an address that an instruction computes on the way."""
