"""One stack in, one thread out."""

from typing import Final, final

from callsites.backtrace.code_points import CodePoint
from callsites.backtrace.consistency import check_stack
from callsites.backtrace.frames import frames_at
from callsites.backtrace.gap.bridge import Bridges
from callsites.backtrace.gap.neighbours import bridge_above
from callsites.backtrace.options import Options
from callsites.backtrace.places import Place, place_frames
from callsites.catalogue.modules import Catalogue
from callsites.diagnosis.modules import statuses
from callsites.index.notices import limitations
from callsites.model.crash import ModuleStatus
from callsites.model.frames import SIGNAL_ROLE, Check, Frame, Gap, Thread
from callsites.model.mobile_systems import is_no_library, is_system_library
from callsites.model.records import make_record
from callsites.model.report import Callers, Stack
from callsites.process.address_space import AddressSpace, LoadedModule

_SAMPLED: Final = Callers.SAMPLED


@final
class Rebuilder:
    def __init__(self, space: AddressSpace, bridges: Bridges, options: Options) -> None:
        self._space = space
        self._bridges = bridges
        self._options = options
        self._places: list[Place] = []
        self._modules: list[LoadedModule] | None = None
        self._is_sample = False

    def place(self, stack: Stack) -> list[Place]:
        places = place_frames(stack, self._space)
        self._places += places
        self._modules, self._is_sample = None, stack.callers is _SAMPLED
        return places

    def place_physical(self, stack: Stack) -> list[Place]:
        return [place for place in self.place(stack) if place.is_physical]

    def modules_with_frames(self) -> list[LoadedModule]:
        modules = self._modules
        if modules is None:
            modules = [m for m in {place.module: None for place in self._places} if m is not None]
            self._modules = modules
        return modules

    def reported_frames(self, stack: Stack) -> list[Frame | Gap]:
        """Each physical frame, and all that stands between it and its caller."""
        places, program = self.place_physical(stack), self._bridges.program
        frames: list[Frame | Gap] = []
        for depth in range(len(places)):
            bridge = bridge_above(places, depth, self._bridges)
            own = frames_at(places[depth], bridge, self._space, program, self._options.explain)
            frames += as_trampoline(own) if is_trampoline(places[depth]) else own
        return frames

    def thread(
        self, stack: Stack, frames: list[Frame | Gap], doubted: Check | None = None
    ) -> Thread:
        if self._options.inlined != "all":
            keep_inlined = self._options.inlined == "only"
            frames = [frame for frame in frames if (frame.kind == "inlined") == keep_inlined]
        check = check_stack(frames, stack.end, doubted) if self._options.check else None
        end = stack.end and stack.end.value
        # fmt: off
        fields = (
            stack.id, stack.name, stack.crashed, frames, end, None, check, None, False, 0,
            stack.weight, stack.event,
        )
        # fmt: on
        thread: Thread = make_record(Thread, fields)
        return thread

    def fetch_lacking(self, catalogue: Catalogue, stacks: list[list[Frame | Gap]]) -> bool:
        """Asks the servers for the files that could change these stacks. True if any came."""
        shown = {each.module for frames in stacks for each in frames if isinstance(each, Frame)}
        modules, missed = self._space.modules, self._bridges.program.missed_modules
        return catalogue.fetch(
            self.modules_with_frames() + [each for each in modules if each.name in shown]
        ) or catalogue.fetch([each for each in modules if each.name in missed], only_code=True)

    def module_statuses(self) -> list[ModuleStatus]:
        return statuses(self._space.modules, self.modules_with_frames())

    def notices(self, is_explained: bool = False) -> list[str]:
        """Only about the modules that hold a frame: a process has many that play no part."""
        notices: list[str] = []
        modules = self.modules_with_frames()
        absent: list[str] = []
        for module in modules:
            if module.index is None and module.notices:
                if is_no_library(module.module.path):
                    continue
                if is_system_library(module.module.path):
                    absent.append(module.name)
                    continue
            notices += module.notices
            if module.index is not None:
                own = limitations(module.name, module.index.binary)
                notices += [notice for notice in own if notice not in notices]
        if absent:
            notices.append(
                "system libraries were not found, so tail calls within them are not shown: "
                f"{', '.join(sorted(set(absent)))}; add the device's symbols with -d"
            )
        is_explained = is_explained or bool(modules)
        if not is_explained and any(place.address is not None for place in self._places):
            notices.append(
                "no address lies in a known module; "
                "check the report's module list, or give the program's --load-address"
            )
        # Some samples of any profile are junk, from a function that keeps no frame pointer.
        if not self._is_sample and self._no_caller_fits():
            notices.append(
                "no return address follows a call; "
                "check that the binaries and load addresses are those of the crash"
            )
        return notices

    def _no_caller_fits(self) -> bool:
        has_callers = False
        for place in self._places:
            code = place.code
            if place.is_caller and code is not None and code.module.binary.isa:
                if code.follows_call():
                    return False
                has_callers = has_callers or not (code.is_continuation or _is_unread(code))
        return has_callers


def _is_unread(code: CodePoint) -> bool:
    """Assembly without a function's symbol or an unwind entry may well hold a call."""
    section = code.module.binary.main.section_at(code.instruction)
    return code.function is None and section is not None and section.executable


def is_trampoline(place: Place) -> bool:
    """Whether a signal's handler returns there. A runtime may only make it look so."""
    code = place.code
    return place.is_signal_return and (code is None or code.module.is_signal_return(code.address))


def as_trampoline(frames: list[Frame | Gap]) -> list[Frame | Gap]:
    return [
        each._replace(role=SIGNAL_ROLE)
        if isinstance(each, Frame) and each.kind == "physical"
        else each
        for each in frames
    ]
