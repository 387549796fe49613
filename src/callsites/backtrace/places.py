"""What each reported address is: a pc, a return address, or a signal's trampoline."""

from itertools import zip_longest
from typing import NamedTuple

from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.model.report import Callers, FoundBy, ReportedFrame, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.tailcall.linking import is_from_kernel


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


def place_frames(stack: Stack, space: AddressSpace) -> list[Place]:
    """One for each frame, also for those that turn out not to be physical."""
    located = [_locate(frame, space) for frame in stack.frames]
    for module in {place.module for place in located}:
        if module is not None and module.index is not None:
            module.index.binary.prefetch()
    places = _classify(located, stack)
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
    return [_undo_adjustment(place) if place.is_caller else place for place in places]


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


def _locate(frame: ReportedFrame, space: AddressSpace) -> Place:
    if frame.address is None:
        return Place(frame, None, None)
    if frame.relative_to is None:
        return Place(frame, *space.locate(frame.address))
    module = space.modules[frame.relative_to]
    # A return address has the Thumb bit, and a tool may have stepped back from that.
    return Place(frame, module, module.at_offset(frame.address & ~int(module.arch == "arm")))


def _classify(located: list[Place], stack: Stack) -> list[Place]:
    places: list[Place] = []
    is_pc = stack.starts_at_pc
    steps = (0, 1, 4) if stack.callers in (Callers.INSIDE_CALLS, Callers.SAMPLED) else (0,)
    for place, outer in zip_longest(located, located[1:]):
        frame, module, address = place.frame, place.module, place.address
        code, is_signal_return = None, outer is not None and outer.frame.found_by is FoundBy.SIGNAL
        is_pc = is_pc or frame.found_by is FoundBy.PLANTED
        if module is not None and module.index is not None and address is not None:
            index, in_file = module.index, module.to_file(address)
            is_signal_return |= any(index.is_signal_return(in_file + step) for step in steps)
            # The one subtraction: a return address may belong to the next line, or function.
            instruction = in_file if is_pc or is_signal_return else FileAddress(in_file - 1)
            code = Code(index, in_file, instruction, index.functions.at(instruction))
        elif module and frame.state is None and places and places[-1].module is not module:
            is_signal_return |= is_from_kernel(module.name)  # The vDSO makes no calls outwards.
        if frame.found_by is FoundBy.SYNTHESIS:
            places.append(Place(frame, module, address, code, is_physical=False))
            continue
        is_caller = not is_pc and not is_signal_return
        places.append(Place(frame, module, address, code, is_signal_return, is_caller))
        is_pc = is_signal_return
    return places


def _end_of_call_at(code: Code) -> int | None:
    function = code.module.functions.at(code.address)
    return function and code.module.body(function).return_address_after(code.address)


def _undo_adjustment(place: Place) -> Place:
    code = place.code
    if code is None or place.module is None:
        return place
    return_address = FileAddress(_end_of_call_at(code) or code.address)
    code = Code(code.module, return_address, code.address, code.module.functions.at(code.address))
    return place._replace(address=place.module.to_runtime(return_address), code=code)
