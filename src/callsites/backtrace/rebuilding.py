"""One stack in, one thread out."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from callsites.backtrace.activations import Activation
from callsites.backtrace.arguments import arguments_of
from callsites.backtrace.bridging import Bridge, Bridges, Erased, Identified
from callsites.backtrace.checking import check_stack
from callsites.backtrace.gaps import bridge_above
from callsites.backtrace.memo import Memo
from callsites.backtrace.mixing import overlaid
from callsites.backtrace.options import Options
from callsites.backtrace.places import Place, follows_call, place_frames
from callsites.backtrace.slots import slots_of
from callsites.backtrace.spanning import Span, span_stack
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name
from callsites.model.frames import Check, Frame, Gap, Thread
from callsites.model.report import Source, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.process.memory import Process

if TYPE_CHECKING:
    from callsites.runtimes.protocol import Overlay


class Rebuilder:
    def __init__(
        self,
        space: AddressSpace,
        bridges: Bridges,
        options: Options,
        memo: Memo,
        process: Process | None = None,
    ) -> None:
        self._space = space
        self._bridges = bridges
        self._options = options
        self._memo = memo
        self._process = process
        self._places: list[Place] = []

    def place(self, stack: Stack) -> list[Place]:
        places = place_frames(stack, self._space, self._memo)
        self._places += places
        return places

    def modules_with_frames(self) -> list[LoadedModule]:
        return [m for m in dict.fromkeys([place.module for place in self._places]) if m is not None]

    def thread(self, stack: Stack, overlays: "Sequence[Overlay]" = ()) -> Thread:
        places = [place for place in self.place(stack) if place.is_physical]
        doubted: Check | None = None
        if self._process is None:
            frames = self._reported(places)
        else:
            frames, doubted = overlaid(self._walked(places), overlays)
        if self._options.inlined != "all":
            keep_inlined = self._options.inlined == "only"
            frames = [frame for frame in frames if (frame.kind == "inlined") == keep_inlined]
        check = check_stack(frames, stack.end, doubted) if self._options.check else None
        return Thread(
            stack.id, stack.name, stack.crashed, frames, stack.end and stack.end.value, check=check
        )

    def _reported(self, places: list[Place]) -> list[Frame | Gap]:
        frames: list[Frame | Gap] = []
        segments = self._memo.segments
        for depth in range(len(places)):
            callee, caller = places[depth], places[min(depth + 1, len(places) - 1)]
            key = (id(callee), id(caller), depth + 1 == len(places), self._bridges)
            known = segments.get(key)
            if known is None:
                bridge = bridge_above(places, depth, self._bridges, self._options)
                known = (self._segment(callee, bridge), callee, caller)
                if callee.code is not None and self._stays_within(bridge, callee, caller):
                    segments[key] = known
            frames += known[0]
        return frames

    def _stays_within(self, bridge: Bridge, callee: Place, caller: Place) -> bool:
        """A frame in a third module has an address that the two places do not settle."""
        erased = [item for item in bridge.items if isinstance(item, Erased)]
        modules = [self._space.holding_binary(item.function.binary) for item in erased]
        return all(
            module is not None and module in (callee.module, caller.module) for module in modules
        )

    def _segment(self, place: Place, bridge: Bridge) -> list[Frame | Gap]:
        """A physical frame, and all that stands between it and its caller."""
        frames: list[Frame | Gap] = [*self._physical(place, bridge)]
        for item in bridge.items:
            frames += [item] if isinstance(item, Gap) else self._erased(item)
        return frames

    def _walked(self, places: list[Place]) -> list[list[Frame | Gap]]:
        """For each frame of the walk: it, and all that stands between it and its caller."""
        assert self._process is not None
        spans = span_stack(places, self._bridges, self._options, self._process)
        segments: list[list[Frame | Gap]] = []
        repeated: dict[object, list[Frame | Gap]] = {}
        # Outermost first, so that each frame finds its caller's arguments worked out.
        for depth in reversed(range(len(places))):
            place = places[depth]
            key = (place.address, place.is_caller, place.frame.found_by, id(spans[depth].bridge))
            if key not in repeated or self._options.args or self._options.slots:
                repeated[key] = self._walked_segment(places, depth, spans[depth])
            segments.append(repeated[key])
        return segments[::-1]

    def _walked_segment(self, places: list[Place], depth: int, span: Span) -> list[Frame | Gap]:
        above: list[Frame | Gap] = []
        for n in reversed(range(len(span.bridge.items))):
            item = span.bridge.items[n]
            above[:0] = (
                [item]
                if isinstance(item, Gap)
                else self._with_arguments(self._erased(item), span.erased[n])
            )
        physical = self._with_arguments(self._physical(places[depth], span.bridge), span.activation)
        return [*physical[:-1], self._with_walk(physical[-1], places, depth), *above]

    def _with_arguments(self, frames: list[Frame], activation: Activation | None) -> list[Frame]:
        if self._options.args and activation is not None and activation.body.function.subprogram:
            frames[-1] = frames[-1]._replace(args=arguments_of(activation))
        return frames

    def _with_walk(self, frame: Frame, places: list[Place], depth: int) -> Frame:
        walked = places[depth].frame
        if walked.state is None or self._process is None:
            return frame
        caller = places[depth + 1].frame.state if depth + 1 < len(places) else None
        slots = slots_of(self._process, walked.state, caller) if self._options.slots else None
        return frame._replace(found_by=walked.found_by.value, slots=slots)

    def _physical(self, place: Place, above: Bridge) -> list[Frame]:
        code, sources = place.code, place.frame.sources or [Source()]
        twins: tuple[str, ...] = ()
        if place.frame.is_placed_by_name:
            return _frames("physical", sources, place.module, None)
        if code is not None and code.function is not None:
            found = (
                [above.callee.name] if above.callee.name else code.module.describe(code.instruction)
            )
            # The report's own names may come from debug files that we lack.
            if (
                not place.frame.sources
                or found[0].line
                or (found[0].function and not sources[0].function)
            ):
                sources = found
            twins = _unsettled_twins(code.module, code.function, sources[-1], above.callee)
        frames = _frames("physical", sources, place.module, place.address)
        explanation = above.explanation if self._options.explain else ()
        if twins or explanation:
            frames[-1] = frames[-1]._replace(folded_with=twins, explanation=explanation)
        return frames

    def _erased(self, erased: Erased) -> list[Frame]:
        index = self._bridges.program.module_of(erased.function)
        module = self._space.holding_binary(index.binary)
        if module is not None:
            frames = _frames("tail_call", erased.sources, module, module.to_runtime(erased.address))
        else:  # A library that the report does not list has no load address.
            name = self._bridges.program.name_of(index)
            offset = erased.address - index.binary.main.base_address
            frames = _frames("tail_call", erased.sources, None, erased.address)
            frames = [frame._replace(module=name, module_offset=offset) for frame in frames]
        twins = _unsettled_twins(index, erased.function, erased.sources[-1], erased.identified)
        frames[-1] = frames[-1]._replace(folded_with=twins)
        return [frame._replace(evidence=erased.evidence) for frame in frames]

    def notices(self, is_explained: bool = False) -> list[str]:
        """Only about the modules that hold a frame: a process has many that play no part."""
        notices: list[str] = []
        modules = self.modules_with_frames()
        for module in modules:
            notices += module.notices
            if module.index is not None:
                notices += _limitations(module.name, module.index)
        is_explained = is_explained or self._process is not None or bool(modules)
        if not is_explained and any(place.address is not None for place in self._places):
            notices.append(
                "no address lies in a known module; "
                "check the report's module list, or give the program's --load-address"
            )
        if self._no_caller_fits():
            notices.append(
                "no return address follows a call; "
                "check that the binaries and load addresses are those of the crash"
            )
        return notices

    def _no_caller_fits(self) -> bool:
        has_callers = False
        for place in self._places:
            if place.is_caller and place.code is not None and place.code.module.binary.isa:
                if follows_call(place.code):
                    return False
                has_callers = True
        return has_callers


def _frames(
    kind: Literal["physical", "tail_call"],
    sources: Sequence[Source],
    module: LoadedModule | None,
    address: int | None,
) -> list[Frame]:
    name = (module and module.name) or None
    is_counted = module is not None and module.size != 0
    offset = address - module.start if module and is_counted and address is not None else None
    inlined = [Frame("inlined", address, *source, name, offset) for source in sources[:-1]]
    return [*inlined, Frame(kind, address, *sources[-1], name, offset)]


def _unsettled_twins(
    index: ModuleIndex, function: Function, shown: Source, identified: Identified
) -> tuple[str, ...]:
    names = [] if identified.is_settled else map(function_name, index.twins(function))
    return tuple(name for name in names if name != shown.function)


def _limitations(name: str, index: ModuleIndex) -> list[str]:
    binary = index.binary
    notices = [f"{damage}; what it describes was left out" for damage in binary.damage]
    if binary.missing_dwarf:
        notices.append(f"{name}: {binary.missing_dwarf}; add its folder with -d")
    if binary.files.code is None:
        notices.append(
            f"{name}: only its debug file was found; add the binary with -d to prove more frames"
        )
    elif binary.isa is None:
        notices.append(f"{name}: {binary.why_undecoded}, so only DWARF is used")
    return notices
