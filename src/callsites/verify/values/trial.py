"""A claimed value against the tracer's account of one path to the call.

Both sides are worked out with made-up numbers for what the path does not determine: its inputs.
If they differ, the claim is false, unless inputs that look unrelated may really be equal.
"""

import re
from typing import Final, final

from callsites.dataflow.terms import (
    AtEntry,
    Constant,
    Loaded,
    Low,
    Opaque,
    Product,
    Sum,
    Term,
    cut,
    split_sum,
)
from callsites.dwarf.evaluation import evaluate
from callsites.dwarf.units import Unit
from callsites.verify.values.formulas import (
    COMPUTED,
    CONSTANT,
    Formula,
    signed,
)
from callsites.verify.values.inputs import (
    ANYWHERE,
    ARITHMETIC,
    BEFORE_PATH,
    CALLEE,
    CALLER,
    MAYBE_FRAME,
    MEMORY,
    WORD,
    Numbers,
    TracedPath,
    is_in_frame,
)

# Verdicts.
TRUE: Final = 0
FALSE: Final = 1
FALSE_IN_HIGH_BITS: Final = 2
FALSE_BY_ARITHMETIC: Final = 3
"""The claim is a slot, and the code passes the result of arithmetic on that slot."""
UNDECIDED: Final = 4
NEEDS_LONGER_PATH: Final = 5

_MEMORY_OPERAND: Final = r", \w+ ptr \[(\w+)( [-+] \d\w*)?\]"


@final
class Trial:
    def __init__(
        self, path: TracedPath, unit: Unit, frame_base: tuple[int, int] | None, register: int
    ) -> None:
        self._path = path
        self._unit = unit
        self._frame_base = frame_base
        self._term = path.end.registers[register]
        self._said = self._passed = 0
        self._has_address = False
        self._numbers: Numbers | None = None
        self._said_inputs: dict[object, str] = {}
        self._passed_inputs: dict[object, str] = {}

    def _work_out(self, expression: bytes, formula: Formula, is_wide: bool) -> bool:
        numbers = self._numbers = Numbers(
            self._path, self._unit, self._frame_base, is_wide, formula.base != COMPUTED
        )
        said = evaluate(expression, self._unit.encoding, numbers)
        self._said_inputs, numbers.inputs = numbers.inputs, {}
        self._said, self._passed = said or 0, numbers.of(self._term)
        self._passed_inputs, numbers.inputs = numbers.inputs, {}
        for inputs in (self._said_inputs, self._passed_inputs):
            inputs.pop(AtEntry(self._path.isa.ABI.stack_pointer), None)
        return said is not None

    def verdict(self, expression: bytes, formula: Formula, width: int) -> int:
        """`width` is that of the callee's parameter in bits, or 0 if it is not known."""
        self._has_address = formula.has_address
        if not self._work_out(expression, formula, is_wide=False):
            return UNDECIDED
        is_constant = not self._said_inputs and not self._passed_inputs
        if not _differ_only_in_extension(self._said, self._passed, is_constant):
            if width and (self._said - self._passed) % (1 << width) == 0:
                return TRUE
            return self._verdict_on_difference(formula)
        if not width or not self._work_out(expression, formula, is_wide=True):
            return TRUE
        if (self._said - self._passed) % (1 << width) == 0:
            return TRUE
        if not self.has_same_inputs():
            return UNDECIDED
        # Any other input may be known to have no high bits.
        sources = set(self._passed_inputs.values())
        if sources <= {CALLER, CALLEE, MEMORY}:
            return FALSE_IN_HIGH_BITS
        return NEEDS_LONGER_PATH if sources & {BEFORE_PATH, MAYBE_FRAME} else UNDECIDED

    def has_same_inputs(self) -> bool:
        return self._said_inputs.keys() == self._passed_inputs.keys()

    def _verdict_on_difference(self, formula: Formula) -> int:
        said = {key: s for key, s in self._said_inputs.items() if key not in self._passed_inputs}
        passed = {key: s for key, s in self._passed_inputs.items() if key not in self._said_inputs}
        sources = {*said.values(), *passed.values()}
        numbers = self._numbers
        assert numbers is not None
        for key, source in self._said_inputs.items():
            # Between two reads of one place may lie a store that the tracer does not follow.
            if key in self._passed_inputs and len(numbers.readers.get(key, set())) > 1:
                sources.add(source if source == MAYBE_FRAME else ANYWHERE)
        for key, source in passed.items():
            if formula.loaded_bits and isinstance(key, Opaque) and source == ARITHMETIC:
                address = self._operand_address(key, numbers)
                # The result may have been stored back, which the tracer sees only in the frame.
                if address in numbers.claimed_memory and not self._path.calls_after(key.at):
                    return FALSE_BY_ARITHMETIC if is_in_frame(address) else NEEDS_LONGER_PATH
        is_bare = formula.base != COMPUTED and not formula.offset and bool(said) and bool(passed)
        if ANYWHERE in sources or (ARITHMETIC in sources and not is_bare):
            return UNDECIDED
        if formula.base == COMPUTED and not sources:  # It may count on the range of an input.
            shared = set(self._said_inputs.values())
            if shared & {ARITHMETIC, ANYWHERE}:
                return UNDECIDED
            sources = shared & {BEFORE_PATH}
        if MAYBE_FRAME in sources:
            return NEEDS_LONGER_PATH
        if BEFORE_PATH in sources:
            # Nothing older can be known to equal what a callee has returned since.
            is_newer = {CALLEE} in (set(said.values()), set(passed.values()))
            return FALSE if is_newer else NEEDS_LONGER_PATH
        if MEMORY in sources and formula.base == CONSTANT:  # It may have been stored there.
            return UNDECIDED
        computed = [key for key in [*said, *passed] if isinstance(key, Opaque)]
        mnemonics = {self._path.instruction(key.at).mnemonic for key in computed}
        is_repeated = sources == {ARITHMETIC} and len(mnemonics) == 1
        return UNDECIDED if is_repeated else FALSE

    def _operand_address(self, result: Opaque, numbers: Numbers) -> int:
        """Of the memory that an instruction such as `add rsi, [rsp + 8]` reads. No effect tells."""
        match = re.search(_MEMORY_OPERAND, self._path.instruction(result.at).operands)
        base = None if match is None else self._path.isa.ABI.number(match[1])
        if match is None or base is None or base < 0:
            return -1
        offset = int((match[2] or "0").replace(" ", ""), 0)
        return (numbers.of(self._path.before(result.at).registers[base]) + offset) % WORD

    def passed_text(self) -> str:
        """What the code passes, for a message."""
        return self._text(self._term)

    def _text(self, term: Term) -> str:
        abi, registers = self._path.isa.ABI, self._path.end.registers
        if isinstance(term, Constant):
            value = signed(term.value % WORD)
            return hex(value) if term.is_address or self._has_address else str(value)
        for number in sorted(abi.preserved):
            if registers[number] == term:
                return abi.name(number)
        if isinstance(term, Sum):
            stack, depth = split_sum(registers[abi.stack_pointer])
            is_in_frame = term.term == stack
            base = abi.name(abi.stack_pointer) if is_in_frame else self._text(term.term)
            offset = term.offset - depth if is_in_frame else term.offset
            return f"{base} {'-' if offset < 0 else '+'} {abs(offset)}"
        if isinstance(term, Low):
            extension = "sign" if term.is_signed else "zero"
            return f"the low {term.bits} bits of {self._text(term.term)}, {extension}-extended"
        if isinstance(term, AtEntry):
            name = abi.name(term.register)
            return f"{name}@entry" if self._path.is_from_entry else f"an earlier value of {name}"
        if isinstance(term, (Loaded, Opaque)):
            return f"the result of `{self._path.instruction(term.at)}` at {term.at:#x}"
        if isinstance(term, Product) and term.factor == 1:
            return self._text(term.term)
        if isinstance(term, Product):
            return f"({self._text(term.term)}) * {term.factor}"
        return f"{self._text(term.base)} + {self._text(term.scaled)}"


def _differ_only_in_extension(said: int, passed: int, is_constant: bool) -> bool:
    """Whether they may be one number of fewer than 64 bits. The bits above it mean nothing."""
    for bits in (8, 16, 32, 64):
        extensions = (cut(passed, bits, False), cut(passed, bits, True))
        extended = (said in extensions) + (passed in extensions)
        if cut(said, bits, False) == extensions[0] and extended >= (2 if is_constant else 1):
            return True
    return False
