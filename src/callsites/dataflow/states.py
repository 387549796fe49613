"""What the tracer knows between two instructions, and its notes on each instruction."""

from __future__ import annotations

from typing import Final, final

from callsites.dataflow.terms import Term
from callsites.isa.effects import Effect

_NO_SLOTS: Final[dict[int, tuple[int, Term]]] = {}
_NO_LIMITS: Final[dict[Term, int]] = {}
_NO_REGISTERS: Final[frozenset[int]] = frozenset()


@final
class State:
    """What is known between two instructions. Only `registers` is ever changed in place."""

    def __init__(self, registers: list[Term]) -> None:
        self.registers = registers
        self.slots = _NO_SLOTS
        """By distance from the stack pointer at entry: a size, and what was stored."""
        self.limits = _NO_LIMITS
        """The largest value of terms that the code has checked or masked."""
        self.compared: tuple[Term, int] | None = None
        self.unconfirmed = _NO_REGISTERS
        """Registers that a callee of unknown convention may have changed, and that are unused."""

    def copy(self) -> State:
        state = State(self.registers.copy())
        state.slots, state.limits, state.compared = self.slots, self.limits, self.compared
        state.unconfirmed = self.unconfirmed
        return state

    def equals(self, other: State | None) -> bool:
        return (
            other is not None
            and self.registers == other.registers
            and (self.slots is other.slots or self.slots == other.slots)
            and (self.limits is other.limits or self.limits == other.limits)
            and self.compared == other.compared
            and (self.unconfirmed is other.unconfirmed or self.unconfirmed == other.unconfirmed)
        )


@final
class Station:
    """One instruction of a function that is being traced, with the states that arrive there."""

    def __init__(self, address: int, end: int, effects: list[Effect]) -> None:
        self.address = address
        self.end = end
        self.effects = effects
        self.following: Station | None = None
        """The instruction at its end, if that was given."""
        self.is_stale = False
        """What arrives has changed since its effects were last applied."""
        self.is_open = False
        """Code that is not seen can jump here."""
        self.before: State | None = None
        self.run_into: State | None = None
        """What the instruction before it leaves."""
        self._jumped: dict[int, State] | None = None

    def arrive(self, source: Station, state: State) -> None:
        if source.following is self:
            if not state.equals(self.run_into):
                self.run_into, self.is_stale = state, True
            return
        if self._jumped is None:
            self._jumped = {}
        if not state.equals(self._jumped.get(source.address)):
            self._jumped[source.address], self.is_stale = state, True

    @property
    def is_label(self) -> bool:
        return self.is_open or self._jumped is not None

    def arrivals(self) -> list[State]:
        jumped = [] if self._jumped is None else list(self._jumped.values())
        return jumped if self.run_into is None else [self.run_into, *jumped]
