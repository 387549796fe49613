"""What each reported address is: a pc, a return address, or a signal's trampoline."""

from typing import Final, NamedTuple

from callsites.backtrace.memo import Memo
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.model.report import Callers, FoundBy, ReportedFrame, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.tailcall.linking import is_from_kernel

_SIGNAL: Final = FoundBy.SIGNAL


class Code(NamedTuple):
    """A frame's place in a module whose files were found."""

    module: ModuleIndex
    address: FileAddress
    """The pc or the return address."""
    instruction: FileAddress
    """An address within the instruction that was executing."""
    function: Function | None


class Place(NamedTuple):
    frame: ReportedFrame
    module: LoadedModule | None
    address: RuntimeAddress | None
    code: Code | None = None
    is_signal_return: bool = False
    is_caller: bool = False
    is_physical: bool = True


def place_frames(stack: Stack, space: AddressSpace, memo: Memo) -> list[Place]:
    """One for each frame, also for those that turn out not to be physical."""
    places = _classify(stack, space, memo)
    if stack.may_hide_inlining and _hosts_first(places):
        places[1] = places[1]._replace(is_physical=False, is_caller=False)
    if stack.callers is Callers.OR_AFTER_JUMPS:
        return [p._replace(is_physical=False) if _follows_jump(p) else p for p in places]
    if stack.callers is Callers.RETURN_ADDRESSES:
        return places
    # One convention holds for a whole stack: after two arm64 calls in a row, either would fit.
    callers = [p.code for p in places if p.is_caller and p.code and p.code.function]
    if stack.callers is Callers.SAMPLED and all(map(follows_call, callers)):
        return [_by_frame_pointer(place) if place.is_caller else place for place in places]
    if stack.callers is Callers.EITHER and (
        any(_end_of_call_at(code) is None for code in callers) or all(map(follows_call, callers))
    ):
        return places
    return [_undo_adjustment(place, memo) if place.is_caller else place for place in places]


def _by_frame_pointer(place: Place) -> Place:
    return place._replace(frame=place.frame._replace(found_by=FoundBy.FRAME_POINTER))


def _hosts_first(places: list[Place]) -> bool:
    first, second = [*(place.code for place in places[:2]), None, None][:2]
    if first is None or second is None or first.function is not second.function:
        return False
    return len(first.module.describe(first.address)) > max(1, len(places[0].frame.sources))


def _follows_jump(place: Place) -> bool:
    code = place.code
    if not place.is_caller or code is None or code.function is None or follows_call(code):
        return False
    return any(
        jump.return_address == code.address for jump in code.module.body(code.function).exits
    )


def follows_call(code: Code) -> bool:
    body = code.function and code.module.body(code.function)
    return body is not None and body.call_returning_to(code.address) is not None


def _locate(
    frame: ReportedFrame, space: AddressSpace
) -> tuple[LoadedModule | None, RuntimeAddress | None]:
    address, number = frame.address, frame.relative_to
    if address is None:
        return None, None
    if number is None:
        return space.locate(address)
    module = space.modules[number]
    # A return address has the Thumb bit, and a tool may have stepped back from that.
    return module, module.at_offset(address & ~1 if module.arch == "arm" else address)


def _classify(stack: Stack, space: AddressSpace, memo: Memo) -> list[Place]:
    places: list[Place] = []
    frames, is_pc = stack.frames, stack.starts_at_pc
    is_moved = stack.callers in (Callers.INSIDE_CALLS, Callers.SAMPLED)
    for depth in range(len(frames)):
        frame = frames[depth]
        module, address = _locate(frame, space)
        was_signal = depth + 1 < len(frames) and frames[depth + 1].found_by is _SIGNAL
        if module is not None and module.index is None and frame.state is None and places:
            # The vDSO makes no calls outwards.
            was_signal = was_signal or (
                places[-1].module is not module and is_from_kernel(module.name)
            )
        key = (frame, module, is_pc, was_signal, is_moved) if frame.state is None else None
        place: Place | None = memo.places.get(key)
        if place is None:
            place = _place(frame, module, address, is_pc, was_signal, is_moved)
            if key is not None:
                memo.places[key] = place
        places.append(place)
        is_pc = place.is_signal_return if place.is_physical else is_pc
    return places


def _place(
    frame: ReportedFrame,
    module: LoadedModule | None,
    address: RuntimeAddress | None,
    is_pc: bool,
    is_signal_return: bool,
    is_moved: bool,
) -> Place:
    code, is_pc = None, is_pc or frame.found_by is FoundBy.PLANTED
    if module is not None and module.index is not None and address is not None:
        index, in_file = module.index, module.to_file(address)
        for step in [0, 1, 4] if is_moved else [0]:
            is_signal_return = is_signal_return or index.is_signal_return(in_file + step)
        # The one subtraction: a return address may belong to the next line, or function.
        instruction = in_file if is_pc or is_signal_return else FileAddress(in_file - 1)
        code = Code(index, in_file, instruction, index.functions.at(instruction))
    if frame.found_by is FoundBy.SYNTHESIS:
        return Place(frame, module, address, code, is_physical=False)
    return Place(frame, module, address, code, is_signal_return, not (is_pc or is_signal_return))


def _end_of_call_at(code: Code) -> int | None:
    function = code.module.functions.at(code.address)
    return function and code.module.body(function).return_address_after(code.address)


def _undo_adjustment(place: Place, memo: Memo) -> Place:
    if id(place) not in memo.places:
        memo.places[id(place)] = (_at_return_address(place), place)
    moved: Place = memo.places[id(place)][0]
    return moved


def _at_return_address(place: Place) -> Place:
    code = place.code
    if code is None or place.module is None:
        return place
    return_address = FileAddress(_end_of_call_at(code) or code.address)
    code = Code(code.module, return_address, code.address, code.module.functions.at(code.address))
    return place._replace(address=place.module.to_runtime(return_address), code=code)
