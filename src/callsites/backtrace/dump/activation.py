"""The values that one run of a function had, from its registers, its DWARF and its code."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property

from callsites.dataflow.tracer import AtEntry, Constant, Loaded, Low, State, Sum, Term, low
from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.evaluation import Machine, evaluate
from callsites.dwarf.expressions import Operation
from callsites.dwarf.ranges import location_at
from callsites.dwarf.units import Unit
from callsites.index.functions import Function
from callsites.index.transfers import Body, Transfer
from callsites.isa.scan import NO_REGISTER
from callsites.model.addresses import FileAddress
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
        self.dataflow = module.index.dataflow(function)
        self.address = address
        self.transfer = transfer
        self.entered_by = entered_by
        """The activation whose transfer certainly entered this one."""
        self.registers: dict[int, int] = {}
        self.cfa: int | None = None
        """Only while the frame exists."""
        self.callee: Activation | None = None
        """The physical frame below, whose first argument is probably the one passed here."""
        self._entry_values: dict[tuple[int, int, Trust], int | None] = {}

    @cached_property
    def site(self) -> CallSite | None:
        transfer = self.transfer
        return transfer and self.body.site_of(transfer.address, transfer.return_address)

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

    def _register(self, number: int, trust: Trust) -> int | None:
        if number in self.registers:
            return self.registers[number]
        return self._passed(number, 64, trust, 0)

    def read(self, address: int, size: int, trust: Trust) -> int | None:
        is_own = self.cfa is not None and 0 < self.cfa - address <= self.cfa - self._bottom
        if trust >= (Trust.OWN_FRAME if is_own else Trust.ALL) or self.process.is_read_only(
            address
        ):
            return self.process.number(address, size)
        return None

    @property
    def _bottom(self) -> int:
        return self.registers.get(self.process.abi.stack_pointer, self.cfa or 0)

    def entry_value(self, register: int, bits: int, trust: Trust, depth: int = 0) -> int | None:
        """The low bits of what a register held when the function was entered."""
        key = (register, bits, trust)
        if key not in self._entry_values:
            self._entry_values[key] = value = None
            caller = None if self.dataflow.reenters_itself else self.entered_by
            if caller is not None and depth < _DEEPEST_CHAIN:
                value = caller._passed(register, bits, trust, depth + 1)
            if value is None:
                value = self._kept(low(AtEntry(register), bits), trust)
            self._entry_values[key] = None if value is None else value % 2**bits
        return self._entry_values[key]

    def _passed(self, register: int, bits: int, trust: Trust, depth: int) -> int | None:
        site = self.site
        for parameter in site.parameters() if site else ():
            operations = site.decoded(parameter.location) if site else []
            is_it = (
                len(operations) == 1
                and not operations[0].is_based
                and operations[0].register == register
            )
            if is_it and parameter.value:
                value = self.evaluate(parameter.value, parameter.entry.unit, trust, bits, depth)
                if value is not None:
                    return value
        state = self._state(trust)
        term = state and state.registers.get(register)
        return None if term is None else self.value(low(term, bits), trust, depth)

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

    def _state(self, trust: Trust) -> State | None:
        if self.address is None or (trust is not Trust.ALL and self.dataflow.has_unseen_paths):
            return None
        return self.dataflow.values(self.address, trust is Trust.OWN_FRAME).before.get(self.address)

    def _kept(self, wanted: Term, trust: Trust) -> int | None:
        """The value of a term that a register or a private slot still holds, in full or in part."""
        state = self._state(trust) if self.registers else None
        if state is None or self.address is None:
            return None
        places = [(state.registers.get(n), value) for n, value in self.registers.items()]
        if trust is not Trust.READ_ONLY and self.cfa is not None:
            values = self.dataflow.values(self.address, trust is Trust.OWN_FRAME)
            top = self.cfa - self.process.abi.frame_at_entry[1]
            for slot, (size, term) in state.slots.items():
                value = self.process.number(top + slot, size) if values.is_private(slot) else None
                places += [] if value is None else [(term, value)]
        whole, bits = (wanted.term, wanted.bits) if isinstance(wanted, Low) else (wanted, 64)
        for held, value in places:
            if held == wanted:
                return value
            held, held_bits = (held.term, held.bits) if isinstance(held, Low) else (held, 64)
            held, offset = held if isinstance(held, Sum) else (held, 0)
            if held == whole and held_bits >= bits:
                return _cut(value - offset, bits, isinstance(wanted, Low) and wanted.is_signed)
        return None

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
            base, offset = term.term if isinstance(term.term, Sum) else (term.term, 0)
            if isinstance(base, AtEntry):
                found = self.entry_value(base.register, term.bits, trust, depth)
            else:
                found = self._kept(low(base, term.bits), trust)
                found = self.value(base, trust, depth) if found is None else found
            return None if found is None else _cut(found + offset, term.bits, term.is_signed)
        if isinstance(term, Loaded):
            address = self.value(term.address, trust, depth)
            # A slot that the code reads may have been written since, or through a pointer.
            strictly = trust if trust is Trust.ALL else Trust.READ_ONLY
            return None if address is None else self.read(address, term.bits // 8, strictly)
        return None

    def _guessed(self, term: Term) -> int | None:
        state, first = self._state(Trust.ALL), self.process.abi.arguments[:1]
        if self.callee is None or state is None or not first or state.registers[first[0]] != term:
            return None
        return self.callee._kept(AtEntry(first[0]), Trust.ALL)

    def frame_base(self, trust: Trust) -> int | None:
        subprogram = self.body.function.subprogram
        if subprogram is None or self.address is None or self.cfa is None:
            return None
        expression = location_at(subprogram.entry, dw.AT_frame_base, self.address)
        is_circular = not expression or dw.OP_fbreg in expression[:1]
        return (
            None if is_circular else self.evaluate(expression or b"", subprogram.entry.unit, trust)
        )


def _cut(value: int, bits: int, is_signed: bool) -> int:
    sign = is_signed << (bits - 1)
    return ((value % (1 << bits) ^ sign) - sign) % (1 << 64)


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
        return self._activation.registers.get(number)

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
