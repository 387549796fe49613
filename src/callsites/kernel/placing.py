"""Ties a report's frames of the kernel, each a symbol and an offset, to the code in its files."""

from callsites.catalogue.modules import Catalogue
from callsites.index.module import ModuleIndex
from callsites.kernel.builds import Build, Choice, choose, extents_of
from callsites.kernel.finding import module_name, paths_for, system_places
from callsites.kernel.symbols import kallsyms_of
from callsites.model.addresses import FileAddress, within_call
from callsites.model.report import Callers, FoundBy, Module, Report, ReportedFrame, Stack
from callsites.process.address_space import LoadedModule
from callsites.reports.text.dialects.kernel import IMAGE, LIVE_PATCHED

_KERNEL_START = 1 << 63
_NOT_FOUND = "the kernel's file for this frame was not found"
_UNPLACED = "its name and size fit no single function"
_IN_HELPER = "the running code is a thunk, a trampoline or the padding before a function"
_UNKNOWN_PATCHES = "we cannot tell how this kernel has patched its code"
_HOOKED = "a probe has replaced the return address"
_RETURN_HOOKS = ("rethook_trampoline", "kretprobe_trampoline", "return_to_handler")
_MOST_REFUSALS = 3


def place(report: Report, catalogue: Catalogue) -> tuple[Report, list[str]]:
    """The report with the kernel's frames placed, and notices about those that could not be."""
    return _Placing(report, catalogue).run()


def _name_of(module: Module) -> str:
    """perf calls the image `[kernel.kallsyms]`, and a module `[name]` or by its path."""
    name = module_name(module.path) or module.name.strip("[]")
    return IMAGE if name.startswith((IMAGE, "kernel.kallsyms")) else name


class _Placing:
    def __init__(self, report: Report, catalogue: Catalogue) -> None:
        self._report = report
        self._catalogue = catalogue
        # A profile has the program's frames too, and is no reason to ask for the kernel's files.
        self._is_profile = any(stack.callers is Callers.SAMPLED for stack in report.stacks)
        self._modules = list(report.modules) if self._is_profile else []
        self._numbers: dict[str, int] = {}
        self._loaded: dict[str, LoadedModule] = {}
        self._notices = dict.fromkeys(() if self._is_profile else report.notices)

    def run(self) -> tuple[Report, list[str]]:
        report = self._report
        rows: dict[str, list[ReportedFrame]] = {IMAGE: []}
        for frame in (frame for stack in report.stacks for frame in stack.frames):
            if (name := self._module_of(frame)) and frame.found_by is not FoundBy.SYNTHESIS:
                rows.setdefault(name, []).append(frame)
        release, image = report.release, None
        for name, frames in rows.items():
            build = self._find(name, frames, release, image)
            if name == IMAGE and build is not None:
                release = release or kallsyms_of(build.code.binary).release
                image = build.module.found_at
            elif name == IMAGE and self._is_profile:
                return report, list(self._notices)
        stacks = [self._placed_stack(stack) for stack in report.stacks]
        for number, module in enumerate(report.modules if self._is_profile else ()):
            if module.path.startswith("[") and _name_of(module) in self._loaded:
                self._modules[number] = Module("").by_name_only()  # It must not count as missing.
        placed = report._replace(stacks=stacks, modules=self._modules, placer=None)
        if not self._is_profile:
            placed = placed._replace(needs_anchoring=False, lists_all_modules=True)
        return placed, list(self._notices)

    def _module_of(self, frame: ReportedFrame) -> str | None:
        """The name of the image or module that a row names with a symbol, if it is such a row."""
        is_kernel = not self._is_profile or (frame.address or 0) >= _KERNEL_START
        if not is_kernel or frame.symbol_offset is None or len(frame.within) != 1:
            return None
        return _name_of(self._report.modules[frame.within[0]]) if frame.sources else None

    def _find(
        self, name: str, frames: list[ReportedFrame], release: str | None, image: str | None
    ) -> Build | None:
        catalogue = self._catalogue
        stated = [each for each in self._report.modules if each.path == name]
        wanted = Module(name, build_id=next((m.build_id for m in stated if m.build_id), None))
        tried = paths_for(wanted, release, image, catalogue)
        choice = choose(wanted, tried, frames, release, catalogue)
        self._numbers[name] = len(self._modules)
        if choice.build is None:
            self._modules.append(wanted._replace(is_ruled_out=True).by_name_only())
            if frames and (choice.refusals or not self._is_profile):
                self._notices[self._not_found(name, release, choice)] = None
            return None
        self._loaded[name] = loaded = _as_loaded(choice.build, frames)
        self._modules.append(loaded.module)
        return choice.build

    def _not_found(self, name: str, release: str | None, choice: Choice) -> str:
        finder = self._catalogue.finder
        places = [*finder.search_paths.files, *finder.search_paths.folders]
        if name == IMAGE:
            places += system_places(finder, release)[:2]
        return "; ".join(
            [
                f"{name}: not found" + (f" for release {release}" if release else ""),
                *([f"looked in {', '.join(places)}"] if places else []),
                *choice.refusals[:_MOST_REFUSALS],
                "install the kernel's debug package, or add its folder with -d",
            ]
        )

    def _placed_stack(self, stack: Stack) -> Stack:
        frames: list[ReportedFrame] = []
        callee: _PlacedRow | None = None
        for frame in stack.frames:
            name = self._module_of(frame)
            if frame.doubt == LIVE_PATCHED:
                self._notices[f"{LIVE_PATCHED}, so no frames are added"] = None
            if frame.found_by is FoundBy.SYNTHESIS:
                frames.append(frame if self._is_profile else frame._replace(address=None))
                continue
            if callee is not None and frame.found_by in (FoundBy.UNWINDING, FoundBy.OTHER_STACK):
                frame = frame._replace(found_by=callee.way_out(frame.found_by))
            is_pc = frame.found_by is FoundBy.INTERRUPT or (not frames and stack.starts_at_pc)
            frame, callee = self._placed_frame(frame, name, is_pc)
            frames.append(frame)
        return stack._replace(frames=frames)

    def _placed_frame(
        self, frame: ReportedFrame, name: str | None, is_pc: bool
    ) -> tuple[ReportedFrame, "_PlacedRow | None"]:
        if name is None:
            return (frame if self._is_profile else self._nameless(frame)), None
        frame, loaded = frame._replace(relative_to=self._numbers[name]), self._loaded.get(name)
        index = loaded and loaded.index
        address = _instruction_of(frame, index, is_pc) if index else None
        if loaded is None or index is None or address is None:
            doubt = _NOT_FOUND if index is None else _UNPLACED
            unplaced = frame._replace(relative_to=self._stand_in(name), within=(), doubt=doubt)
            if frame.address is None:
                unplaced = unplaced._replace(address=0, is_placed_by_name=True)
            return unplaced, None
        if not is_pc and _is_return_hook(index, address + 1):
            address = FileAddress(address + 1)
            frame = frame._replace(follows_omission=True, sources=(), doubt=_HOOKED)
        placed = frame._replace(
            address=loaded.offset_of(address),
            within=(),
            is_moved_back=not is_pc,
            doubt=frame.doubt or _doubt_about(index, address),
        )
        return placed, _PlacedRow(index, address, is_pc)

    def _nameless(self, frame: ReportedFrame) -> ReportedFrame:
        """Its address is from run time, and must not be taken for one in a file."""
        return frame._replace(relative_to=self._stand_in(""))

    def _stand_in(self, name: str) -> int:
        if name in self._numbers and name not in self._loaded:
            return self._numbers[name]
        module = Module(name, is_ruled_out=True).by_name_only()
        if name in self._loaded:
            module = self._loaded[name].module.by_name_only()
        if module not in self._modules:
            self._modules.append(module)
        return self._modules.index(module)


class _PlacedRow:
    """A frame that has been placed, and what it tells about the next row."""

    def __init__(self, index: ModuleIndex, address: FileAddress, is_pc: bool) -> None:
        self._index = index
        self._address = address
        self._is_pc = is_pc

    def way_out(self, stated: FoundBy) -> FoundBy:
        """How the kernel came from this frame to the next."""
        binary = self._index.binary
        entry_code = kallsyms_of(binary).range_between("__entry_text_start", "__entry_text_end")
        # A saved trace, such as KASAN's or perf's, has no mark where an interrupt came in.
        if self._address in entry_code:
            return FoundBy.OTHER_STACK if self._is_pc else FoundBy.INTERRUPT
        if stated is FoundBy.OTHER_STACK or binary.main.has_section(".orc_unwind"):
            return stated
        # A compiled function that has made a call has set up its frame pointer.
        function = self._index.functions.at(self._address)
        has_frame = not self._is_pc and function is not None and function.subprogram is not None
        return stated if has_frame else FoundBy.FRAME_POINTER


def _as_loaded(build: Build, frames: list[ReportedFrame]) -> LoadedModule:
    """At the place where it ran, if the rows give addresses. Otherwise at those of its file."""
    loaded = LoadedModule(build.module, build.module.name, build.code, ())
    for frame in frames:
        extents = extents_of(frame, build.code) if frame.address else []
        if frame.address and len(extents) == 1:
            address = FileAddress(extents[0].start + (frame.symbol_offset or 0))
            return loaded.moved_to(loaded.start_if(address, frame.address))
    return loaded


def _instruction_of(frame: ReportedFrame, index: ModuleIndex, is_pc: bool) -> FileAddress | None:
    """An address in the instruction that a row's frame was running. None if several fit.

    A return address may lie inside the file's call: the kernel patches in shorter ones.
    """
    offset = frame.symbol_offset or 0
    found = [within_call(each.start + offset, not is_pc) for each in extents_of(frame, index)]
    if len(found) > 1 and not is_pc:
        found = [address for address in found if _is_in_call(index, address)]
    return FileAddress(found[0]) if len(found) == 1 else None


def _is_return_hook(index: ModuleIndex, address: int) -> bool:
    """The kernel prints such an address as the end of whichever function lies before it."""
    piece = index.binary.layout.piece_at(address)
    if piece is None or piece.start != address:
        return False
    return any(symbol.name.endswith(_RETURN_HOOKS) for symbol in piece.symbols)


def _is_in_call(index: ModuleIndex, address: int) -> bool:
    function = index.functions.at(address)
    return function is not None and index.body(function).return_address_after(address) is not None


def _doubt_about(index: ModuleIndex, address: FileAddress) -> str | None:
    binary = index.binary
    if binary.isa is None or binary.patches is None:
        return _UNKNOWN_PATCHES
    is_in_function = index.functions.at(address) is not None
    return None if is_in_function and not binary.patches.is_trampoline(address) else _IN_HELPER
