"""One report in, one backtrace out."""

from collections.abc import Sequence
from typing import Literal

from callsites.backtrace.address_space import AddressSpace, LoadedModule
from callsites.backtrace.bridging import Bridge, Bridges, Erased, Identified
from callsites.backtrace.gaps import bridge_above
from callsites.backtrace.options import Options
from callsites.backtrace.places import Place, follows_call, place_frames
from callsites.backtrace.store import Store
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace, Frame, Gap, Thread
from callsites.model.report import Report, Source, Stack


def rebuild(report: Report, store: Store, options: Options) -> Backtrace:
    if sum(len(stack.frames) for stack in report.stacks) > limits.STACK_FRAMES:
        cause = f"it has more than {limits.STACK_FRAMES:,} frames"
        raise InputError(report.name, cause, "keep only the innermost ones")
    found = [store.find(module) for module in report.modules]
    space = AddressSpace([LoadedModule(*pair) for pair in zip(report.modules, found, strict=True)])
    members = tuple(dict.fromkeys(item.member for item in found if item.member.name))
    rebuilder = _Rebuilder(space, store.bridges(members, report.lists_all_modules), options)
    threads = [rebuilder.thread(stack) for stack in report.stacks]
    return Backtrace(report.name, threads, rebuilder.notices())


class _Rebuilder:
    def __init__(self, space: AddressSpace, bridges: Bridges, options: Options) -> None:
        self._space = space
        self._bridges = bridges
        self._options = options
        self._places: list[Place] = []

    def thread(self, stack: Stack) -> Thread:
        places = place_frames(stack, self._space)
        self._places += places
        frames: list[Frame | Gap] = []
        for depth, place in enumerate(places):
            is_last = depth + 1 == len(places)
            bridge = (
                Bridge([]) if is_last else bridge_above(places, depth, self._bridges, self._options)
            )
            frames += self._physical(place, bridge)
            for item in bridge.items:
                frames += [item] if isinstance(item, Gap) else self._erased(item)
        if self._options.inlined != "all":
            keep_inlined = self._options.inlined == "only"
            frames = [frame for frame in frames if (frame.kind == "inlined") == keep_inlined]
        return Thread(stack.id, stack.name, stack.crashed, frames)

    def _physical(self, place: Place, above: Bridge) -> list[Frame]:
        code, sources = place.code, place.frame.sources or [Source()]
        twins: tuple[str, ...] = ()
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
        module = self._space.holding(index)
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

    def notices(self) -> list[str]:
        """Only about the modules that hold a frame: a process has many that play no part."""
        notices: list[str] = []
        for module in dict.fromkeys(place.module for place in self._places if place.module):
            notices += module.notices
            if module.index is not None:
                notices += _limitations(module.name, module.index)
        addressed = [place for place in self._places if place.address is not None]
        if addressed and not any(place.module for place in addressed):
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
    name = module.name if module else None
    offset = address - module.start if module and address is not None else None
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
    if binary.files.code is None:
        notices.append(
            f"{name}: only its debug file was found; add the binary with -d to prove more frames"
        )
    elif binary.isa is None:
        notices.append(f"{name}: {binary.main.arch} code is not decoded, so only DWARF is used")
    return notices
