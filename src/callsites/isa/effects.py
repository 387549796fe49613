"""What an instruction does to general registers and memory, in terms that architectures share.

Whatever these cannot express makes its destination unknown.
"""

from collections.abc import Callable
from typing import Final, final

from callsites.isa.instructions import Instruction

_MOST_REMEMBERED: Final = 16_384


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
class Add:
    """`target = left + right * scale`. Without `left`, only the product."""

    def __init__(self, target: int, left: int | None, right: int, scale: int) -> None:
        self.target = target
        self.left = left
        self.right = right
        self.scale = scale


@final
class Select:
    """`target` gets one of some registers. None stands for any other value."""

    def __init__(self, target: int, choices: tuple[int | None, ...]) -> None:
        self.target = target
        self.choices = choices


@final
class Load:
    """`target` gets the `bits` at `base + offset`, extended with zeros."""

    def __init__(self, target: int, base: int, offset: int, bits: int) -> None:
        self.target = target
        self.base = base
        self.offset = offset
        self.bits = bits


@final
class Store:
    """Without a source, the value is unknown. Without a size, so is the extent."""

    def __init__(
        self, source: int | None, base: int, offset: int, size: int | None, value: int | None = None
    ) -> None:
        self.source = source
        self.value = value
        """The constant that is stored, if the instruction holds one."""
        self.base = base
        self.offset = offset
        self.size = size


@final
class Clobber:
    """The registers get values that we do not follow, made from those in `reads`."""

    def __init__(
        self, registers: tuple[int, ...], reads: tuple[int, ...] = (), most: int | None = None
    ) -> None:
        self.registers = registers
        self.reads = reads
        self.most = most
        """No result is larger, as after a mask."""


@final
class Compare:
    """The flags compare a register's low bits with a number. Without both, they are unknown."""

    def __init__(
        self, register: int | None = None, value: int | None = None, bits: int = 64
    ) -> None:
        self.register = register
        self.value = value
        self.bits = bits


@final
class CallOut:
    """A call, to `target` or else to what `through` holds. Neither is set for a system call."""

    def __init__(self, target: int | None, through: int | None = None) -> None:
        self.target = target
        self.through = through


@final
class Jump:
    """A jump, to `target` or else to what `through` holds."""

    def __init__(
        self, target: int | None, condition: str | None = None, through: int | None = None
    ) -> None:
        self.target = target
        self.condition = condition
        """`>`, `>=`, `<` or `<=` if it compares without sign, `?` for any other, None if none."""
        self.through = through


@final
class Return:
    """Control does not go on: a return, or else a trap."""

    def __init__(self, is_trap: bool = False) -> None:
        self.is_trap = is_trap


Effect = (
    Move | MoveAddress | Add | Select | Load | Store | Clobber | Compare | CallOut | Jump | Return
)

SCRATCH: Final = 32
"""A register of our own, for what an instruction computes on the way."""


FIRST_LANE: Final = SCRATCH + 1
LANES: Final = 32
"""The two low words of each vector register follow the general ones, for those who ask."""


@final
class EffectsMemo:
    """Remembers effects by an instruction's text, since few texts differ and parsing is slow.

    The lists are shared, so nobody may change them.
    """

    def __init__(self, parse: Callable[[Instruction], list[Effect]]) -> None:
        self._parse = parse
        self._known: dict[str, list[Effect]] = {}

    def of(self, instruction: Instruction) -> list[Effect]:
        text = instruction.mnemonic + " " + instruction.operands
        found = self._known.get(text)
        if found is None:
            found = self._parse(instruction)
            # These may depend on where the instruction lies.
            if not any(isinstance(effect, (MoveAddress, Jump)) for effect in found):
                if len(self._known) >= _MOST_REMEMBERED:
                    self._known.clear()
                self._known[text] = found
        return found


def reads_of(effect: Effect) -> list[int]:
    """The registers whose values the effect is known to use."""
    read: list[int | None] = []
    if isinstance(effect, Move):
        read = [effect.source]
    elif isinstance(effect, Add):
        read = [effect.left, effect.right]
    elif isinstance(effect, Select):
        read = list(effect.choices)
    elif isinstance(effect, Load):
        read = [effect.base]
    elif isinstance(effect, Store):
        read = [effect.source, effect.base]
    elif isinstance(effect, Clobber):
        read = list(effect.reads)
    elif isinstance(effect, Compare):
        read = [effect.register]
    elif isinstance(effect, (CallOut, Jump)):
        read = [effect.through]
    return [register for register in read if register is not None]


def writes_of(effect: Effect) -> tuple[int, ...]:
    """The registers that the effect sets, apart from those that a callee destroys."""
    if isinstance(effect, (Move, MoveAddress, Add, Select, Load)):
        return (effect.target,)
    return effect.registers if isinstance(effect, Clobber) else ()
