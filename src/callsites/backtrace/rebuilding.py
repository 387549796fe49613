"""One stack in, one thread out."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Literal

from callsites.backtrace.activations import Activation
from callsites.backtrace.arguments import arguments_of
from callsites.backtrace.bridging import Bridge, Bridges, Erased, Identified
from callsites.backtrace.checking import check_stack
from callsites.backtrace.options import Options
from callsites.backtrace.places import Place, follows_call, place_frames
from callsites.backtrace.slots import slots_of
from callsites.backtrace.spanning import span_stack
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name
from callsites.model.frames import Frame, Gap, Thread
from callsites.model.report import Source, Stack
from callsites.process.address_space import AddressSpace, LoadedModule
from callsites.process.memory import Process


class Rebuilder:
    def __init__(
        self,
        space: AddressSpace,
        bridges: Bridges,
        options: Options,
        process: Process | None = None,
    ) -> None:
        self._space = space
        self._bridges = bridges
        self._options = options
        self._process = process
        self._places: list[Place] = []

    def place(self, stack: Stack) -> list[Place]:
        places = place_frames(stack, self._space)
        self._places += places
        return places

    def modules_with_frames(self) -> list[LoadedModule]:
        return list(dict.fromkeys(place.module for place in self._places if place.module))

    def thread(self, stack: Stack) -> Thread:
        places = [place for place in self.place(stack) if place.is_physical]
        spans = span_stack(places, self._bridges, self._options, self._process)
        frames: list[Frame | Gap] = []
        # Outermost first, so that each frame finds its caller's arguments worked out.
        for depth in reversed(range(len(places))):
            bridge, activation, erased = spans[depth]
            for item, own in reversed(list(zip_longest(bridge.items, erased))):
                frames += (
                    [item]
                    if isinstance(item, Gap)
                    else self._with_arguments(self._erased(item), own)[::-1]
                )
            physical = self._with_arguments(self._physical(places[depth], bridge), activation)
            physical[-1] = self._with_walk(physical[-1], places, depth)
            frames += physical[::-1]
        frames.reverse()
        if self._options.inlined != "all":
            keep_inlined = self._options.inlined == "only"
            frames = [frame for frame in frames if (frame.kind == "inlined") == keep_inlined]
        check = check_stack(frames, stack.end) if self._options.check else None
        return Thread(
            stack.id, stack.name, stack.crashed, frames, stack.end and stack.end.value, check=check
        )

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
        for module in self.modules_with_frames():
            notices += module.notices
            if module.index is not None:
                notices += _limitations(module.name, module.index)
        addressed = [place for place in self._places if place.address is not None]
        is_explained = is_explained or self._process is not None
        if addressed and not is_explained and not any(place.module for place in addressed):
            notices.append(
                "no address lies in a known module; "
                "check the report's module list, or give the program's --load-address"
            )
        callers = [
            p.code for p in self._places if p.is_caller and p.code and p.code.module.binary.isa
        ]
        if callers and not any(map(follows_call, callers)):
            notices.append(
                "no return address follows a call; "
                "check that the binaries and load addresses are those of the crash"
            )
        return notices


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
