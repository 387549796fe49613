"""What each reported address is: a pc, a return address, or a signal's trampoline."""

import re
from typing import Final, final

from callsites.backtrace.code_points import CodePoint, code_point, shortest_instruction
from callsites.backtrace.found_by import (
    FRAME_POINTER,
    INTERRUPT,
    PLANTED,
    SIGNAL,
    SYNTHESIS,
    UNWINDING_OR_SYNTHESIS,
)
from callsites.index.functions import Function
from callsites.model.addresses import RuntimeAddress
from callsites.model.report import Callers, ReportedFrame, Source, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.tailcall.linker import is_from_kernel

# Looking a member up in its enum costs as much as the rest of a frame's placing.
_INSIDE_CALLS: Final = Callers.INSIDE_CALLS
_EITHER: Final = Callers.EITHER
_SAMPLED: Final = Callers.SAMPLED

_HAVE_TRAMPOLINES: Final = ("libc.", "libc-", "libpthread", "ld-musl", "libsystem_platform")
_CLONE_SUFFIX: Final = r"\.(?:part|isra|constprop|cold|lto_priv)\b"
_NEVER_MAPPED: Final = 4096
_TWO_READINGS: Final = "the report does not say which of two instructions an address means"
_UNPLACED: Final = "the running code is in no known module"


@final
class Place:
    """A frame of a stack, with the module and the code to which its address belongs."""

    def __init__(self, frame: ReportedFrame, space: AddressSpace) -> None:
        self.frame = frame
        self.found_by = frame.found_by
        """As the report says, unless the code shows that it must have been otherwise."""
        self.module: LoadedModule | None = None
        self.address: RuntimeAddress | None = None
        self.code: CodePoint | None = None
        """Set if the module's files were found."""
        self.named_function: Function | None = None
        """Set if its function is known, but not its place there."""
        self.doubt = frame.doubt
        """Why nothing can be proven on either side of it."""
        self.is_signal_return = False
        self.may_be_signal_return = False
        """Its code was not found, and lies where a signal's trampoline could."""
        self.is_caller = False
        self.is_physical = True
        address, number = frame.address, frame.relative_to
        if frame.is_placed_by_name and frame.function_entry is not None:
            self.address = RuntimeAddress(0)
        elif address is not None and number is None:
            self.module, self.address = space.locate(address)
        elif address is not None and number is not None:
            module = self.module = space.modules[number]
            # A return address has the Thumb bit, and a tool may have stepped back from that.
            self.address = module.at_offset(address & ~1 if module.arch == "arm" else address)
        if frame.function_entry is not None:
            index = space.modules[frame.function_entry[0]].index
            self.named_function = index.functions.at(frame.function_entry[1]) if index else None

    def read_as(self, is_pc: bool, was_signal: bool, is_moved: bool) -> CodePoint | None:
        module, address = self.module, self.address
        if module is None or module.index is None or address is None:
            return None
        return code_point(module.index, module.to_file(address), is_pc, was_signal, is_moved)


def place_frames(stack: Stack, space: AddressSpace) -> list[Place]:
    """One for each frame, also for those that turn out not to be physical."""
    if stack.callers is not _SAMPLED:
        return _classify(stack, space, stack.callers is _INSIDE_CALLS)
    # perf steps back by one byte, to where no call ends, unless it follows frame pointers.
    places = _classify(stack, space, False)
    callers = [p for p in places if p.is_caller and not p.frame.is_moved_back]
    known = [p.code for p in callers if p.code and p.code.function]
    if 2 * sum([code.follows_call() for code in known]) < len(known):
        return _classify(stack, space, True)
    for place in callers:
        place.found_by = FRAME_POINTER
    return places


def _classify(stack: Stack, space: AddressSpace, are_callers_moved: bool) -> list[Place]:
    places: list[Place] = []
    frames, is_pc = stack.frames, stack.starts_at_pc
    below: Place | None = None
    rows_below, inlining = 0, _Inlining(stack, space)
    for depth in range(len(frames)):
        frame = frames[depth]
        if places and not places[-1].is_physical and places[-1].frame.follows_omission:
            frame = frame._replace(follows_omission=True)
        place = Place(frame, space)
        places.append(place)
        if frame.found_by is SYNTHESIS:
            place.code = place.read_as(False, False, are_callers_moved or frame.is_moved_back)
            place.is_physical = False
            continue
        if (
            below is not None
            and frame.sources
            and _hosts(place, below, rows_below, stack, inlining)
        ):
            place.is_physical = False
            rows_below += len(frame.sources)
            continue
        is_pc = is_pc or frame.found_by is PLANTED or frame.found_by is INTERRUPT
        # Who moves callers back moves an interrupted pc too, except perf; none moves the first.
        is_moved = are_callers_moved or frame.is_moved_back
        if is_pc and (below is None or stack.callers is _SAMPLED):
            is_moved = False
        was_signal = depth + 1 < len(frames) and frames[depth + 1].found_by is SIGNAL
        code = place.read_as(is_pc, was_signal, is_moved)
        if code is None:
            _note_unread(place, below, was_signal, stack)
        else:
            if stack.callers is _EITHER and (below is not None or not is_pc):
                code = _reading_that_fits(place, code, is_pc)
            if below is not None and below.may_be_signal_return and not is_pc:
                code, is_pc = _perhaps_interrupted(place, code, is_moved)
            if is_pc and is_moved and frame.sources:  # They are those of the instruction before.
                place.frame = frame._replace(sources=())
            _settle(place, code)
        place.is_caller = not (is_pc or place.is_signal_return)
        if frame.found_by is UNWINDING_OR_SYNTHESIS and place.is_caller and _was_added(code):
            place.is_physical = False
        else:
            below, rows_below, is_pc = place, len(frame.sources), place.is_signal_return
    return places


def _settle(place: Place, code: CodePoint) -> None:
    assert place.module is not None
    place.code, place.address = code, place.module.to_runtime(code.address)
    place.is_signal_return = code.is_signal_return
    if code.is_ambiguous:
        place.doubt = _TWO_READINGS


def _note_unread(place: Place, below: Place | None, was_signal: bool, stack: Stack) -> None:
    """What can be told of a frame whose code we do not have."""
    module, address = place.module, place.address
    place.is_signal_return = was_signal
    if place.frame.state is not None or address is None:  # Our own walk has told all that.
        return
    if place.frame.is_placed_by_name:
        return
    if module is None:
        place.may_be_signal_return = below is not None
        # It may be in a library that we found, and be the very function that was called.
        if not stack.has_placed_modules and address >= _NEVER_MAPPED:
            place.doubt = place.doubt or _UNPLACED
    elif below is not None and below.module is not module:
        # The vDSO makes no calls outwards.
        place.is_signal_return = was_signal or is_from_kernel(module.name)
        place.may_be_signal_return = module.name.startswith(_HAVE_TRAMPOLINES)


def _reading_that_fits(place: Place, unmoved: CodePoint, is_pc: bool) -> CodePoint:
    """After two arm64 calls in a row, both readings fit, and neither proves anything."""
    moved = place.read_as(is_pc, unmoved.is_signal_return, True)
    assert moved is not None
    if is_pc:
        if moved.function is not unmoved.function:
            place.doubt = _TWO_READINGS
    elif moved.is_signal_return or (moved.follows_call() and not unmoved.follows_call()):
        return moved
    elif moved.follows_call() and shortest_instruction(moved.module) > 1:
        # A step back by one byte never comes to the start of a call.
        place.doubt = _TWO_READINGS
    return unmoved


def _perhaps_interrupted(place: Place, caller: CodePoint, is_moved: bool) -> tuple[CodePoint, bool]:
    """The code of a frame that may stand above a signal frame, and whether it was at a pc."""
    interrupted = place.read_as(True, caller.is_signal_return, is_moved)
    assert interrupted is not None
    if caller.follows_no_call() or (caller.function is None and interrupted.function is not None):
        return interrupted, True
    if interrupted.function is not None and interrupted.function is not caller.function:
        place.doubt = _TWO_READINGS
    return caller, False


def _was_added(code: CodePoint | None) -> bool:
    """A tail-call frame stands at its jump or, if that is not known, at its function's entry."""
    if code is None or code.follows_call():
        return False
    return code.is_in_tail_jump() or code.is_at_entry()


def _hosts(
    place: Place, below: Place, rows_below: int, stack: Stack, inlining: "_Inlining"
) -> bool:
    """Whether a frame is only more rows of the one below: those into which that was inlined.

    A function that is inlined into itself repeats a row, as recursion does, and LLDB leaves some
    inlined rows unmarked. Only the binary can tell how many rows a frame has.
    """
    code, is_same_address = below.code, place.frame.address == below.frame.address
    if code is None or stack.may_omit_addresses or not (is_same_address or stack.may_hide_inlining):
        return False
    scopes = _all_scopes(code)
    if place.module is not below.module or not 0 < rows_below < len(scopes):
        return False
    row, scope = place.frame.sources[0], scopes[rows_below]
    if stack.may_hide_inlining:
        host = place.read_as(True, False, False)
        return host is not None and host.function is code.function and row.line == scope.line
    if row.line is not None:
        return row.line == scope.line
    # Its rows were taken for two frames, because the second's first row repeats the first's.
    if scopes[0].function != scope.function or _names_clone(below.frame.sources[-1]):
        return False
    return rows_below > 1 or inlining.is_shown


def _all_scopes(code: CodePoint) -> list[Source]:
    """Other tools also print the inlined calls that we leave out where calls were merged."""
    return code.module.describe(code.instruction)


def _names_clone(source: Source) -> bool:
    """Only the symbol of a physical frame has a suffix such as `.part.0`."""
    return re.search(_CLONE_SUFFIX, source.function or "") is not None


class _Inlining:
    def __init__(self, stack: Stack, space: AddressSpace) -> None:
        self._stack = stack
        self._space = space
        self._is_shown: bool | None = None

    @property
    def is_shown(self) -> bool:
        """Whether the stack may have a row for each inlined call, as with `eu-stack -i`."""
        if self._is_shown is None:
            frames = self._stack.frames
            self._is_shown = any(len(each.sources) > 1 for each in frames) or self._has_all_rows()
        return self._is_shown

    def _has_all_rows(self) -> bool:
        frames, start = self._stack.frames, 0
        for end in range(1, len(frames)):  # The last run of one address may be cut short.
            if frames[end].address != frames[start].address:
                is_pc = not start and self._stack.starts_at_pc
                is_moved = self._stack.callers is _INSIDE_CALLS and not is_pc
                code = Place(frames[start], self._space).read_as(is_pc, False, is_moved)
                if code is not None and (end - start) % len(_all_scopes(code)):
                    return False
                start = end
        return True
