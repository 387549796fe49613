"""A traced path, worked out with a made-up number for each value that it does not determine.

Those values are its inputs. Where one comes from tells whether it may secretly equal another.
"""

from typing import Final, final

from callsites.dataflow.states import State
from callsites.dataflow.terms import (
    AtEntry,
    Constant,
    Indexed,
    Loaded,
    Low,
    Opaque,
    Product,
    Sum,
    Term,
    cut,
    split_sum,
)
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.dwarf import constants as dw
from callsites.dwarf.evaluation import Machine
from callsites.dwarf.expressions import Operation
from callsites.dwarf.units import Unit
from callsites.index.callees import Callee
from callsites.isa.effects import CallOut, Clobber, Select
from callsites.isa.instructions import Instruction
from callsites.isa.protocol import InstructionSet
from callsites.isa.scan import Branch
from callsites.objects.base import Pointer
from callsites.verify.code import MachineCode
from callsites.verify.values.formulas import (
    address_in,
    entry_register,
)

# Where an input comes from.
CALLER: Final = "caller"
CALLEE: Final = "callee"
MEMORY: Final = "memory"
ARITHMETIC: Final = "arithmetic"
BEFORE_PATH: Final = "before the path"
MAYBE_FRAME: Final = "memory that may be the frame"
ANYWHERE: Final = "anywhere"

WORD: Final = 1 << 64
_STACK_ADDRESS: Final = 0x7FFC_1234_5000
_LARGEST_FRAME: Final = 1 << 32
# Terms share their parts, so a few dozen additions can make one of astronomical size.
_MOST_TERMS: Final = 200
# Compilers know that these return their first argument.
_RETURN_ARGUMENT: Final = ("memcpy", "memmove", "memset", "strcpy", "strncpy", "strcat", "strncat")
_MOVES: Final = ("mov", "vmov", "fmov", "umov", "kmov", "xchg", "pextr", "vpextr", "ld")


def returns_argument(callee: Callee) -> bool:
    return any(echo in name for name in callee.names for echo in _RETURN_ARGUMENT)


@final
class TracedPath:
    def __init__(
        self, code: MachineCode, isa: InstructionSet, path: list[Instruction], is_from_entry: bool
    ) -> None:
        self._code = code
        self.index = code.index
        self.isa = isa
        self.is_from_entry = is_from_entry
        self._path = path
        self._positions = {each.address: number for number, each in enumerate(path)}
        self.trace = Trace(isa, Surroundings(), False)
        self.end = self.trace.follow(path)
        self._states: list[State] = []

    def before(self, address: int) -> State:
        if not self._states:
            self._states = Trace(self.isa, Surroundings(), False).states_along(self._path)
        return self._states[self._positions[address]]

    def instruction(self, address: int) -> Instruction:
        return self._path[self._positions[address]]

    def calls_after(self, address: int) -> bool:
        later = self._path[self._positions[address] :]
        return any(isinstance(e, CallOut) for each in later for e in self.isa.effects(each))

    def source_of(self, term: Term) -> str:
        if isinstance(term, AtEntry):
            return CALLER if self.is_from_entry else BEFORE_PATH
        if not isinstance(term, Opaque):
            return ANYWHERE
        instruction = self.instruction(term.at)
        for effect in self.isa.effects(instruction):
            if isinstance(effect, CallOut):
                is_result = term.register == self.isa.ABI.result and self._gives_result(effect)
                return CALLEE if is_result else ANYWHERE
            is_result = isinstance(effect, Clobber) and effect.registers == (term.register,)
            if is_result or isinstance(effect, Select):
                return ANYWHERE if instruction.mnemonic.startswith(_MOVES) else ARITHMETIC
        return ANYWHERE

    def _gives_result(self, call: CallOut) -> bool:
        """Whether the callee leaves something new in the register for results."""
        callee = self._code.callee(Branch(0, 0, True, call.target))
        if callee is None:
            return True
        if returns_argument(callee):
            return False
        address, damage = callee.address, self._code.damage
        return address is None or damage is None or damage.overwrites(address, self.isa.ABI.result)


@final
class Numbers(Machine):
    """The machine at the end of a path, with a number for each input."""

    def __init__(
        self,
        path: TracedPath,
        unit: Unit,
        frame_base: tuple[int, int] | None,
        is_wide: bool,
        is_simple: bool,
    ) -> None:
        """Small numbers mean the same at any width. Wide ones have every high bit in use."""
        self._path = path
        self._unit = unit
        self._frame_base = frame_base
        self._is_wide = is_wide
        self._is_simple = is_simple
        """The claim computes no address, so any slot that it reads is a fixed one."""
        self._terms_seen = 0
        self._numbers: dict[object, int] = {}
        self.inputs: dict[object, str] = {}
        """Those used so far, with where each comes from."""
        self.claimed_memory: list[int] = []
        self.readers: dict[object, set[int]] = {}
        """By address: the instructions that read it, with -1 for the claim."""

    def _input(self, key: object, source: str) -> int:
        self.inputs[key] = source
        if key not in self._numbers:
            small = (len(self._numbers) * 37 + 11) % 101
            self._numbers[key] = 0xA5C3_9600_D1E2_B480 + small if self._is_wide else small
        return self._numbers[key]

    def of(self, term: Term) -> int:
        self._terms_seen += 1
        if self._terms_seen > _MOST_TERMS:
            return self._input(-self._terms_seen, ANYWHERE)
        if isinstance(term, Constant):
            return term.value % WORD
        if isinstance(term, Sum):
            return (self.of(term.term) + term.offset) % WORD
        if isinstance(term, Product):
            return self.of(term.term) * term.factor % WORD
        if isinstance(term, Indexed):
            return (self.of(term.base) + self.of(term.scaled)) % WORD
        if isinstance(term, Low):
            return cut(self.of(term.term), term.bits, term.is_signed)
        if isinstance(term, Loaded):
            return self._load(term)
        number = self._input(term, self._path.source_of(term))
        is_stack = isinstance(term, AtEntry) and term.register == self._path.isa.ABI.stack_pointer
        return _STACK_ADDRESS if is_stack else number

    def _load(self, term: Loaded) -> int:
        index, used = self._path.index, self.inputs.copy()
        if isinstance(term.address, Constant) and index.is_constant(term.address.value):
            pointer = index.binary.slot_value(term.address.value) if term.bits == 64 else None
            if isinstance(pointer, Pointer) and not pointer.is_resolver:
                return pointer.address
        address = self.of(term.address)
        self.inputs = used
        self.readers.setdefault(address, set()).add(term.at)
        if not self._path.is_from_entry:
            # Any register may be the frame pointer, and a slot may hold a copy of anything.
            may_be_frame = isinstance(split_sum(term.address)[0], AtEntry) or is_in_frame(address)
            source = MAYBE_FRAME if may_be_frame else MEMORY
        elif is_in_frame(address):
            slot = self._path.trace.slot_of(term.address)
            is_unwritten = slot is not None and not self._path.trace.is_written(slot, 8)
            source = MEMORY if is_unwritten else ANYWHERE
        else:
            source = MEMORY
        state = self._path.before(term.at) if is_in_frame(address) else None
        return self._read(address, term.bits, state, source)

    def _read(self, address: int, bits: int, state: State | None, source: str) -> int:
        stored = None if state is None else state.slots.get(address - _STACK_ADDRESS)
        if stored is not None and 8 * stored[0] >= bits:
            return cut(self.of(stored[1]), bits, False)
        return cut(self._input(address, source), bits, False)

    def register(self, number: int) -> int | None:
        is_general = number < len(self._path.isa.ABI.registers)
        return self.of(self._path.end.registers[number]) if is_general else None

    def memory(self, address: int, size: int) -> int | None:
        self.claimed_memory.append(address)
        self.readers.setdefault(address, set()).add(-1)
        source = MAYBE_FRAME
        if self._path.is_from_entry:
            is_slot = self._is_simple and is_in_frame(address)
            is_unwritten = is_slot and not self._path.trace.is_written(address - _STACK_ADDRESS, 8)
            source = MEMORY if is_unwritten else ANYWHERE
        return self._read(address, 8 * min(size, 8), self._path.end, source)

    def special(self, operation: Operation) -> int | None:
        if operation.opcode == dw.OP_fbreg and self._frame_base is not None:
            used, base = self.inputs.copy(), self.register(self._frame_base[0])
            if base is not None and is_in_frame(base):
                self.inputs = used
            return None if base is None else base + self._frame_base[1] + operation.operands[0]
        register = entry_register(operation)
        if register is not None:
            is_same = self._path.is_from_entry
            return (
                self.of(AtEntry(register)) if is_same else self._input(str(register), BEFORE_PATH)
            )
        return address_in(operation, self._unit)


def is_in_frame(address: int) -> bool:
    return abs(address - _STACK_ADDRESS) < _LARGEST_FRAME
