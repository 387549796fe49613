"""What single instructions do, remembered by their bytes, since few differ."""

from typing import Final, final

from callsites.dataflow.terms import AtEntry, Constant, Loaded, Low, Term, split_sum
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.isa.effects import (
    SCRATCH,
    CallOut,
    Clobber,
    Jump,
    Load,
    Return,
    Store,
    reads_of,
    writes_of,
)
from callsites.isa.protocol import InstructionSet
from callsites.isa.x86_operands import added_number_start, is_64_bit, number_at, shape_of
from callsites.verify.values.formulas import CONSTANT, signed

# How control leaves an instruction.
RUNS_ON: Final = 0
PADS: Final = 1
CALLS: Final = 2
STOPS: Final = 3

# Bits of a mask of registers that stand for memory.
STACK: Final = SCRATCH + 1
OTHER_MEMORY: Final = SCRATCH + 2

_MOST_REMEMBERED: Final = 30_000


@final
class Copy:
    """A register gets the low `bits` of `source + offset` or, if it `is_load`, of what is there."""

    def __init__(self, source: int, offset: int, bits: int, is_load: bool) -> None:
        self.source = source
        self.offset = offset
        self.bits = bits
        self.is_load = is_load
        self.is_relative = False
        """The offset depends on where the instruction lies."""


@final
class Step:
    def __init__(self, flow: int) -> None:
        self.flow = flow
        self.has_memory_operand = False
        self.may_write = 0
        """A mask of registers."""
        self.writes = 0
        """The same with memory, less the tracer's guesses about instructions it does not know."""


@final
class Steps:
    """Each method is about the instruction `code[start:end]`, which lies at `address`."""

    def __init__(self, isa: InstructionSet, arch: str) -> None:
        self._isa = isa
        self._is_x86 = arch == "x86_64"
        self._steps: dict[bytes | int, Step] = {}
        self._copies: list[dict[bytes, Copy | None]] = [{} for _ in range(SCRATCH)]

    def at(self, code: bytes, start: int, end: int, address: int) -> Step:
        shape = shape_of(code, start, end) if self._is_x86 else -1
        key = code[start:end] if shape < 0 else shape
        step = self._steps.get(key)
        if step is None:
            step = self._decoded(code[start:end], address)
            if len(self._steps) >= _MOST_REMEMBERED:
                self._steps.clear()
            self._steps[key] = step
        return step

    def _decoded(self, code: bytes, address: int) -> Step:
        instructions, abi = self._isa.disassemble(code, address), self._isa.ABI
        if not instructions:
            return Step(STOPS)
        step = Step(PADS if instructions[0].mnemonic == "nop" else RUNS_ON)
        step.has_memory_operand = "[" in instructions[0].operands
        effects = self._isa.effects(instructions[0])
        # Of an atomic or vector access, the tracer takes every operand for written.
        is_access = any(isinstance(effect, Store) for effect in effects)
        for effect in effects:
            mask = sum([1 << number for number in set(writes_of(effect)) if number != SCRATCH])
            step.may_write |= mask
            if not isinstance(effect, Clobber) or (len(effect.registers) == 1 and not is_access):
                step.writes |= mask
            if abi.stack_pointer in reads_of(effect) and not isinstance(effect, Load):
                step.writes |= 1 << STACK  # If only through a pointer that is made here.
            elif isinstance(effect, Store):
                step.writes |= 1 << OTHER_MEMORY
            elif isinstance(effect, CallOut):
                step.flow = CALLS
            elif isinstance(effect, Return) or (isinstance(effect, Jump) and not effect.condition):
                step.flow = STOPS
        return step

    def copy_to(
        self, register: int, code: bytes, start: int, end: int, address: int
    ) -> Copy | None:
        """What it leaves in a register that it writes, if that is as simple as a copy."""
        head = added_number_start(code, start, end) if self._is_x86 else end
        if head == end:
            return self._traced(register, code[start:end], address)
        model = self._traced(register, code[start:head] + bytes(end - head), 0)
        if model is None:
            return None
        offset = model.offset + number_at(code, head, end) + (address if model.is_relative else 0)
        if model.source == CONSTANT and not model.is_load and not is_64_bit(code, start):
            offset %= 1 << 32
        return Copy(model.source, offset, model.bits, model.is_load)

    def _traced(self, register: int, code: bytes, address: int) -> Copy | None:
        known = self._copies[register]
        copy = known.get(code)
        if copy is None and code not in known:
            instructions = self._isa.disassemble(code, address)
            state = Trace(self._isa, Surroundings(), False).follow(instructions)
            copy = _as_copy(state.registers[register])
            is_placed = copy is not None and copy.is_relative and address != 0
            if len(known) >= _MOST_REMEMBERED // 8:
                known.clear()
            if not is_placed:
                known[code] = copy
        return copy


_BY_ARCH: Final[dict[str, Steps]] = {}


def steps_for(isa: InstructionSet, arch: str) -> Steps:
    """Binaries share it, or each small one would spend most of its time on filling its own."""
    if arch not in _BY_ARCH:
        _BY_ARCH[arch] = Steps(isa, arch)
    return _BY_ARCH[arch]


def _as_copy(term: Term, bits: int = 64, is_load: bool = False) -> Copy | None:
    if isinstance(term, Low) and not is_load:
        return _as_copy(term.term, term.bits)
    if isinstance(term, Loaded) and not is_load:
        return _as_copy(term.address, min(bits, term.bits), True)
    if isinstance(term, Constant):
        copy = Copy(CONSTANT, signed(term.value % (1 << 64)), bits, is_load)
        copy.is_relative = term.is_address
        return copy
    base, offset = split_sum(term)
    return Copy(base.register, offset, bits, is_load) if isinstance(base, AtEntry) else None
