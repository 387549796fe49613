"""What one function does with the values that it is passed."""

from functools import cached_property

from callsites.dataflow.tracer import AtEntry, Values
from callsites.dwarf.parameters import Parameter, parameters_of
from callsites.index.transfers import Body
from callsites.model import limits
from callsites.model.errors import DamagedDataError

_SMALL_FUNCTION = 300
_STRETCH_BYTES = 160
_LONGEST_INSTRUCTION = 16


class Dataflow:
    def __init__(self, body: Body) -> None:
        self._body = body
        self._function = body.function
        self._isa = body.function.binary.isa
        self._values: dict[int | None, Values] = {}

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
    def has_unseen_paths(self) -> bool:
        """A switch or a computed goto may enter the middle of what looks like one block."""
        body = self._body
        jumps = (b for b in body.branches if not b.is_call and b.target is None)
        return not all(map(body.is_surely_tail_call, jumps))

    def keeps_entry_stack(self, address: int) -> bool:
        """Whether, by its code, the stack and the return address are as the call left them."""
        isa, state = self._isa, self.values(address, whole=True).before.get(address)
        if isa is None or state is None:
            return False
        needed = [*isa.ABI.preserved, *filter(None, [isa.ABI.link_register])]
        return all(state.registers[register] == AtEntry(register) for register in needed)

    def values(self, address: int, whole: bool) -> Values:
        """Of a large function, unless `whole`, only the stretch that leads to `address`."""
        body, entry = self._body, self._function.entry
        count = sum(len(scan.starts) for scan in body.scans)
        is_whole = count <= (limits.TRACED_INSTRUCTIONS if whole else _SMALL_FUNCTION)
        key = None if is_whole else address
        if key not in self._values:
            self._values[key] = (
                Values(self._isa, body.instructions, entry, body.hidden_entries, True)
                if is_whole
                else self._stretch(address)
            )
        return self._values[key]

    def _stretch(self, address: int) -> Values:
        body, function, isa = self._body, self._function, self._isa
        for (start, end), scan in zip(function.ranges, body.scans, strict=True):
            if isa is not None and start <= address < end and len(scan.starts):
                first = scan.start_before(max(0, address - start - _STRETCH_BYTES))
                size = address - start - first + _LONGEST_INSTRUCTION
                decoded = isa.disassemble(function.binary.read(start + first, size), start + first)
                labels = scan.labels_from_outside(first, address - start + 1)
                outside = {start + offset for offset in [first, *labels]} - {function.entry}
                outside |= body.hidden_entries
                outside |= {b.target for b in body.branches if b.target and not b.is_call}
                instructions = [each for each in decoded if each.address <= address]
                return Values(isa, instructions, function.entry, outside, False)
        return Values(isa, [], function.entry, set(), False)
