"""Which row tells how to get from a frame to its caller. Every source of knowledge makes a row."""

from typing import NamedTuple

from callsites.dwarf import constants as dw
from callsites.dwarf.frame_rows import AT_OFFSET, BY_EXPRESSION, UNDEFINED, Saved, UnwindRow
from callsites.index.module import ModuleIndex
from callsites.isa.abi import PC, Abi
from callsites.model.addresses import RuntimeAddress, within_call
from callsites.model.report import FoundBy
from callsites.process.memory import Process
from callsites.unwind.arm_frames import row_from_arm_entry
from callsites.unwind.code_rows import row_from_entry, row_from_epilogue, row_from_return
from callsites.unwind.compact import compact_row
from callsites.unwind.exidx import exidx_row

_LONGEST_TRAMPOLINE = 16


class UnwindStep(NamedTuple):
    row: UnwindRow
    found_by: FoundBy
    is_guess: bool = False
    """It may be wrong, so where it leads nowhere, the stack is not to blame."""


class Rules:
    """A memo for one process."""

    def __init__(self, process: Process) -> None:
        abi = process.abi
        self._process = process
        self._known: dict[tuple[int, bool], UnwindStep | None] = {}
        self._signal = UnwindStep(_signal_row(abi), FoundBy.SIGNAL)
        self._entry = UnwindStep(_entry_row(abi), FoundBy.CALL)
        self._frame_pointer = _frame_pointer_step(abi)

    def step_from(self, pc: int, is_return_address: bool) -> UnwindStep | None:
        key = (pc, is_return_address)
        if key not in self._known:
            self._known[key] = self._find(pc, is_return_address)
        return self._known[key]

    def is_signal_return(self, pc: int) -> bool:
        trampolines = self._process.abi.signal_frame.trampolines
        return self._process.read(pc, _LONGEST_TRAMPOLINE).startswith(trampolines)

    def _find(self, pc: int, is_return_address: bool) -> UnwindStep | None:
        # The layout is the kernel's, and some trampolines have unwind tables that omit registers.
        if self.is_signal_return(pc):
            return self._signal
        module = self._process.space.module_at(pc)
        if module is not None and module.index is not None:
            address = module.to_file(RuntimeAddress(pc))
            step = self._in_module(module.index, address, is_return_address)
            if step or _is_among(
                module.index, address, module.index.conventions.at(address).switchers
            ):
                return step
        elif not is_return_address and not self._process.is_code(pc):
            return self._entry  # A call through a bad pointer: nothing has run since.
        return self._frame_pointer

    def _in_module(
        self, index: ModuleIndex, address: int, is_return_address: bool
    ) -> UnwindStep | None:
        binary, abi, instruction = (
            index.binary,
            self._process.abi,
            within_call(address, is_return_address),
        )
        conventions = index.conventions.at(instruction)
        if _is_among(index, instruction, conventions.outermost):
            return UnwindStep(UnwindRow(0, 0, {PC: Saved(UNDEFINED)}, PC), FoundBy.CFI)
        if _is_among(index, instruction, conventions.switchers):
            return _step_to_other_stack(abi) if is_return_address else None
        row = binary.unwind.row_at(instruction)
        if row is not None and row.is_signal_frame:
            return UnwindStep(row, FoundBy.SIGNAL)
        if row is not None:
            epilogue = None if is_return_address else row_from_epilogue(binary, address)
            if epilogue is not None and _contradicts(epilogue, row, abi):
                return UnwindStep(epilogue, FoundBy.CODE)
            if _is_among(index, instruction, conventions.interrupters):
                return UnwindStep(
                    _without(row, conventions.scratch - {abi.frame_pointer}), FoundBy.SIGNAL
                )
            return UnwindStep(row, FoundBy.CFI)
        section = binary.main.section_at(address)
        if not is_return_address and (
            section is None or not section.executable or index.resolver.is_stub(address)
        ):
            return self._entry
        is_arm = binary.main.arch == "arm"
        compact = (
            exidx_row(binary, instruction) if is_arm else compact_row(binary, instruction, abi)
        )
        # A compact encoding describes neither the prologue nor the epilogue.
        traced = (
            None
            if compact and is_return_address
            else self.traced(index, address, is_return_address)
        )
        if traced is not None:
            return traced
        if compact is not None:
            return UnwindStep(
                compact, FoundBy.EXCEPTION_INDEX if is_arm else FoundBy.COMPACT_UNWIND
            )
        row = row_from_return(binary, address)
        return None if row is None else UnwindStep(row, FoundBy.CODE, is_guess=True)

    def traced(
        self, index: ModuleIndex, address: int, is_return_address: bool
    ) -> UnwindStep | None:
        """The step that the function's own code implies, if its bounds are known."""
        function = index.functions.at(within_call(address, is_return_address))
        if function is None or index.functions.is_fragment(function.entry):
            return None
        body = index.body(function)
        call = body.call_returning_to(address) if is_return_address else None
        instruction = (call and call.address) if is_return_address else address
        if instruction is None:
            return None
        if index.binary.main.arch == "arm":
            row = row_from_arm_entry(body, instruction)
        else:
            row = row_from_entry(body, instruction, self._process.abi)
        if row is None:
            return None
        is_untouched = (row.register, row.offset) == self._process.abi.frame_at_entry
        return UnwindStep(row, FoundBy.CALL if is_untouched else FoundBy.CODE)

    def alternatives(
        self, pc: int, is_return_address: bool, failed: UnwindStep
    ) -> list[UnwindStep]:
        """What to try where a step led to no return address."""
        module = self._process.space.module_at(pc)
        if module is None or module.index is None or failed.found_by is FoundBy.FRAME_POINTER:
            return []
        if failed.found_by is FoundBy.CODE:
            return [self._frame_pointer] if self._frame_pointer else []
        # Tables are more often wrong between calls than at them, since exceptions use only those.
        address = module.to_file(RuntimeAddress(pc))
        traced = None if is_return_address else self.traced(module.index, address, False)
        return [traced] if traced else []


def _without(row: UnwindRow, registers: frozenset[int]) -> UnwindRow:
    """The same row, but these registers are lost unless it says where they are."""
    changed = row.copied_to(row.address)
    changed.saved = {number: Saved(UNDEFINED) for number in registers} | row.saved
    return changed


def _step_to_other_stack(abi: Abi) -> UnwindStep | None:
    """By the frame pointer that the callee has saved just below its return address."""
    if abi.link_register is not None:
        return None
    row = UnwindRow(BY_EXPRESSION, 0, {PC: Saved(AT_OFFSET, -abi.word)}, PC)
    record = 2 * abi.word
    from_stack_pointer = [dw.OP_breg0 + abi.stack_pointer, -record & 0x7F]
    row.expression = bytes([*from_stack_pointer, dw.OP_deref, dw.OP_plus_uconst, record])
    return UnwindStep(row, FoundBy.OTHER_STACK)


def _is_among(index: ModuleIndex, address: int, names: tuple[str, ...]) -> bool:
    piece = index.binary.layout.piece_at(address) if names else None
    return piece is not None and any(symbol.name in names for symbol in piece.symbols)


def _contradicts(epilogue: UnwindRow, table: UnwindRow, abi: Abi) -> bool:
    """Whether the table still describes a frame that the code has given up."""
    if table.register == epilogue.register:
        return table.offset != epilogue.offset
    return table.register == abi.frame_pointer and abi.frame_pointer not in epilogue.saved


def _signal_row(abi: Abi) -> UnwindRow:
    """register[i] = *(sp + offset + i * word)"""
    count = len(abi.signal_frame.order.split())
    offsets = abi.numbered(abi.signal_frame.order, tuple(range(0, count * abi.word, abi.word)))
    saved = {register: Saved(AT_OFFSET, offset) for register, offset in offsets.items()}
    return UnwindRow(abi.stack_pointer, abi.signal_frame.offset, saved, PC)


def _entry_row(abi: Abi) -> UnwindRow:
    """pc = lr; or pc = *sp, and sp += word"""
    if abi.link_register is not None:
        return UnwindRow(*abi.frame_at_entry, {}, abi.link_register)
    return UnwindRow(*abi.frame_at_entry, {PC: Saved(AT_OFFSET, -abi.word)}, PC)


def _frame_pointer_step(abi: Abi) -> UnwindStep | None:
    """fp = *(fp + record), pc = the word after it. Nothing tells where other registers went."""
    if abi.frame_record is None:
        return None
    saved = {register: Saved(UNDEFINED) for register in abi.preserved}
    saved[abi.frame_pointer] = Saved(AT_OFFSET, -2 * abi.word)
    saved[PC] = Saved(AT_OFFSET, -abi.word)
    # On arm64 the record may lie anywhere in the frame, so it does not give the stack pointer.
    if abi.link_register is None or abi.frame_record < 0:
        del saved[abi.stack_pointer]
    return UnwindStep(
        UnwindRow(abi.frame_pointer, abi.frame_record + 2 * abi.word, saved, PC),
        FoundBy.FRAME_POINTER,
        is_guess=True,
    )
