"""Which row tells how to get from a frame to its caller. Every source of knowledge makes a row."""

from typing import NamedTuple

from callsites.dwarf.frame_rows import AT_OFFSET, UNDEFINED, Saved, UnwindRow
from callsites.index.module import ModuleIndex
from callsites.isa.abi import PC, Abi
from callsites.model.addresses import RuntimeAddress
from callsites.model.report import FoundBy
from callsites.process.memory import Process
from callsites.unwind.compact import compact_row

_LONGEST_TRAMPOLINE = 16
# Nothing calls these, or they change stacks, and their tables say neither.
_FIRST_IN_GO = ("runtime.goexit.abi0", "runtime.rt0_go", "runtime.mstart.abi0", "runtime.mcall")


class UnwindStep(NamedTuple):
    row: UnwindRow
    found_by: FoundBy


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
            address = module.to_file(RuntimeAddress(pc)) - is_return_address
            if step := self._in_module(module.index, address, is_return_address):
                return step
        elif not is_return_address and not self._process.is_code(pc):
            return self._entry  # A call through a bad pointer: nothing has run since.
        return self._frame_pointer

    def _in_module(
        self, index: ModuleIndex, address: int, is_return_address: bool
    ) -> UnwindStep | None:
        binary = index.binary
        if index.injects_calls and (piece := binary.layout.piece_at(address)):
            is_first = any(symbol.name.startswith(_FIRST_IN_GO) for symbol in piece.symbols)
            if is_first:
                return UnwindStep(UnwindRow(0, 0, {PC: Saved(UNDEFINED)}, PC), FoundBy.CFI)
        rows = [row for row in binary.unwind.rows(address) if row.address <= address]
        if rows:
            return UnwindStep(rows[-1], FoundBy.SIGNAL if rows[-1].is_signal_frame else FoundBy.CFI)
        if not is_return_address and _has_no_frame_yet(index, address):
            return self._entry
        row = compact_row(binary, address, self._process.abi)
        return None if row is None else UnwindStep(row, FoundBy.COMPACT_UNWIND)


def _has_no_frame_yet(index: ModuleIndex, address: int) -> bool:
    section, function = index.binary.main.section_at(address), index.functions.at(address)
    if section is None or not section.executable or index.resolver.is_stub(address):
        return True
    return function is not None and index.dataflow(function).keeps_entry_stack(address)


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
    )
