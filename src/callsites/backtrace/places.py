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


def place_frames(stack: Stack, space: AddressSpace) -> list[Place]:
    located = [_locate(frame, space) for frame in stack.frames]
    for module in {place.module for place in located}:
        if module is not None and module.index is not None:
            module.index.binary.prefetch()
    places = _classify(located, stack.starts_at_pc)
    if stack.callers is Callers.RETURN_ADDRESSES:
        return places
    # One convention holds for a whole stack: after two arm64 calls in a row, either would fit.
    callers = [p.code for p in places if p.is_caller and p.code and p.code.function]
    fit_adjusted = all(_end_of_call_at(code) is not None for code in callers)
    if stack.callers is Callers.EITHER and (not fit_adjusted or all(map(follows_call, callers))):
        return places
    return [_undo_adjustment(place) if place.is_caller else place for place in places]


def follows_call(code: Code) -> bool:
    body = code.function and code.module.body(code.function)
    return body is not None and body.call_returning_to(code.address) is not None


def _locate(frame: ReportedFrame, space: AddressSpace) -> Place:
    if frame.address is None:
        return Place(frame, None, None)
    if frame.relative_to is None:
        return Place(frame, *space.locate(frame.address))
    module = space.modules[frame.relative_to]
    return Place(frame, module, module.at_offset(frame.address))


def _classify(located: list[Place], starts_at_pc: bool) -> list[Place]:
    places: list[Place] = []
    is_pc = starts_at_pc
    for place, outer in zip_longest(located, located[1:]):
        frame, module, address = place.frame, place.module, place.address
        code, is_signal_return = None, outer is not None and outer.frame.found_by is FoundBy.SIGNAL
        is_pc = is_pc or frame.found_by is FoundBy.PLANTED
        if module is not None and module.index is not None and address is not None:
            index, in_file = module.index, module.to_file(address)
            is_signal_return = is_signal_return or index.is_signal_return(in_file)
            # The one subtraction: a return address may belong to the next line, or function.
            instruction = in_file if is_pc or is_signal_return else FileAddress(in_file - 1)
            code = Code(index, in_file, instruction, index.functions.at(instruction))
        elif module and frame.state is None and places and places[-1].module is not module:
            is_signal_return = is_from_kernel(module.name)  # The vDSO makes no calls outwards.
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
