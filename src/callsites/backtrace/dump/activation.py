"""The values that one run of a function had, from its registers, its DWARF and its code."""

from __future__ import annotations

from copy import copy
from enum import IntEnum
from functools import cached_property

from callsites.dataflow.footprints import Footprint
from callsites.dataflow.states import State
from callsites.dataflow.terms import (
    AtEntry,
    Constant,
    Indexed,
    Loaded,
    Low,
    Product,
    Sum,
    Term,
    cut,
    low,
    split_sum,
)
from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.evaluation import Machine, evaluate
from callsites.dwarf.expressions import Operation
from callsites.dwarf.ranges import location_at
from callsites.dwarf.units import Unit
from callsites.index.functions import Function
from callsites.index.transfers import Body, Transfer
from callsites.isa.effects import SCRATCH
from callsites.isa.scan import NO_REGISTER
from callsites.model.addresses import FileAddress
from callsites.model.report import FrameState
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process

_DEEPEST_CHAIN = 24


class Trust(IntEnum):
    """Which memory may be taken to hold what it held earlier."""

    READ_ONLY = 0
    OWN_FRAME = 1
    """Also the frame's own slots, of which nobody else has the address."""
    ALL = 2


class Activation:
    """A physical frame, or an erased one, stopped at an instruction: most often a call or jump."""

    def __init__(
        self,
        process: Process,
        module: LoadedModule,
        function: Function,
        address: int | None,
        transfer: Transfer | None,
        entered_by: Activation | None,
    ) -> None:
        assert module.index is not None
        self.process = process
        self.module = module
        self.body: Body = module.index.body(function)
        self.values = self.body.values
        self.address = address
        self.transfer = transfer
        self.entered_by = entered_by
        """The activation whose transfer certainly entered this one."""
        self.walked: FrameState | None = None
        """What the walk says of its registers. `register` tells which of those to believe."""
        self.is_smashed = False
        """An overflow is known to have run over its frame, or over its saved registers."""
        self.cfa: int | None = None
        """Only while the frame exists."""
        self.callee: Activation | None = None
        """The physical frame below, if its function is known."""
        self._assumed: State | None = None
        """Set in a copy that guesses: what held here, with all that was saved taken as intact."""
        self._registers: dict[int, int | None] = {}
        self._entry_values: dict[tuple[int, int, Trust], int | None] = {}

    @cached_property
    def site(self) -> CallSite | None:
        transfer = self.transfer
        return transfer and self.body.site_of(transfer)

    def passes_arguments_to(self, function: Function) -> bool:
        """False if its transfer goes into the function's middle."""
        branch = self.transfer and self.transfer.branch
        target = branch.target if branch and function.binary is self.body.function.binary else None
        return target is None or target == function.entry or target not in function

    def target(self, trust: Trust) -> int | None:
        """The run-time address to which its indirect transfer went."""
        branch = self.transfer and self.transfer.branch
        operand = branch and branch.operand
        if branch is not None and branch.slot is not None:
            return self.read(self.module.to_runtime(FileAddress(branch.slot)), 0, trust)
        if operand is not None:
            parts = ((operand.base, 1), (operand.index, operand.scale))
            values = [(self._register(r, trust), scale) for r, scale in parts if r != NO_REGISTER]
            if all(value is not None for value, _ in values):
                total = sum((value or 0) * scale for value, scale in values) + operand.displacement
                return self.read(total, 0, trust) if operand.is_memory else total
        # LLVM's expressions repeat the operand, and often wrongly.
        site, subprogram = self.site, self.body.function.subprogram
        if site and site.target and subprogram and subprogram.owner.is_from_gcc:
            return self.evaluate(site.target, site.entry.unit, trust)
        return None

    def likely_target(self) -> int | None:
        """The target if no memory has changed since, and no register that callees should keep."""
        found = self.target(Trust.ALL)
        if found is not None or self.walked is None or self.address is None or self.is_smashed:
            return found
        if not self.walked.registers or (state := self._state(Trust.ALL)) is None:
            return None
        found = self._assuming(state).target(Trust.ALL)
        if found is not None:
            return found
        states = self.values.states_by_path(self.address)
        targets = {self._assuming(each).target(Trust.ALL) for each in states}
        return targets.pop() if len(targets) == 1 else None

    def _assuming(self, state: State) -> Activation:
        other = copy(self)
        other._assumed, other._registers, other._entry_values = state, {}, {}
        return other

    def _register(self, number: int, trust: Trust) -> int | None:
        value = self.register(number)
        return self._passed(number, 64, trust, 0) if value is None else value

    def register(self, number: int) -> int | None:
        """What a register held when the function stopped here, if nothing can have changed it."""
        if number not in self._registers:
            value = self.walked and self.walked.registers.get(number)
            is_kept = value is not None and (self.transfer is None or self._outlasts_call(number))
            self._registers[number] = value if is_kept else None
        return self._registers[number]

    def _outlasts_call(self, number: int) -> bool:
        """The walk takes a register that no callee saved to be unchanged. The code may not."""
        if number == self.process.abi.stack_pointer:
            return True
        branch = self.transfer and self.transfer.branch
        footprint = self.values.footprint(branch and branch.target)
        if self.is_smashed or number in footprint.destroyed or self._is_destroyed_below(number):
            return False
        if self._assumed is not None:
            return number in self.process.abi.preserved
        # An erased function between this one and the frame below may have had another convention.
        callee = self.callee if self.callee and self.callee.entered_by is self else None
        if footprint.is_known or (callee and callee._footprint.is_known):
            return True
        return self._is_live(number)

    @property
    def _footprint(self) -> Footprint:
        return self.body.module.conventions.footprint(self.body.function)

    def _is_destroyed_below(self, number: int) -> bool:
        """By a function that runs between this frame and the one that saved the register."""
        saved_at, inner = self.walked and self.walked.saved_at.get(number), self.callee
        for _ in range(_DEEPEST_CHAIN):
            if (
                inner is None
                or inner.walked is None
                or inner.walked.saved_at.get(number) != saved_at
            ):
                break
            if number in inner._footprint.destroyed:
                return True
            inner = inner.callee
        return False

    def _is_live(self, number: int) -> bool:
        """The compiler knew each callee's convention, so what its code goes on to use is intact."""
        if self._assumed is not None:
            return True
        after = self.transfer.return_address if self.transfer else self.address
        trace = None if self.address is None else self.values.trace(self.address, whole=True)
        return trace is not None and after is not None and trace.is_live(number, after)

    def read(self, address: int, size: int, trust: Trust) -> int | None:
        is_own = self.cfa is not None and 0 < self.cfa - address <= self.cfa - self._bottom
        needed = Trust.OWN_FRAME if is_own and not self.is_smashed else Trust.ALL
        if trust >= needed or self.process.is_read_only(address):
            return self.process.number(address, size)
        return None

    @property
    def _bottom(self) -> int:
        return self.register(self.process.abi.stack_pointer) or self.cfa or 0

    def entry_value(self, register: int, bits: int, trust: Trust, depth: int = 0) -> int | None:
        """The low bits of what a register held when the function was entered."""
        key = (register, bits, trust)
        if key not in self._entry_values:
            self._entry_values[key] = None
            caller = None if self.values.reenters_itself else self.entered_by
            found = [self._kept(low(AtEntry(register), bits), trust)]
            if caller is not None and depth < _DEEPEST_CHAIN:
                found.append(caller._passed(register, bits, trust, depth + 1))
            self._entry_values[key] = _agreed(found, bits)
        return self._entry_values[key]

    def _passed(self, register: int, bits: int, trust: Trust, depth: int) -> int | None:
        """What a register held at the transfer. Where DWARF and code disagree, neither counts."""
        described = self._described(register, bits, trust, depth)
        state = self._state(trust, is_guess=described is not None)
        traced = state and self.value(low(state.registers[register], bits), trust, depth)
        if described is not None and traced is None and self._needs_confirming:
            return None
        return _agreed([described, traced], bits)

    @property
    def _needs_confirming(self) -> bool:
        """LLVM names sp for xzr and drops extensions, and BOLT leaves addresses stale."""
        binary, subprogram = self.body.function.binary, self.body.function.subprogram
        if binary.isa is None or not binary.isa.HAS_EFFECTS or subprogram is None:
            return False
        return not subprogram.owner.is_from_gcc or binary.main.has_section(".note.bolt_info")

    def _described(self, register: int, bits: int, trust: Trust, depth: int) -> int | None:
        parameter = self.site and self.values.passed_in(self.site).get(register)
        if parameter is None or not parameter.value:
            return None
        return self.evaluate(parameter.value, parameter.entry.unit, trust, bits, depth)

    def evaluate(
        self, expression: bytes, unit: Unit, trust: Trust, bits: int = 64, depth: int = 0
    ) -> int | None:
        """If only the low half of an entry value is known, the rest must make no difference."""
        results = set()
        for padding in (0, 0xA5A5A5A5 << 32):
            machine = _ActivationMachine(self, unit, trust, depth, padding)
            value = evaluate(expression, unit.encoding, machine)
            results.add(None if value is None else value % 2**bits)
            if not machine.was_padded:
                break
        return results.pop() if len(results) == 1 else None

    def _state(self, trust: Trust, is_guess: bool = False) -> State | None:
        if self.address is None or self._assumed is not None:
            return self._assumed
        whole = trust is Trust.OWN_FRAME
        return self.values.state_at(self.address, whole, is_guess or trust is Trust.ALL)

    def _kept(self, wanted: Term, trust: Trust) -> int | None:
        """The value of a term that a register or a private slot still holds, in full or in part."""
        state = self._state(trust) if self.walked else None
        if state is None or self.walked is None or self.address is None:
            return None
        found: list[int | None] = []
        for number in self.walked.registers:
            held = state.registers[number] if 0 <= number < SCRATCH else None
            if held is None or _part_of(wanted, held, 0) is None:
                continue
            value = self.register(number)
            if value is not None and (number not in state.unconfirmed or self._is_live(number)):
                found.append(_part_of(wanted, held, value))
        trace = self.values.trace(self.address, trust is Trust.OWN_FRAME)
        if trust is not Trust.READ_ONLY and self.cfa is not None and trace and not self.is_smashed:
            top = self.cfa - self.process.abi.frame_at_entry[1]
            for slot, (size, held) in state.slots.items():
                is_intact = self._assumed is not None or trace.survives_calls(slot)
                value = self.process.number(top + slot, size) if is_intact else None
                found.append(None if value is None else _part_of(wanted, held, value))
        return _agreed(found, 64)

    def value(self, term: Term, trust: Trust, depth: int = 0) -> int | None:
        if isinstance(term, Constant):
            return (
                self.module.to_runtime(FileAddress(term.value))
                if term.is_address
                else term.value % 2**64
            )
        if term == AtEntry(self.process.abi.stack_pointer) and self.cfa is not None:
            return self.cfa - self.process.abi.frame_at_entry[1]
        found = self._kept(term, trust)
        if found is None and trust is Trust.ALL:
            found = self._guessed(term)
        if found is not None:
            return found
        if isinstance(term, AtEntry):
            return self.entry_value(term.register, 64, trust, depth)
        if isinstance(term, Sum):
            found = self.value(term.term, trust, depth)
            return None if found is None else (found + term.offset) % 2**64
        if isinstance(term, Low):
            base, offset = split_sum(term.term)
            if isinstance(base, AtEntry):
                found = self.entry_value(base.register, term.bits, trust, depth)
            else:
                found = self._kept(low(base, term.bits), trust)
                found = self.value(base, trust, depth) if found is None else found
            return None if found is None else cut(found + offset, term.bits, term.is_signed)
        if isinstance(term, Product):
            found = self.value(term.term, trust, depth)
            return None if found is None else found * term.factor % 2**64
        if isinstance(term, Indexed):
            start, found = (self.value(part, trust, depth) for part in (term.base, term.scaled))
            return None if start is None or found is None else (start + found) % 2**64
        if isinstance(term, Loaded):
            address = self.value(term.address, trust, depth)
            # A slot that the code reads may have been written since, or through a pointer.
            is_believed = trust is Trust.ALL and not self._overwrites(term)
            strictly = Trust.ALL if is_believed else Trust.READ_ONLY
            return None if address is None else self.read(address, term.bits // 8, strictly)
        return None

    def _overwrites(self, read: Loaded) -> bool:
        return self.address is not None and self.values.may_be_overwritten(read, self.address)

    def _guessed(self, term: Term) -> int | None:
        """The first argument of the frame below is probably the one that was passed here."""
        state, first = self._state(Trust.ALL), self.process.abi.arguments[:1]
        if self.callee is None or state is None or not first:
            return None
        base, offset = split_sum(state.registers[first[0]])
        passed = self.callee._kept(AtEntry(first[0]), Trust.ALL) if base == term else None
        return None if passed is None else (passed - offset) % 2**64

    def frame_base(self, trust: Trust) -> int | None:
        subprogram = self.body.function.subprogram
        if subprogram is None or self.address is None or self.cfa is None:
            return None
        expression = location_at(subprogram.entry, dw.AT_frame_base, self.address)
        is_circular = not expression or dw.OP_fbreg in expression[:1]
        return (
            None if is_circular else self.evaluate(expression or b"", subprogram.entry.unit, trust)
        )


def _agreed(values: list[int | None], bits: int) -> int | None:
    """The value that all the sources which know one give."""
    known = {value % 2**bits for value in values if value is not None}
    return known.pop() if len(known) == 1 else None


def _part_of(wanted: Term, held: Term, value: int) -> int | None:
    """The value of a term, given that of another which is the same but for an offset or a cut."""
    if held == wanted:
        return value
    whole, bits = (wanted.term, wanted.bits) if isinstance(wanted, Low) else (wanted, 64)
    held, held_bits = (held.term, held.bits) if isinstance(held, Low) else (held, 64)
    held, offset = split_sum(held)
    if held != whole or held_bits < bits:
        return None
    return cut(value - offset, bits, isinstance(wanted, Low) and wanted.is_signed)


class _ActivationMachine(Machine):
    def __init__(
        self, activation: Activation, unit: Unit, trust: Trust, depth: int, padding: int
    ) -> None:
        self._activation = activation
        self._unit = unit
        self._trust = trust
        self._depth = depth
        self._padding = padding
        self.was_padded = False

    def register(self, number: int) -> int | None:
        return self._activation.register(number)

    def memory(self, address: int, size: int) -> int | None:
        return self._activation.read(address, size, self._trust)

    def special(self, operation: Operation) -> int | None:
        activation, opcode = self._activation, operation.opcode
        if self._unit.file.moves is not None and opcode in (dw.OP_addr, dw.OP_addrx):
            return None  # It is an address in an object file.
        if opcode == dw.OP_addr:
            return activation.module.to_runtime(FileAddress(operation.operands[0]))
        if opcode in (dw.OP_addrx, dw.OP_GNU_addr_index):
            return activation.module.to_runtime(
                FileAddress(self._unit.indexed_address(operation.operands[0]))
            )
        if opcode == dw.OP_call_frame_cfa:
            return activation.cfa
        if opcode == dw.OP_fbreg:
            base = activation.frame_base(self._trust)
            return None if base is None else base + operation.operands[0]
        if operation.is_entry_value and len(operation.block) == 1:
            return self._entry_value(operation.block[0] - dw.OP_reg0)
        return None

    def _entry_value(self, register: int) -> int | None:
        value = self._activation.entry_value(register, 64, self._trust, self._depth)
        if value is None:
            value = self._activation.entry_value(register, 32, self._trust, self._depth)
            self.was_padded = self.was_padded or value is not None
            return None if value is None else value | self._padding
        return value
