"""The walk. It starts from registers and memory, wherever they come from, and never guesses."""

import contextlib
from collections.abc import Sequence

from callsites.dwarf import frame_rows as rules
from callsites.dwarf.evaluation import Machine, evaluate
from callsites.dwarf.forms import encoding_for
from callsites.dwarf.frame_rows import Saved, UnwindRow
from callsites.isa.abi import PC
from callsites.model.addresses import RuntimeAddress, within_call
from callsites.model.dump import DumpThread
from callsites.model.report import End, FoundBy, FrameState, ReportedFrame
from callsites.process.memory import Process
from callsites.unwind.rules import Rules, UnwindStep

_PAGE = 4096
_VECTOR_LENGTH = 46  # arm64's VG: how many 8-byte words an SVE vector has.
_VECTOR_LENGTHS = (2, 4, 8, 16, 32)


class _WalkEndedError(Exception):
    def __init__(self, end: End) -> None:
        self.end = end


class _FrameMachine(Machine):
    def __init__(self, process: Process, registers: dict[int, int]) -> None:
        self._process = process
        self._registers = registers

    def register(self, number: int) -> int | None:
        return self._registers.get(number, self._registers.get(PC) if self._is_pc(number) else None)

    def _is_pc(self, number: int) -> bool:
        names = self._process.abi.registers
        return number < len(names) and self._process.abi.number(names[number]) == PC

    def memory(self, address: int, size: int) -> int | None:
        return self._process.number(address, size)


class Guide:
    """Knows code that no module holds: what a runtime has compiled."""

    def step_from(self, pc: int, is_return_address: bool) -> UnwindStep | None:
        return None

    def is_interrupted(self, state: FrameState) -> bool:
        """Whether the runtime made it look as if this frame, which faulted, had made a call."""
        return False

    def resume(self, thread: int | str, lowest: int) -> dict[int, int] | None:
        """The registers that the runtime saved at its next way out, up the stack from `lowest`."""
        return None


class Walker:
    def __init__(self, process: Process, guides: Sequence[Guide] = ()) -> None:
        self._guides = guides
        self._process = process
        self._abi = process.abi
        self._rules = Rules(process)
        self._encoding = encoding_for(4, process.abi.word, 4)
        self._page_start, self._page = -1, b""
        self._returns: dict[int, tuple[int, End | None]] = {}

    def is_return_address(self, address: int) -> bool:
        return self._fault_of(address) is None

    def walk_thread(self, thread: DumpThread, most_frames: int) -> tuple[list[ReportedFrame], End]:
        """Where native code cannot be unwound, a runtime may know how it was entered."""
        frames, end = self._walk(thread.registers, most_frames, thread.starts_at_pc)
        for guide in self._guides:
            while frames and (state := frames[-1].state) and len(frames) < most_frames:
                lowest = state.registers.get(self._abi.stack_pointer, state.inner_cfa) or 0
                registers = guide.resume(thread.id, lowest)
                if registers is None:
                    break
                is_pc = guide.is_interrupted(FrameState(registers, {}))
                (first, *rest), end = self._walk(registers, most_frames - len(frames), is_pc)
                found_by = FoundBy.SIGNAL if is_pc else FoundBy.RUNTIME
                frames += [first._replace(found_by=found_by, follows_omission=True), *rest]
        return frames, end

    def _guided(self, pc: int, is_return_address: bool) -> UnwindStep | None:
        for guide in self._guides:
            if step := guide.step_from(pc, is_return_address):
                return step
        return None

    def _walk(
        self, registers: dict[int, int], most_frames: int, starts_at_pc: bool
    ) -> tuple[list[ReportedFrame], End]:
        if PC not in registers:
            return [], End.NO_REGISTERS
        frames: list[ReportedFrame] = []
        state, found_by, is_pc = FrameState(registers, {}), FoundBy.REGISTERS, starts_at_pc
        seen: set[tuple[int, int | None]] = set()
        is_callee_at_pc = True
        try:
            while len(frames) < most_frames:
                pc = state.registers[PC]
                frames.append(ReportedFrame(pc, found_by=found_by, state=state))
                if found_by is FoundBy.PLANTED:
                    return frames, End.OUTERMOST
                step = self._guided(pc, not is_pc) or self._rules.step_from(pc, not is_pc)
                # A callee that has made no call may not have saved the frame pointer.
                if step is None or (step.found_by is FoundBy.OTHER_STACK and is_callee_at_pc):
                    return frames, End.NO_INFORMATION
                if len(frames) == 1 and is_pc:
                    step = self._by_link_register(state) or step
                state, found_by = self._first_that_leads_on(state, step, not is_pc)
                if self._guides and any(guide.is_interrupted(state) for guide in self._guides):
                    found_by = FoundBy.SIGNAL
                is_callee_at_pc, is_pc = is_pc, found_by is FoundBy.SIGNAL
                place = (state.registers[PC], state.inner_cfa)
                if place in seen:
                    return frames, End.LOOP
                seen.add(place)
        except _WalkEndedError as ended:
            return frames, ended.end
        return frames, End.LIMIT

    def _first_that_leads_on(
        self, state: FrameState, step: UnwindStep, is_return_address: bool
    ) -> tuple[FrameState, FoundBy]:
        try:
            return self._caller(state, step)
        except _WalkEndedError as ended:
            if ended.end is End.OUTERMOST and not step.is_guess:
                raise
            for other in self._rules.alternatives(state.registers[PC], is_return_address, step):
                with contextlib.suppress(_WalkEndedError):
                    return self._caller(state, other)
            if not step.is_guess:
                raise
            raise _WalkEndedError(
                End.OUTERMOST if self._is_first(state) else End.NO_INFORMATION
            ) from None

    def _is_first(self, state: FrameState) -> bool:
        """Whether a frame that no table describes is known to have no caller."""
        pc, space = state.registers[PC], self._process.space
        module = space.module_at(pc)
        is_apple = any(m.index and m.index.binary.main.format == "macho" for m in space.modules)
        # Elsewhere the frame pointer is one more register, and zero a common value for it.
        if is_apple or (module and module.index and module.index.conventions.languages):
            return state.registers.get(self._abi.frame_pointer) == 0
        return False

    def _by_link_register(self, state: FrameState) -> UnwindStep | None:
        """In a module that we lack, a link register that points to another is the caller's.

        Once the function has made a call, the register points into the function itself.
        """
        abi, space, registers = self._abi, self._process.space, state.registers
        module = space.module_at(registers[PC])
        if abi.link_register not in registers or module is None or module.index is not None:
            return None
        caller, address = space.locate(registers[abi.link_register or 0])
        if caller is module or caller is None or self._fault_of(address) is not None:
            return None
        frame = registers.get(abi.frame_pointer, 0)
        recorded = self._process.number(frame + (abi.frame_record or 0) + abi.word)
        if recorded is not None and space.locate(recorded)[1] == address:
            return None  # It has made its frame's record, which tells more.
        lost = {number: Saved(rules.UNDEFINED) for number in abi.preserved - {abi.frame_pointer}}
        row = UnwindRow(abi.stack_pointer, 0, lost, abi.link_register or 0)
        return UnwindStep(row, FoundBy.CALL, is_guess=True)

    def _caller(self, state: FrameState, step: UnwindStep) -> tuple[FrameState, FoundBy]:
        row, found_by, is_guess = step
        abi, old = self._abi, state.registers
        returns_by = row.saved.get(row.return_column)
        if row.has_no_caller:
            raise _WalkEndedError(End.OUTERMOST)
        is_computed = row.register == rules.BY_EXPRESSION
        if is_computed and _VECTOR_LENGTH not in old and self._is_scalable(row, old):
            return self._past_scalable_frame(state, step)
        cfa = self._frame_address(row, old)
        if is_guess and found_by is FoundBy.CODE and cfa % 16:
            raise _WalkEndedError(
                End.NO_INFORMATION
            )  # The way ran on past a call that never returns.
        registers = {number: old[number] for number in abi.preserved if number in old}
        registers[abi.stack_pointer] = cfa
        if _VECTOR_LENGTH in old:
            registers[_VECTOR_LENGTH] = old[_VECTOR_LENGTH]
        saved_at = {n: at for n, at in state.saved_at.items() if n in abi.preserved}
        if returns_by is None and row.return_column in old:
            registers[row.return_column] = old[row.return_column]
        for number, saved in row.saved.items():
            if saved.kind == rules.AT_OFFSET and (word := self._word(cfa + saved.number)):
                registers[number], saved_at[number] = word, cfa + saved.number  # The usual case.
                continue
            value, address = self._recover(number, saved, cfa, old)
            registers.pop(number, None)
            saved_at.pop(number, None)
            if value is not None:
                registers[number] = value
            if address is not None:
                saved_at[number] = address
        if row.return_column not in registers:
            raise _WalkEndedError(
                End.NO_MEMORY if row.return_column in saved_at else End.NO_INFORMATION
            )
        pc = registers.pop(row.return_column)
        if row.return_column in saved_at:
            saved_at[PC] = saved_at.pop(row.return_column)
        if found_by is not FoundBy.SIGNAL:
            if found_by is not FoundBy.OTHER_STACK:
                self._require_progress(state, cfa)
            if pc == 0 and self._has_caller(old[PC]):
                raise _WalkEndedError(End.NOT_CODE)
            pc, found_by = self._checked_return(pc, found_by)
        registers[PC] = pc
        return FrameState(registers, saved_at, cfa), found_by

    def _word(self, address: int) -> int | None:
        """A word of the stack, if the dump has all of its page. The next is mostly there too."""
        page, size = address & -_PAGE, self._abi.word
        if page != self._page_start:
            self._page_start, self._page = page, self._process.dump.memory.read(page, _PAGE)
        found = self._page[address - page : address - page + size]
        return int.from_bytes(found, "little") if len(found) == size else None

    def _is_scalable(self, row: UnwindRow, registers: dict[int, int]) -> bool:
        """Whether the frame's size depends on the length of SVE's vectors."""
        if self._process.dump.arch != "arm64":
            return False
        frames = (_FrameMachine(self._process, registers | {_VECTOR_LENGTH: n}) for n in (2, 4))
        return len({evaluate(row.expression, self._encoding, frame) for frame in frames}) == 2

    def _past_scalable_frame(
        self, state: FrameState, step: UnwindStep
    ) -> tuple[FrameState, FoundBy]:
        """Few dumps give the length, but only the true one makes the next frame fit as well."""
        callers, fitting = [], []
        for length in _VECTOR_LENGTHS:
            with contextlib.suppress(_WalkEndedError):
                tried = state._replace(registers=state.registers | {_VECTOR_LENGTH: length})
                callers.append(self._caller(tried, step))
                if self._has_own_record(callers[-1][0]):
                    fitting.append(callers[-1])
        if len(fitting) == 1:
            return fitting[0]
        if len({caller.registers[PC] for caller, _ in callers}) != 1:
            raise _WalkEndedError(End.NO_INFORMATION)
        first, found_by = callers[0]
        agreed = {
            number: value
            for number, value in first.registers.items()
            if number not in (self._abi.stack_pointer, _VECTOR_LENGTH)
            and all(other.registers.get(number) == value for other, _ in callers)
        }
        return FrameState(agreed, {}, first.inner_cfa), found_by

    def _has_own_record(self, state: FrameState) -> bool:
        """Whether the frame's caller is found, and its frame pointer is at its record."""
        step, frame = self._rules.step_from(state.registers[PC], True), self._abi.frame_pointer
        if step is None or step.row.register == frame:
            return False
        saved_at = self._caller(state, step)[0].saved_at.get(frame)
        return saved_at == state.saved_at.get(frame) or saved_at == state.registers.get(frame)

    def _frame_address(self, row: UnwindRow, registers: dict[int, int]) -> int:
        abi = self._abi
        if row.register == rules.BY_EXPRESSION:
            cfa = evaluate(row.expression, self._encoding, _FrameMachine(self._process, registers))
            if cfa is None:
                raise _WalkEndedError(End.NO_MEMORY)
            return cfa
        if row.register in registers:
            return registers[row.register] + row.offset
        # The stack pointer was lost below, but the frame pointer points to where it is saved.
        record = row.saved.get(abi.frame_pointer)
        if record is None or record.kind != rules.AT_OFFSET or abi.frame_pointer not in registers:
            raise _WalkEndedError(End.NO_INFORMATION)
        return registers[abi.frame_pointer] - record.number

    def _recover(
        self, number: int, saved: Saved, cfa: int, old: dict[int, int]
    ) -> tuple[int | None, int | None]:
        """The caller's value of a register, and the address at which it lies."""
        kind = saved.kind
        if kind in (rules.AT_EXPRESSION, rules.IS_EXPRESSION):
            result = evaluate(
                saved.expression, self._encoding, _FrameMachine(self._process, old), cfa
            )
        elif kind in (rules.AT_OFFSET, rules.IS_OFFSET):
            result = cfa + saved.number
        else:
            source = saved.number if kind == rules.IN_REGISTER else number
            result = None if kind == rules.UNDEFINED else old.get(source)
        if result is not None and kind in (rules.AT_OFFSET, rules.AT_EXPRESSION):
            return self._process.number(result), result
        return result, None

    def _require_progress(self, state: FrameState, cfa: int) -> None:
        """A caller lies higher, unless it is on another stack."""
        bottom = state.registers.get(self._abi.stack_pointer, state.inner_cfa)
        if bottom is not None and cfa < bottom:
            region_at = self._process.dump.memory.region_at
            if region_at(cfa) == region_at(bottom):
                raise _WalkEndedError(End.BACKWARDS)

    def _checked_return(self, value: int, found_by: FoundBy) -> tuple[int, FoundBy]:
        if value not in self._returns:
            address = self._process.space.without_signature(value, self._process.dump.arch)
            self._returns[value] = address, self._fault_of(address)
        address, fault = self._returns[value]
        if fault is End.NO_CALL and self._is_planted(address):
            return address, FoundBy.PLANTED
        if fault is not None:
            raise _WalkEndedError(fault)
        return address, found_by

    def _fault_of(self, address: int) -> End | None:
        if address == 0:
            return End.OUTERMOST
        if self._rules.is_signal_return(address) or self._guided(address, True):
            return None
        if not self._process.is_code(within_call(address)):
            return End.NOT_CODE
        module = self._process.space.module_at(within_call(address))
        if module is None or module.index is None:
            return None
        in_file = module.to_file(RuntimeAddress(address))
        if module.index.is_signal_return(in_file) or module.index.conventions.at(in_file).outermost:
            return None
        return End.NO_CALL if module.index.follows_no_call(in_file) else None

    def _has_caller(self, pc: int) -> bool:
        """Whether only calls lead to the function, so that no stack can start with it."""
        module = self._process.space.module_at(within_call(pc))
        if module is None or module.index is None:
            return False
        index = module.index
        function = index.functions.at(within_call(module.to_file(RuntimeAddress(pc))))
        if function is None or index.jumpers(function) != []:
            return False
        references = index.binary.references
        return references is not None and references.is_called(function.entry)

    def _is_planted(self, address: int) -> bool:
        """`makecontext` and its like start a stack with the address of a function to return to."""
        module = self._process.space.module_at(address)
        if module is None or module.index is None:
            return False
        in_file = module.to_file(RuntimeAddress(address))
        piece = module.index.binary.layout.piece_at(in_file)
        is_library = not module.index.binary.main.is_program
        names = [symbol.name for symbol in piece.symbols] if piece else []
        is_start = piece is not None and piece.start == in_file and is_library and not names
        return is_start or any("context" in name for name in names)
