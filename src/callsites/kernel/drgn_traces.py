"""drgn's stack traces of a kernel, with the frames that tail calls erased.

At drgn's prompt:

    from callsites.kernel.drgn_traces import print_trace
    print_trace(stack_trace(1))
"""

from functools import lru_cache

import drgn

from callsites.backtrace.options import Options
from callsites.backtrace.report.job import ReportJob
from callsites.catalogue.modules import Catalogue
from callsites.debugfiles.cache import Cache, default_folder
from callsites.debugfiles.finder import FileFinder
from callsites.model.addresses import within_call
from callsites.model.frames import Backtrace
from callsites.model.report import FoundBy, Module, Report, ReportedFrame, Source, Stack
from callsites.render.backtrace_text import TextStyle, backtrace_lines
from callsites.render.palette import Palette
from callsites.reports.text.dialects.kernel import IMAGE, KERNEL_PLACER, LIVE_PATCHED

_TAINT_LIVE_PATCH = 1 << 15


def rebuild_trace(trace: drgn.StackTrace, *, likely: bool = False) -> Backtrace:
    """A trace with its erased frames, from the files that drgn has loaded."""
    rows = Rows(trace.prog)
    report = rows.report("drgn", [rows.stack(trace)])
    files = [module.debug_file_path for module in trace.prog.modules()]
    catalogue = _catalogue_of(tuple(path for path in files if path))
    return ReportJob(report, catalogue, Options(likely=likely)).backtrace()


def print_trace(trace: drgn.StackTrace, *, likely: bool = False) -> None:
    """Prints the result of `rebuild_trace`, as `callsites backtrace` does."""
    backtrace = rebuild_trace(trace, likely=likely)
    lines = backtrace_lines(backtrace, TextStyle(Palette(False)))
    print(*lines, *(f"notice: {each}" for each in backtrace.notices), sep="\n")


@lru_cache(maxsize=1)
def _catalogue_of(files: tuple[str, ...]) -> Catalogue:
    return Catalogue(FileFinder(files, cache=Cache(default_folder())))


def release_of(program: drgn.Program) -> str:
    release: bytes = program["UTS_RELEASE"].string_()
    return release.decode(errors="replace")


def as_module(module: drgn.Module) -> Module:
    """One of drgn's modules, by the name that the kernel's traces give it."""
    name = IMAGE if isinstance(module, drgn.MainModule) else module.name
    return Module(name, build_id=(module.build_id and module.build_id.hex()) or None)


class Rows:
    """Turns drgn's traces into a report that has the rows which the kernel itself would print."""

    def __init__(self, program: drgn.Program) -> None:
        self._program = program
        self._modules: list[Module] = []
        is_live_patched = program["tainted_mask"].value_() & _TAINT_LIVE_PATCH
        self._doubt = LIVE_PATCHED if is_live_patched else None

    def report(self, name: str, stacks: list[Stack]) -> Report:
        release = release_of(self._program)
        return Report(name, stacks, self._modules, True, placer=KERNEL_PLACER, release=release)

    def stack(self, trace: drgn.StackTrace) -> Stack:
        frames = [self._frame(each) for each in trace if not each.is_inline]
        # The walk of a system call goes on into the program, whose files we do not know.
        last_named = max((n for n, each in enumerate(frames) if each.within), default=-1)
        for depth in range(last_named + 1, len(frames)):
            if frames[depth].found_by is FoundBy.INTERRUPT or not frames[depth].address:
                del frames[depth:]
                break
        return Stack(frames, starts_at_pc=bool(frames) and frames[0].found_by is FoundBy.INTERRUPT)

    def _frame(self, frame: drgn.StackFrame) -> ReportedFrame:
        found_by = FoundBy.INTERRUPT if frame.interrupted else FoundBy.UNWINDING
        instruction = max(0, within_call(frame.pc, not frame.interrupted))
        try:
            symbol = self._program.symbol(instruction)
            module = as_module(self._program.module(instruction))
        except LookupError:
            return ReportedFrame(frame.pc, found_by=found_by, doubt="drgn has no name for the code")
        if module not in self._modules:
            self._modules.append(module)
        return ReportedFrame(
            frame.pc,
            found_by=found_by,
            sources=(Source(symbol.name),),
            within=(self._modules.index(module),),
            symbol_offset=frame.pc - symbol.address,
            doubt=self._doubt,
        )
