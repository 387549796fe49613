"""The value tracer: what each register and stack slot holds at each instruction, as a term.

A value that a call destroyed in `rdi` is known after all if its term is also in a register that
the call preserves. The target of an indirect branch is known if its term is a constant, or an
entry of a table.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import mypyc_attr

from callsites.dataflow.footprints import Footprint
from callsites.dataflow.states import State, Station
from callsites.dataflow.tables import Table, table_of
from callsites.dataflow.terms import (
    AtEntry,
    Constant,
    Loaded,
    Opaque,
    Sum,
    Term,
    constants_of,
    indexed,
    low,
    plus,
)
from callsites.isa.abi import Abi
from callsites.isa.effects import (
    FIRST_LANE,
    LANES,
    SCRATCH,
    Add,
    CallOut,
    Clobber,
    Compare,
    Effect,
    Jump,
    Load,
    Move,
    MoveAddress,
    Return,
    Select,
    Store,
    reads_of,
    writes_of,
)
from callsites.isa.instructions import Instruction
from callsites.isa.protocol import InstructionSet
from callsites.model.records import make_record

_MOST_PASSES: Final = 16
_MOST_CHOICES: Final = 32
_SMALLEST_ADDRESS: Final = 0x10000
_WHOLE_FRAME: Final = -(1 << 62)
_AT_ENTRY: Final[list[Term]] = [AtEntry(number) for number in range(SCRATCH + 1)]
_USUAL: Final = Footprint(True)


@mypyc_attr(allow_interpreted_subclasses=True)
class Surroundings:
    """What the tracer cannot see in the instructions that it is given."""

    def frame_at(self, address: int) -> tuple[int, int] | None:
        """A register there, and how far above it the stack pointer stood at entry."""
        return None

    def footprint(self, target: int | None) -> Footprint:
        """Of a call to `target`, or of an indirect one."""
        return _USUAL

    def cases(self, table: Table) -> list[int] | None:
        """Everywhere that a jump through the table can lead, if that is known."""
        return None

    def is_own_variable(self, slot: int) -> bool:
        """Whether the slot holds a whole variable, which no pointer to another one can reach."""
        return False

    def starts_lowest_aggregate(self, slot: int) -> bool:
        """Whether a structure or array starts at the slot, and none has a member below it."""
        return False


@final
class Trace:
    """The states in some instructions, once `run` or `follow` has found them."""

    def __init__(self, isa: InstructionSet, around: Surroundings, is_whole: bool) -> None:
        self.is_whole = is_whole
        """The instructions are all the function's, so every use of its frame has been seen."""
        self.before: dict[int, State] = {}
        self.targets: dict[int, Term] = {}
        """Where each indirect branch goes."""
        self.open_jumps: set[int] = set()
        """The indirect jumps whose cases are not known."""
        self.returns: set[int] = set()
        self.has_left = False
        """Control can go to an instruction that was not given."""
        self.first_stored: dict[int, Term] = {}
        """By slot: where a function without optimisation keeps its arguments."""
        self.written: dict[int, Term] = {}
        """By instruction: where it stores outside the frame, at any size."""
        self.stored_words: dict[int, tuple[Term, Term]] = {}
        """By instruction: where it stores a word outside the frame, and what."""
        self._isa = isa
        self._abi: Abi = isa.ABI
        self._stack_pointer = self._abi.stack_pointer
        self._around = around
        self._program: dict[int, Station] = {}
        self._volatile = [n for n in range(len(isa.ABI.registers)) if n not in isa.ABI.preserved]
        self._stores: dict[int, dict[int, int]] = {}
        """By slot: the instructions that write to it, and how many bytes each does."""
        self._left_by_calls: dict[int, list[Opaque]] = {}
        """Made once for each call, since to compare a term with itself is quick."""
        self._loaded: set[int] = set()
        self._rewritten: set[int] = set()
        self._lowest_exposed = 1 << 62
        """From this slot on, others may have a pointer into the frame."""

    def run(
        self, instructions: list[Instruction], entry: int, outside: set[int], unreached: set[int]
    ) -> Trace:
        """Unseen code can jump to `outside`, and to any of `unreached` to which no table leads."""
        program = self._program = {
            each.address: Station(each.address, each.address + each.size, self._isa.effects(each))
            for each in instructions
        }
        stations = list(program.values())
        for station in stations:
            station.following = program.get(station.end)
        self._open_to(outside | (self._handlers() - {entry}))
        if entry in program:
            program[entry].is_stale = True
        for _ in range(_MOST_PASSES):
            known = self._frame_facts()
            for station in stations:
                if station.is_stale:
                    self._visit(station, entry)
            is_done = not any(station.is_stale for station in stations)
            if is_done:
                late = {at for at in unreached if at in program and program[at].before is None}
                self._open_to(late)
                is_done = not late
            if known != self._frame_facts():
                for station in stations:
                    station.is_stale = station.is_stale or station.before is not None
            elif is_done:
                self.before = {s.address: s.before for s in stations if s.before is not None}
                return self
        self.targets, self.is_whole, self.has_left = {}, False, True
        return self

    def _open_to(self, addresses: set[int]) -> None:
        for address in addresses:
            station = self._program.get(address)
            if station is not None:
                station.is_open = station.is_stale = True

    def _handlers(self) -> set[int]:
        """The labels whose address the code takes for others to jump to, as a handler's is."""
        labels: set[int] = set()
        after_calls: set[int] = set()
        has_indirect_jump = False
        for station in self._program.values():
            for effect in station.effects:
                if isinstance(effect, MoveAddress) and effect.address in self._program:
                    labels.add(effect.address)
                elif isinstance(effect, CallOut):
                    after_calls.add(station.end)
                elif isinstance(effect, Jump) and effect.target is None:
                    has_indirect_jump = True
        return labels & after_calls if has_indirect_jump else labels

    def follow(self, path: list[Instruction], start: State | None = None) -> State:
        """The state after one path. Without `start`, in terms of what held before the path."""
        state = State(_AT_ENTRY.copy()) if start is None else start.copy()
        for instruction in path:
            for effect in self._isa.effects(instruction):
                self._apply(effect, state, instruction.address)
        return state

    def states_along(self, path: list[Instruction]) -> list[State]:
        """The state before each instruction of one path, as `follow` finds it."""
        state, states = State(_AT_ENTRY.copy()), []
        for instruction in path:
            states.append(state.copy())
            for effect in self._isa.effects(instruction):
                self._apply(effect, state, instruction.address)
        return states

    def watch(self, path: list[Instruction]) -> Iterator[tuple[Effect, State]]:
        """Each effect along one path, vector registers included, with the state before it."""
        state = State([AtEntry(number) for number in range(FIRST_LANE + LANES)])
        for instruction in path:
            for effect in self._isa.lane_effects(instruction) or self._isa.effects(instruction):
                yield effect, state
                self._apply(effect, state, instruction.address)

    def _frame_facts(self) -> tuple[int, int]:
        """What holds for the whole function, and so changes states that were found before."""
        return (self._lowest_exposed, len(self._rewritten)) if self.is_whole else (0, 0)

    def _visit(self, station: Station, entry: int) -> None:
        """Applies an instruction's effects to what arrives there, and passes the result on."""
        here, before = station.address, station.run_into
        if before is None or station.is_label or here == entry:
            incoming = station.arrivals()
            if here == entry:
                incoming.append(State(_AT_ENTRY))
            before = self._meet(incoming, station)
        station.before, station.is_stale = before, False
        state = before.copy()
        following: list[tuple[int, State]] | None = None
        for effect in station.effects:
            self._apply(effect, state, here)
            if isinstance(effect, Jump):
                following = self._successors(effect, state, here, station.end)
            elif isinstance(effect, Return):
                following = []
                if not effect.is_trap:
                    self.returns.add(here)
        if following is None:
            self._go_on(station, station.end, state)
        else:
            for successor, after in following:
                self._go_on(station, successor, after)

    def _go_on(self, source: Station, address: int, state: State) -> None:
        station = source.following if address == source.end else self._program.get(address)
        if station is None:
            self.has_left = True
        else:
            station.arrive(source, state)

    def _successors(self, jump: Jump, state: State, here: int, end: int) -> list[tuple[int, State]]:
        target, condition = jump.target, jump.condition
        if target is None:
            term = self.targets.get(here)
            table = None if term is None else table_of(term, state.limits)
            cases = None if table is None else self._around.cases(table)
            if cases is None:
                self.open_jumps.add(here)
            return [(case, state) for case in cases or ()]
        if condition is None or target == end:
            return [(target, state)]
        if condition == "?" or state.compared is None:
            return [(target, state), (end, state)]
        term, value = state.compared
        bounded = state.copy()
        bounded.limits = state.limits | {term: value if condition in (">", "<=") else value - 1}
        if condition[0] == "<":
            return [(target, bounded), (end, state)]
        return [(target, state), (end, bounded)]

    def _meet(self, incoming: list[State], station: Station) -> State:
        here, is_outside = station.address, station.is_open
        if len(incoming) == 1 and not is_outside:
            return incoming[0]
        state = State(_AT_ENTRY.copy())
        for number in range(len(self._abi.registers)):
            if not is_outside and _agree_on(number, incoming):
                state.registers[number] = incoming[0].registers[number]
                continue
            choices = None if is_outside else _choices_for(number, incoming)
            term: Term = make_record(Opaque, (here, number, True, choices))
            # To keep the earlier object spares a comparison at each instruction that follows.
            if station.before is not None and station.before.registers[number] == term:
                term = station.before.registers[number]
            state.registers[number] = term
        self._anchor(state, incoming, here)
        if not is_outside:
            first, others = incoming[0], incoming[1:]
            state.slots = first.slots
            for other in others:
                if other.slots is not state.slots:
                    state.slots = {k: v for k, v in state.slots.items() if other.slots.get(k) == v}
            state.limits = {
                term: max([each.limits[term] for each in incoming])
                for term in first.limits
                if all(term in other.limits for other in others)
            }
            state.unconfirmed = first.unconfirmed.union(*[other.unconfirmed for other in others])
        return state

    def _anchor(self, state: State, incoming: list[State], here: int) -> None:
        """Where paths disagree about the frame, or are not seen, the unwind table may know."""
        stack, frame = self._abi.stack_pointer, self._abi.frame_pointer
        if self.slot_of(state.registers[stack]) is None:
            anchor = self._around.frame_at(here)
            if anchor is not None and anchor[0] in (stack, frame):
                state.registers[anchor[0]] = plus(_AT_ENTRY[stack], -anchor[1])
        if self.slot_of(state.registers[frame]) is None:
            for each in incoming:
                if self.slot_of(each.registers[frame]) is not None:
                    self._lowest_exposed = _WHOLE_FRAME

    def slot_of(self, address: Term) -> int | None:
        base = address.term if type(address) is Sum else address
        if type(base) is not AtEntry or base.register != self._stack_pointer:
            return None
        return address.offset if type(address) is Sum else 0

    def _expose(self, register: int | None, state: State) -> None:
        """A pointer into the frame that we no longer follow may be used for anything."""
        slot = None if register is None else self.slot_of(state.registers[register])
        if slot is not None:
            self._lowest_exposed = min(self._lowest_exposed, slot)

    def is_private(self, slot: int) -> bool:
        """Whether only this function's own stores can change a slot.

        A pointer to a member also reaches the members below it, and an overflow all above it.
        """
        if self._lowest_exposed == 1 << 62:
            return self.is_whole
        if not self.is_whole or slot >= self._lowest_exposed:
            return False
        around = self._around
        return around.is_own_variable(slot) or around.starts_lowest_aggregate(self._lowest_exposed)

    def survives_calls(self, slot: int) -> bool:
        """A slot that is never read back may hold an argument, which the callee may change."""
        is_kept = slot in self._loaded or self._around.is_own_variable(slot)
        return is_kept and self.is_private(slot)

    def is_written(self, slot: int, size: int) -> bool:
        return any(
            start < slot + size and slot < start + max(writers.values())
            for start, writers in self._stores.items()
        )

    def is_live(self, register: int, address: int) -> bool:
        """Whether the code goes on to use what a register holds when it comes to `address`."""
        pending, seen = [address], {address}
        while pending:
            here = pending.pop()
            station = self._program.get(here)
            if station is None:
                continue
            following = [station.end]
            for effect in station.effects:
                if register in reads_of(effect):
                    return True
                if isinstance(effect, Return) or register in writes_of(effect):
                    following = []
                    break
                if isinstance(effect, Jump):
                    following = following if effect.condition else []
                    following += [] if effect.target is None else [effect.target]
            pending += [at for at in following if at not in seen]
            seen.update(following)
        return False

    def _apply(self, effect: Effect, state: State, here: int) -> None:
        registers, stack = state.registers, self._stack_pointer
        if state.unconfirmed:
            state.unconfirmed = state.unconfirmed.difference(reads_of(effect), writes_of(effect))
        if self.is_whole and self.slot_of(registers[stack]) is None:  # noqa: SIM102
            if stack in reads_of(effect) and stack not in writes_of(effect):
                self._lowest_exposed = _WHOLE_FRAME
        if isinstance(effect, MoveAddress):
            registers[effect.target] = Constant(effect.address, True)
        elif isinstance(effect, Move):
            term = Constant(0) if effect.source is None else registers[effect.source]
            registers[effect.target] = low(plus(term, effect.offset), effect.bits, effect.is_signed)
            if effect.target not in (stack, self._abi.frame_pointer, SCRATCH):
                self._expose(effect.target, state)
        elif isinstance(effect, Add):
            self._expose_widely(reads_of(effect), state)
            base = None if effect.left is None else registers[effect.left]
            registers[effect.target] = indexed(base, registers[effect.right], effect.scale)
        elif isinstance(effect, Load):
            registers[effect.target] = self._load(effect, state, here)
        elif isinstance(effect, Store):
            self._store(effect, state, here)
        elif isinstance(effect, Compare):
            state.compared = None
            if effect.register is not None and effect.value is not None:
                state.compared = (low(registers[effect.register], effect.bits), effect.value)
        elif isinstance(effect, Select):
            self._expose_widely(reads_of(effect), state)
            known = [registers[each] for each in effect.choices if each is not None]
            choices = _choices(known) if len(known) == len(effect.choices) else None
            registers[effect.target] = Opaque(here, effect.target, False, choices)
        elif isinstance(effect, Clobber):
            self._expose_widely(list(effect.reads), state)
            for number in effect.registers:
                registers[number] = make_record(Opaque, (here, number, False, None))
                if effect.most is not None:
                    state.limits = state.limits | {registers[number]: effect.most}
        elif isinstance(effect, (CallOut, Jump)):
            if effect.target is None and effect.through is not None:
                self.targets[here] = registers[effect.through]
            if isinstance(effect, CallOut):
                self._call(effect, state, here)

    def _expose_widely(self, registers: list[int], state: State) -> None:
        """An unknown amount is added to these, and a frame's locals lie below its frame pointer."""
        for number in registers:
            self._expose(number, state)
            is_in_frame = self.slot_of(state.registers[number]) is not None
            if is_in_frame and number == self._abi.frame_pointer:
                self._lowest_exposed = _WHOLE_FRAME

    def _load(self, effect: Load, state: State, here: int) -> Term:
        address = plus(state.registers[effect.base], effect.offset)
        slot = self.slot_of(address)
        if slot is not None:
            if effect.target != SCRATCH:  # A pop may only discard an argument.
                self._loaded.add(slot)
            stored = state.slots.get(slot) if self.is_private(slot) else None
            if stored is not None and 8 * stored[0] >= effect.bits:
                return low(stored[1], effect.bits)
        loaded: Term = make_record(Loaded, (address, effect.bits, here, "load"))
        return loaded

    def _store(self, effect: Store, state: State, here: int) -> None:
        address = plus(state.registers[effect.base], effect.offset)
        slot, size = self.slot_of(address), effect.size
        self._expose(effect.source, state)
        if slot is None:
            self.written[here] = address
            if size == 8 and effect.source is not None:
                self.stored_words[here] = (address, state.registers[effect.source])
            elif size == 8 and effect.value is not None:
                self.stored_words[here] = (address, Constant(effect.value))
            return
        if size is None:
            self._expose_widely([effect.base], state)
            self._lowest_exposed = min(self._lowest_exposed, slot)
            return
        if here not in self._stores.get(slot, ()):
            for start, writers in self._stores.items():
                if start < slot + size and slot < start + max(writers.values()):
                    self._rewritten.update((start, slot))
            self._stores.setdefault(slot, {})[here] = size
        slots = {k: v for k, v in state.slots.items() if k + v[0] <= slot or slot + size <= k}
        if effect.source is not None:
            term = state.registers[effect.source]
            slots[slot] = (size, low(term, 8 * size))
            self.first_stored.setdefault(slot, term)
        state.slots = slots

    def _call(self, call: CallOut, state: State, here: int) -> None:
        footprint = self._around.footprint(call.target)
        left = self._left_by_calls.get(here)
        if left is None:
            destroyed = [*self._volatile, *footprint.destroyed]
            left = [make_record(Opaque, (here, number, False, None)) for number in destroyed]
            self._left_by_calls[here] = left
        for term in left:
            state.registers[term.register] = term
        if footprint.uses_callers_frame:
            self._lowest_exposed = _WHOLE_FRAME
        if not footprint.is_known:
            state.unconfirmed = self._abi.preserved - {self._abi.stack_pointer}
        # Any callee may return again, as setjmp does, after other stores have been made.
        if self._rewritten:
            state.slots = {k: v for k, v in state.slots.items() if k not in self._rewritten}
        state.compared = None


def _agree_on(register: int, states: list[State]) -> bool:
    first = states[0].registers[register]
    for state in states:
        if state.registers[register] is not first and state.registers[register] != first:
            return False
    return True


def _choices_for(register: int, states: list[State]) -> frozenset[Constant] | None:
    if constants_of(states[0].registers[register]) is None:  # The usual case needs no list.
        return None
    return _choices([state.registers[register] for state in states])


def _choices(terms: list[Term]) -> frozenset[Constant] | None:
    """Only where an address is among them: a loop's counter would grow the set for ever."""
    found: set[Constant] = set()
    for term in terms:
        constants = constants_of(term)
        if constants is None:
            return None
        found |= constants
    has_address = any(each.is_address or each.value >= _SMALLEST_ADDRESS for each in found)
    return frozenset(found) if has_address and len(found) <= _MOST_CHOICES else None
