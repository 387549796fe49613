"""What one function's registers and slots hold, and where its indirect jumps go."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from callsites.dataflow.footprints import Footprint
from callsites.dataflow.states import State
from callsites.dataflow.tables import Table, table_of
from callsites.dataflow.terms import Constant, Indexed, Loaded, cut, split_sum
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.dwarf.call_sites import CallParameter, CallSite
from callsites.dwarf.parameters import (
    CANONICAL,
    Parameter,
    frame_base_register,
    lowest_aggregate,
    parameters_of,
)
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch
from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Pointer

if TYPE_CHECKING:
    from callsites.index.transfers import Body

_SMALL_FUNCTION = 300
_WINDOW_BYTES = 160
_LONGEST_INSTRUCTION = 16
_MOST_CASES = 4096
_MOST_PATHS = 4


class Values(Surroundings):
    def __init__(self, body: Body) -> None:
        self._body = body
        self._function = body.function
        self._binary = body.function.binary
        self._traces: dict[int | None, Trace] = {}
        self._passed: dict[CallSite, dict[int, CallParameter]] = {}
        self._cases: dict[Table, list[int] | None] = {}

    @cached_property
    def parameters(self) -> list[Parameter]:
        subprogram = self._function.subprogram
        try:
            return parameters_of(subprogram.entry) if subprogram else []
        except DamagedDataError:
            return []

    @cached_property
    def reenters_itself(self) -> bool:
        return any(not b.is_call and b.target == self._function.entry for b in self._body.branches)

    @cached_property
    def instructions(self) -> list[Instruction]:
        isa, read = self._binary.isa, self._binary.read
        runs = self._function.ranges
        return [i for a, b in runs if isa for i in isa.disassemble(read(a, b - a), a)]

    @cached_property
    def _instruction_count(self) -> int:
        return sum(len(scan.starts) for scan in self._body.scans)

    def passed_in(self, site: CallSite) -> dict[int, CallParameter]:
        """By register, the arguments to which one of its call sites gives a value."""
        if site not in self._passed:
            found: dict[int, CallParameter] = {}
            for parameter in site.parameters():
                operations = site.decoded(parameter.location)
                if len(operations) == 1 and not operations[0].is_based and parameter.value:
                    register = operations[0].register
                    if register is not None:
                        found.setdefault(register, parameter)
            self._passed[site] = found
        return self._passed[site]

    def state_at(self, address: int, whole: bool, is_guess: bool = False) -> State | None:
        """What holds on every path. Unless it `is_guess`, none if a jump may add unseen paths."""
        trace = self.trace(address, whole)
        if trace is None or (not is_guess and self._has_unseen_paths(trace)):
            return None
        return trace.before.get(address)

    def states_by_path(self, address: int) -> list[State]:
        """A guess at what holds at an address, for each way into its block. Empty if one fails.

        Each keeps what `state_at` loses where paths meet, or at the edge of a window.
        """
        isa, read = self._binary.isa, self._binary.read
        for (start, end), scan in zip(self._function.ranges, self._body.scans, strict=True):
            if isa is None or not start <= address < end:
                continue
            offset, sources = scan.block_of(address - start)
            label, states = start + offset, list[State]()
            if len(sources) > _MOST_PATHS or address - label > _WINDOW_BYTES:
                return []
            block = isa.disassemble(read(label, address - label), label)
            for source in (start + each for each in sources):
                before = self.state_at(source, whole=False, is_guess=True)
                if before is None:
                    return []
                last = isa.disassemble(read(source, _LONGEST_INSTRUCTION), source)[:1]
                states.append(Trace(isa, self, False).follow([*last, *block], before))
            return states
        return []

    def may_be_overwritten(self, read: Loaded, address: int) -> bool:
        """Whether the function also stores to a place that it read on its way to `address`."""
        trace = None if read.at == address else self.trace(address, whole=False)
        return trace is not None and read.address in trace.written.values()

    def _has_unseen_paths(self, trace: Trace) -> bool:
        """A switch or a computed goto may enter the middle of what looks like one block."""
        return any(
            not self._body.is_surely_tail_call(jump)
            for jump in self._body.indirect_jumps
            if not trace.is_whole or jump.address in trace.open_jumps
        )

    def trace(self, address: int, whole: bool) -> Trace | None:
        """Of a large function, unless `whole`, only the window of code that leads to `address`."""
        body, isa, entry = self._body, self._binary.isa, self._function.entry
        if isa is None or not isa.HAS_EFFECTS:
            return None
        count = self._instruction_count
        is_whole = count <= (limits.TRACED_INSTRUCTIONS if whole else _SMALL_FUNCTION)
        key = None if is_whole else address
        if key not in self._traces:
            # Capstone knows fewer instructions than our scanners do.
            if is_whole and len(self.instructions) == count:
                instructions, outside = self.instructions, self._side_entries
            else:
                instructions, outside = self._window(address)
                key, is_whole = address, False
            trace = Trace(isa, self, is_whole)
            self._traces[key] = trace.run(instructions, entry, outside, body.hidden_entries)
        return self._traces[key]

    def _window(self, address: int) -> tuple[list[Instruction], set[int]]:
        """The instructions just before an address, and those of them that others jump to."""
        body, function, isa = self._body, self._function, self._binary.isa
        for (start, end), scan in zip(function.ranges, body.scans, strict=True):
            if isa is not None and start <= address < end and len(scan.starts):
                first = scan.start_before(max(0, address - start - _WINDOW_BYTES))
                size = address - start - first + _LONGEST_INSTRUCTION
                decoded = isa.disassemble(self._binary.read(start + first, size), start + first)
                labels = scan.labels_from_outside(first, address - start + 1)
                outside = {start + offset for offset in [first, *labels]} - {function.entry}
                outside |= {b.target for b in body.branches if b.target and not b.is_call}
                outside |= self._side_entries
                return [each for each in decoded if each.address <= address], outside
        return [], set()

    @cached_property
    def _side_entries(self) -> set[int]:
        """Where control can come in other than at the entry: by exceptions, or from other code."""
        body, entries = self._body, set()
        for start, _ in self._function.ranges:
            pads = self._binary.unwind.landing_pads(start)
            # A pad that other code seems to run into follows a call that does not return.
            entries |= {b.end for b in body.branches if b.is_call} if pads is None else pads
        if self._binary.patches is not None:
            entries |= self._binary.patches.side_entries(self._function.ranges)
        return entries | body.module.side_entries(self._function)

    def is_switch(self, jump: Branch) -> bool:
        """Whether an indirect jump goes to labels of its own function, and nowhere else."""
        for whole in (False, True):
            trace = self.trace(jump.address, whole)
            term = trace and trace.targets.get(jump.address)
            if trace is None or term is None:
                return False
            if table := table_of(term, trace.before[jump.address].limits):
                cases: Sequence[int | None] = self.cases(table) or self._first_cases(table)
                labels = [case for case in cases if case is not None and self._is_label(case)]
                # The function's end is also where the next function starts.
                return len(labels) == len(cases) and any(self._body.is_inside(at) for at in labels)
            term = split_sum(term)[0]
            # Assembly may compute a label from another, with no table.
            if isinstance(term, Indexed) and isinstance(term.base, Constant):
                return self._body.is_inside(term.base.value)
            # The table's address may have been loaded long before, outside a loop.
            element = split_sum(term.address)[0] if isinstance(term, Loaded) else term
            if trace.is_whole or not isinstance(element, Indexed):
                return False
        return False

    def _first_cases(self, table: Table) -> list[int | None]:
        """Of a table whose length is not known, as many as tell whether it is a switch's.

        The first does, unless symbols are gone. Then a later one may lead to a split-off part.
        """
        cases = [self._case(table, 0)]
        is_label = cases[0] is not None and self._is_label(cases[0])
        if not is_label or self._knows_parts:
            return cases
        references = self._binary.references
        for number in range(1, _MOST_CASES):
            case, word = self._case(table, number), table.address + number * table.stride
            if case is None or not self._is_in_code(case):
                break
            if references is not None and references.is_addressed(word):  # Another table starts.
                break
            cases.append(case)
        return cases

    @property
    def _knows_parts(self) -> bool:
        """An export keeps its symbol when a binary is stripped, but its split-off part does not."""
        has_symbols = bool(self._function.symbols) and self._binary.layout.has_local_symbols
        return has_symbols or self._function.subprogram is not None

    def _is_label(self, address: int) -> bool:
        # The label of a case that cannot happen may stand at the very end.
        is_at_end = any(address == end for _, end in self._function.ranges)
        return self._body.is_inside(address) or (
            is_at_end and self._body.module.is_compiled(self._function)
        )

    def cases(self, table: Table) -> list[int] | None:
        if table not in self._cases:
            self._cases[table] = self._read_cases(table)
        return self._cases[table]

    def _read_cases(self, table: Table) -> list[int] | None:
        if not self._body.module.is_constant(table.address):
            return None
        if table.length is not None and table.length <= _MOST_CASES:
            cases = [self._case(table, number) for number in range(table.length)]
            return None if None in cases else [case for case in cases if case is not None]
        if table.origin is None:  # A table of pointers may have holes, and others may follow it.
            return None
        found = []
        for number in range(min(_MOST_CASES, 1 << table.bits)):
            case = self._case(table, number)
            if case is not None and self._is_label(case):
                found.append(case)
            # Without symbols, a case may lie in a split-off part that we do not know as such.
            elif case is None or self._knows_parts or not self._is_in_code(case) or not found:
                break
        return found or None

    def _is_in_code(self, address: int) -> bool:
        return self._binary.layout.piece_at(address) is not None

    def _case(self, table: Table, number: int) -> int | None:
        address = table.address + number * table.stride
        if table.origin is None:
            value = self._binary.slot_value(address)
            return value.address if isinstance(value, Pointer) and not value.is_resolver else None
        data = self._binary.read(address, table.bits // 8)
        entry = cut(int.from_bytes(data, "little"), table.bits, table.is_signed)
        return (table.origin + entry * table.scale) % 2**64 if data else None

    def frame_at(self, address: int) -> tuple[int, int] | None:
        isa, row = self._binary.isa, self._binary.unwind.row_at(address)
        if isa is None or row is None or not self._body.describes_epilogues:
            return None
        return row.register, row.offset - isa.ABI.frame_at_entry[1]

    @cached_property
    def may_call_unusual(self) -> bool:
        return self._body.module.conventions.may_call_unusual(self._function)

    def footprint(self, target: int | None) -> Footprint:
        conventions = self._body.module.conventions
        if conventions.at(self._function.entry).scratch:
            return conventions.footprint(self._function)
        found = conventions.footprint_at(target)
        if found.is_known or self.may_call_unusual:
            return found
        return Footprint(True, found.destroyed, found.uses_callers_frame)

    def is_own_variable(self, slot: int) -> bool:
        return slot in self._homes

    def starts_lowest_aggregate(self, slot: int) -> bool:
        return slot in self._lowest_aggregate

    @cached_property
    def _homes(self) -> set[int]:
        """The slots in which DWARF keeps integer and pointer parameters for the whole function."""
        return self._slots([each.home() for each in self.parameters if each.kind])

    @cached_property
    def _lowest_aggregate(self) -> set[int]:
        subprogram = self._function.subprogram
        try:
            return self._slots([lowest_aggregate(subprogram.entry)] if subprogram else [])
        except DamagedDataError:
            return set()

    def _slots(self, homes: Sequence[int | None]) -> set[int]:
        """From offsets from the frame base."""
        subprogram, isa = self._function.subprogram, self._binary.isa
        if subprogram is None or isa is None or not any(each is not None for each in homes):
            return set()
        register = frame_base_register(subprogram.entry)
        base = isa.ABI.frame_at_entry[1] if register == CANONICAL else self._in_body(register)
        return {base + home for home in homes if home is not None and base is not None}

    def _in_body(self, register: int | None) -> int | None:
        """The slot to which the stack or frame pointer points, between prologue and epilogue."""
        isa, rows = self._binary.isa, self._binary.unwind.rows(self._function.entry)
        offsets = [row.offset for row in rows if row.register == register]
        return isa.ABI.frame_at_entry[1] - max(offsets) if offsets and isa else None
