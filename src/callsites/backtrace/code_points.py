"""A place in a module's code, and what is known of it wherever the module was loaded.

Only this file undoes the step back from a return address that some reports have made.
"""

from __future__ import annotations

from typing import Final, final

from callsites.index.module import ModuleIndex
from callsites.index.symbolize import role_of_function
from callsites.model.addresses import FileAddress, within_call
from callsites.model.frames import ASYNC_ROLE, Frame
from callsites.model.report import Source

_MOST_REMEMBERED: Final = 100_000
_ALIGNMENTS: Final = {"arm64": 4, "arm": 2, "riscv64": 2, "s390": 2}
# Here some tools step back by two bytes, and others by four.
_STEPS_VARY: Final = ("arm", "riscv64")


@final
class CodePoint:
    """An instruction that a frame was executing, with a memo of what is asked about it."""

    def __init__(
        self,
        module: ModuleIndex,
        address: FileAddress,
        instruction: FileAddress,
        is_signal_return: bool = False,
    ) -> None:
        self.module = module
        self.address = address
        """The pc or the return address."""
        self.instruction = instruction
        """An address within the instruction that was executing."""
        self.is_signal_return = is_signal_return
        self.function = module.functions.at(instruction)
        self.role = None if self.function is None else role_of_function(self.function)
        self.is_continuation = False
        """It made no call. Its function will be entered once the frame below has a result."""
        self.is_ambiguous = False
        """The report's address may also mean an instruction of another function."""
        self.last_shown: list[Frame] = []
        """Its frames, for as long as its module stays at one address."""
        self._sources: list[Source] | None = None
        self._twins: list[str] | None = None
        self._is_stub: bool | None = None
        self._follows_call: bool | None = None
        self._has_frame_pointer: bool | None = None

    def sources(self) -> list[Source]:
        if self._sources is None:
            is_call = self.instruction != self.address and not self.is_continuation
            describe = self.module.describe_call if is_call else self.module.describe
            self._sources = describe(self.instruction)
        return self._sources

    def twins(self) -> list[str]:
        if self._twins is None:
            self._twins = [] if self.function is None else self.module.twins.of(self.function)
        return self._twins

    def is_stub(self) -> bool:
        if self._is_stub is None:
            self._is_stub = self.module.resolver.is_stub(self.instruction)
        return self._is_stub

    def follows_call(self) -> bool:
        if self._follows_call is None:
            body = self.function and self.module.body(self.function)
            self._follows_call = bool(body and body.call_returning_to(self.address))
        return self._follows_call

    def follows_no_call(self) -> bool:
        """True only if the code is known: where it is not, `follows_call` is false too."""
        if self.function is None or self.is_continuation or self.follows_call():
            return False
        return self.module.body(self.function).is_decoded(self.instruction)

    def has_frame_pointer(self) -> bool:
        """Whether an unwinder that follows frame pointers sees the caller from here."""
        if self._has_frame_pointer is None:
            body = self.function and self.module.body(self.function)
            self._has_frame_pointer = bool(body and body.has_frame_pointer_at(self.instruction))
        return self._has_frame_pointer

    def is_outermost(self) -> bool:
        """Whether the unwind table says that it has no caller."""
        row = self.module.binary.unwind.row_at(self.instruction)
        return row is not None and row.has_no_caller

    def is_in_tail_jump(self) -> bool:
        if self.function is None or self.follows_call():
            return False
        return any(
            jump.address <= self.instruction < jump.return_address
            for jump in self.module.body(self.function).exits
            if jump.address is not None and jump.return_address is not None
        )

    def is_at_entry(self) -> bool:
        if self.function is None:
            return False
        return 0 <= self.instruction - self.function.entry < shortest_instruction(self.module)


def shortest_instruction(index: ModuleIndex) -> int:
    """Its size in bytes, to which all instructions are aligned."""
    return _ALIGNMENTS.get(index.binary.main.arch, 1)


def code_point(
    index: ModuleIndex, address: FileAddress, is_pc: bool, was_signal: bool, is_moved: bool
) -> CodePoint:
    """What an address of a stack means. If it `is_moved`, the report has stepped back from it.

    It is remembered with the module, since the crashes of one build repeat few places.
    """
    known: dict[int, CodePoint] | None = index.memos.get(CodePoint)
    if known is None or len(known) > _MOST_REMEMBERED:
        known = index.memos[CodePoint] = {}
    key = 8 * address + 4 * is_pc + 2 * was_signal + is_moved
    code = known.get(key)
    if code is None:
        code = known[key] = _new_code_point(index, address, is_pc, was_signal, is_moved)
    return code


def _new_code_point(
    index: ModuleIndex, address: FileAddress, is_pc: bool, was_signal: bool, is_moved: bool
) -> CodePoint:
    originals = _before_step_back(index, address) if is_moved else []
    for start in [address, *originals]:  # Only some tools leave a trampoline's address alone.
        if index.is_signal_return(start):
            return CodePoint(index, start, start, True)
    if was_signal or (is_pc and not is_moved):
        return CodePoint(index, address, address, was_signal)
    if not is_moved:  # A return address may belong to the next line, or function.
        code = CodePoint(index, address, FileAddress(within_call(address)))
        return _continuation(code) or code
    if is_pc:
        code = CodePoint(index, originals[0], originals[0])
        code.is_ambiguous = index.functions.at(originals[-1]) is not code.function
        return code
    function = index.functions.at(address)
    end = None if function is None else index.body(function).return_address_after(address)
    return CodePoint(index, FileAddress(end or originals[0]), address)


def _continuation(caller: CodePoint) -> CodePoint | None:
    """Most tools add one to the entry of a function that waits, as if it were a return address."""
    index, address = caller.module, caller.address
    if not index.conventions.at(address).has_continuations:
        return None
    function = index.functions.at(address)
    if function is None or address - function.entry not in (0, 1):
        return None
    if address == function.entry and not caller.follows_no_call():
        return None  # The function before it may end in a call.
    code = CodePoint(index, address, FileAddress(function.entry))
    code.is_continuation, code.role = True, code.role or ASYNC_ROLE
    return code


def _before_step_back(index: ModuleIndex, address: FileAddress) -> list[FileAddress]:
    """The addresses from which a tool may have stepped back to this one, the nearest first."""
    size = shortest_instruction(index)
    nearest = FileAddress(address - address % size + size)
    if index.binary.main.arch in _STEPS_VARY:
        return [nearest, FileAddress(nearest + size)]
    return [nearest]
