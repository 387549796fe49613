"""What each reported address is: a pc, a return address, or a signal's trampoline."""

from typing import Final, final

from callsites.backtrace.code_points import CodePoint, code_point
from callsites.model.addresses import RuntimeAddress
from callsites.model.report import Callers, FoundBy, ReportedFrame, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.tailcall.linker import is_from_kernel

# Looking a member up in its enum costs as much as the rest of a frame's placing.
_SIGNAL: Final = FoundBy.SIGNAL
_PLANTED: Final = FoundBy.PLANTED
_SYNTHESIS: Final = FoundBy.SYNTHESIS


@final
class Place:
    def __init__(self, frame: ReportedFrame, space: AddressSpace) -> None:
        self.frame = frame
        self.module: LoadedModule | None = None
        self.address: RuntimeAddress | None = None
        self.code: CodePoint | None = None
        """Set if the module's files were found."""
        self.is_signal_return = False
        self.is_caller = False
        self.is_physical = True
        address, number = frame.address, frame.relative_to
        if address is not None and number is None:
            self.module, self.address = space.locate(address)
        elif address is not None and number is not None:
            module = self.module = space.modules[number]
            # A return address has the Thumb bit, and a tool may have stepped back from that.
            self.address = module.at_offset(address & ~1 if module.arch == "arm" else address)


def place_frames(stack: Stack, space: AddressSpace) -> list[Place]:
    """One for each frame, also for those that turn out not to be physical."""
    places = _classify(stack, space)
    if stack.may_hide_inlining and _hosts_first(places):
        places[1].is_physical = places[1].is_caller = False
    if stack.callers is not Callers.RETURN_ADDRESSES:
        _follow_convention(stack.callers, [place for place in places if place.is_caller])
    return places


def _classify(stack: Stack, space: AddressSpace) -> list[Place]:
    places: list[Place] = []
    frames, is_pc = stack.frames, stack.starts_at_pc
    is_moved = stack.callers in (Callers.INSIDE_CALLS, Callers.SAMPLED)
    for depth in range(len(frames)):
        frame = frames[depth]
        place = Place(frame, space)
        module, address = place.module, place.address
        was_signal = depth + 1 < len(frames) and frames[depth + 1].found_by is _SIGNAL
        is_at_pc = is_pc or frame.found_by is _PLANTED
        if module is not None and module.index is not None and address is not None:
            code = code_point(module.index, module.to_file(address), is_at_pc, was_signal, is_moved)
            place.code, was_signal = code, code.is_signal_return
        elif module is not None and frame.state is None and places:
            # The vDSO makes no calls outwards.
            was_signal = was_signal or (
                places[-1].module is not module and is_from_kernel(module.name)
            )
        if frame.found_by is _SYNTHESIS:
            place.is_physical = False
        else:
            place.is_signal_return, place.is_caller = was_signal, not (is_at_pc or was_signal)
            is_pc = was_signal
        places.append(place)
    return places


def _hosts_first(places: list[Place]) -> bool:
    first, second = [*[place.code for place in places[:2]], None, None][:2]
    if first is None or second is None or first.function is not second.function:
        return False
    return len(first.module.describe(first.address)) > max(1, len(places[0].frame.sources))


def _follow_convention(convention: Callers, callers: list[Place]) -> None:
    """One convention holds for a whole stack: after two arm64 calls in a row, either would fit."""
    known = [place.code for place in callers if place.code and place.code.function]
    if convention is Callers.OR_AFTER_JUMPS:
        for place in callers:
            place.is_physical = not _follows_jump(place.code)
    elif convention is Callers.SAMPLED and all(code.follows_call() for code in known):
        for place in callers:
            place.frame = place.frame._replace(found_by=FoundBy.FRAME_POINTER)
    elif convention is not Callers.EITHER or _were_moved(known):
        for place in callers:
            if place.code is not None and place.module is not None:
                place.code = place.code.after_call()
                place.address = place.module.to_runtime(place.code.address)


def _were_moved(callers: list[CodePoint]) -> bool:
    if all(code.follows_call() for code in callers):
        return False
    return all(code.after_call().address != code.address for code in callers)


def _follows_jump(code: CodePoint | None) -> bool:
    if code is None or code.function is None or code.follows_call():
        return False
    return any(
        jump.return_address == code.address for jump in code.module.body(code.function).exits
    )
