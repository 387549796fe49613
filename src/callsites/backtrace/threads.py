"""One stack in, one thread out."""

from typing import final

from callsites.backtrace.consistency import check_stack
from callsites.backtrace.frames import erased_frames, physical_frames
from callsites.backtrace.gap.bridge import Bridges
from callsites.backtrace.gap.neighbours import bridge_above
from callsites.backtrace.options import Options
from callsites.backtrace.places import Place, place_frames
from callsites.index.module import ModuleIndex
from callsites.model.frames import Check, Frame, Gap, Thread
from callsites.model.report import Stack
from callsites.process.address_space import AddressSpace, LoadedModule


@final
class Rebuilder:
    def __init__(self, space: AddressSpace, bridges: Bridges, options: Options) -> None:
        self._space = space
        self._bridges = bridges
        self._options = options
        self._places: list[Place] = []

    def place(self, stack: Stack) -> list[Place]:
        places = place_frames(stack, self._space)
        self._places += places
        return places

    def place_physical(self, stack: Stack) -> list[Place]:
        return [place for place in self.place(stack) if place.is_physical]

    def modules_with_frames(self) -> list[LoadedModule]:
        return [m for m in {place.module: None for place in self._places} if m is not None]

    def reported_frames(self, stack: Stack) -> list[Frame | Gap]:
        """Each physical frame, and all that stands between it and its caller."""
        places = self.place_physical(stack)
        frames: list[Frame | Gap] = []
        for depth in range(len(places)):
            bridge = bridge_above(places, depth, self._bridges)
            frames += physical_frames(places[depth], bridge, self._options.explain)
            for item in bridge.items:
                if isinstance(item, Gap):
                    frames.append(item)
                else:
                    frames += erased_frames(item, self._space, self._bridges.program)
        return frames

    def thread(
        self, stack: Stack, frames: list[Frame | Gap], doubted: Check | None = None
    ) -> Thread:
        if self._options.inlined != "all":
            keep_inlined = self._options.inlined == "only"
            frames = [frame for frame in frames if (frame.kind == "inlined") == keep_inlined]
        check = check_stack(frames, stack.end, doubted) if self._options.check else None
        end = stack.end and stack.end.value
        return Thread(stack.id, stack.name, stack.crashed, frames, end, None, check)

    def notices(self, is_explained: bool = False) -> list[str]:
        """Only about the modules that hold a frame: a process has many that play no part."""
        notices: list[str] = []
        modules = self.modules_with_frames()
        for module in modules:
            notices += module.notices
            if module.index is not None:
                notices += _limitations(module.name, module.index)
        is_explained = is_explained or bool(modules)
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
                if place.code.follows_call():
                    return False
                has_callers = True
        return has_callers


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
