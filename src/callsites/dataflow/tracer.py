"""Where a function's values come from: what each register and stack slot holds, as a term.

Two places with one term hold one value. So a value that a call destroyed in `rdi` is known after
all if its term is also in a register that the call preserves.
"""

from __future__ import annotations

from typing import Final, NamedTuple, final

from callsites.isa.abi import Abi
from callsites.isa.effects import (
    CallOut,
    Clobber,
    Effect,
    Jump,
    Load,
    Move,
    MoveAddress,
    Return,
    Select,
    Store,
)
from callsites.isa.instructions import Instruction
from callsites.isa.protocol import InstructionSet
from callsites.model.records import make_record

_MOST_PASSES: Final = 10
_WHOLE_FRAME: Final = -(1 << 62)


class AtEntry(NamedTuple):
    """What a register held when the function was entered."""

    register: int
    kind: str = "entry"


class Constant(NamedTuple):
    value: int
    is_address: bool = False


class Sum(NamedTuple):
    term: Term
    offset: int


class Low(NamedTuple):
    term: Term
    bits: int
    is_signed: bool = False


class Loaded(NamedTuple):
    """What memory held when the instruction `at` read it."""

    address: Term
    bits: int
    at: int
    kind: str = "load"


class Opaque(NamedTuple):
    """What the instruction `at`, or the meeting of paths before it, left in a register."""

    at: int
    register: int
    is_meeting: bool


Term = AtEntry | Constant | Sum | Low | Loaded | Opaque


def plus(term: Term, offset: int) -> Term:
    if isinstance(term, Constant):
        return term._replace(value=term.value + offset)
    if isinstance(term, Sum):
        return plus(term.term, term.offset + offset)
    return Sum(term, offset) if offset else term


def low(term: Term, bits: int, is_signed: bool = False) -> Term:
    if bits >= 64:
        return term
    if isinstance(term, Loaded) and term.bits <= bits and not is_signed:
        return term
    if isinstance(term, Low) and (term.bits >= bits or not (term.is_signed or is_signed)):
        return Low(term.term, min(bits, term.bits), is_signed)
    return Low(term, bits, is_signed)


@final
class State:
    def __init__(self, registers: dict[int, Term], slots: dict[int, tuple[int, Term]]) -> None:
        self.registers = registers
        self.slots = slots
        """By distance from the stack pointer at entry: a size, and what was stored."""

    def equals(self, other: State | None) -> bool:
        return other is not None and self.registers == other.registers and self.slots == other.slots


@final
class Values:
    """The state before each of some instructions. Unseen code can jump to those `outside`."""

    def __init__(
        self,
        isa: InstructionSet | None,
        instructions: list[Instruction],
        entry: int,
        outside: set[int],
        is_whole: bool,
    ) -> None:
        self.is_whole = is_whole and bool(instructions)
        """They are all the function's, so every use of its frame has been seen."""
        self._written: list[tuple[int, int]] = []
        self._entry = entry
        self.before: dict[int, State] = {}
        self.first_stored: dict[int, Term] = {}
        """By slot: where a function without optimisation keeps its arguments."""
        self.lowest_exposed: int | None = None
        """From this slot on, others may have a pointer into the frame."""
        if isa is None:
            return
        self._abi: Abi = isa.ABI
        self._entry_stack = AtEntry(isa.ABI.stack_pointer)
        self._volatile = tuple(
            [n for n in range(len(isa.ABI.registers)) if n not in isa.ABI.preserved]
        )
        program = [(instruction, isa.effects(instruction)) for instruction in instructions]
        arrivals: dict[int, dict[int, State]] = {}
        stale = {instruction.address for instruction in instructions}
        for _ in range(_MOST_PASSES):
            exposed = self._exposure()
            has_changed = self._pass(program, outside, arrivals, stale)
            if exposed != self._exposure():
                stale = {instruction.address for instruction in instructions}
            elif not has_changed:
                return
        self.before, self.is_whole = {}, False

    def _exposure(self) -> int | None:
        """In `__init__` the attribute is narrowed to None, and mypyc would hold it to that."""
        return self.lowest_exposed

    def _pass(
        self,
        program: list[tuple[Instruction, list[Effect]]],
        outside: set[int],
        arrivals: dict[int, dict[int, State]],
        stale: set[int],
    ) -> bool:
        """Goes over the stale instructions. True if an earlier one has become stale again."""
        has_changed = False
        for instruction, effects in program:
            here = instruction.address
            if here not in stale:
                continue
            stale.remove(here)
            incoming = list(arrivals.get(here, {}).values())
            if here == self._entry:
                incoming.append(State({n: AtEntry(n) for n in range(len(self._abi.registers))}, {}))
            if here in outside:
                incoming.append(State({}, {}))
            if not incoming:
                continue
            state = self.before[here] = self._meet(incoming, here)
            state = State(state.registers.copy(), state.slots)
            following = [here + instruction.size]
            for effect in effects:
                if isinstance(effect, Jump):
                    targets = [] if effect.target is None else [effect.target]
                    following = targets + following * effect.is_conditional
                elif isinstance(effect, Return):
                    following = []
                else:
                    state = self._apply(effect, state, here)
            for successor in following:
                known = arrivals.setdefault(successor, {})
                if not state.equals(known.get(here)):
                    known[here] = state
                    stale.add(successor)
                    has_changed = has_changed or successor <= here
        return has_changed

    def _meet(self, incoming: list[State], here: int) -> State:
        first, others = incoming[0], incoming[1:]
        if not others and first.registers:
            return first
        registers: dict[int, Term] = {}
        for number in range(len(self._abi.registers)):
            term = first.registers.get(number)
            if term is None or any(other.registers.get(number) != term for other in others):
                registers[number] = make_record(Opaque, (here, number, True))
            else:
                registers[number] = term
        slots = first.slots.items()
        return State(
            registers, {k: v for k, v in slots if all(o.slots.get(k) == v for o in others)}
        )

    def slot_of(self, address: Term) -> int | None:
        base, offset = address if isinstance(address, Sum) else (address, 0)
        return offset if base == self._entry_stack else None

    def _expose(self, term: Term) -> None:
        slot = self.slot_of(term)
        if slot is not None and (self.lowest_exposed is None or slot < self.lowest_exposed):
            self.lowest_exposed = slot

    def is_private(self, slot: int) -> bool:
        return self.is_whole and (self.lowest_exposed is None or slot < self.lowest_exposed)

    def is_written(self, slot: int, size: int) -> bool:
        return any(start < slot + size and slot < end for start, end in self._written)

    def _apply(self, effect: Effect, state: State, here: int) -> State:
        registers, abi = state.registers, self._abi
        if isinstance(effect, MoveAddress):
            registers[effect.target] = Constant(effect.address, is_address=True)
        elif isinstance(effect, Move):
            term = Constant(0) if effect.source is None else registers[effect.source]
            term = registers[effect.target] = low(
                plus(term, effect.offset), effect.bits, effect.is_signed
            )
            if effect.target not in (abi.stack_pointer, abi.frame_pointer):
                self._expose(term)
        elif isinstance(effect, Load):
            address = plus(registers[effect.base], effect.offset)
            slot = self.slot_of(address)
            stored = state.slots.get(slot) if slot is not None and self.is_private(slot) else None
            is_whole = stored is not None and 8 * stored[0] >= effect.bits
            loaded = (
                low(stored[1], effect.bits)
                if stored and is_whole
                else Loaded(address, effect.bits, here)
            )
            registers[effect.target] = loaded
        elif isinstance(effect, Store):
            return self._store(effect, state)
        elif isinstance(effect, Select):
            registers[effect.target] = Opaque(here, effect.target, False)
        elif isinstance(effect, (Clobber, CallOut)):
            for number in effect.registers if isinstance(effect, Clobber) else self._volatile:
                is_anchor = number in (abi.stack_pointer, abi.frame_pointer)
                if is_anchor and self.slot_of(registers[number]) is not None:
                    self.lowest_exposed = _WHOLE_FRAME  # Later stores may reach any slot.
                registers[number] = make_record(Opaque, (here, number, False))
        return state

    def _store(self, effect: Store, state: State) -> State:
        address = plus(state.registers[effect.base], effect.offset)
        term = None if effect.source is None else state.registers[effect.source]
        slot, size = self.slot_of(address), effect.size
        if term is not None:
            self._expose(term)
        if slot is None or size is None:
            self._expose(address)
            if slot is not None and effect.base == self._abi.frame_pointer and not effect.offset:
                self.lowest_exposed = _WHOLE_FRAME  # Its locals lie below it.
            return state
        self._written.append((slot, slot + size))
        slots = {k: v for k, v in state.slots.items() if k + v[0] <= slot or slot + size <= k}
        if term is not None:
            slots[slot] = (size, low(term, 8 * size))
            self.first_stored.setdefault(slot, term)
        return State(state.registers, slots)
