"""Which file is the build that printed a trace. The trace rarely has an id to tell."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from callsites.catalogue.modules import Catalogue
from callsites.index.module import ModuleIndex
from callsites.kernel.files import KernelImage, KernelModule
from callsites.kernel.symbols import Extent, kallsyms_of
from callsites.model.report import Module, ReportedFrame
from callsites.reports.text.dialects.kernel import IMAGE

# The kernel makes this code at run time, and names it as if it were in the image.
_GENERATED = ("bpf_prog_", "bpf_trampoline_", "bpf_dispatcher_", "ftrace_trampoline", "kprobe_")
_IMAGE_ALIGNMENT, _PAGE = 1 << 16, 1 << 12


class Build(NamedTuple):
    """A file that fits a trace."""

    module: Module
    code: ModuleIndex


class Choice(NamedTuple):
    build: Build | None
    refusals: list[str]
    """Why each of the files that were tried was not used."""


def symbol_of(frame: ReportedFrame) -> str:
    return frame.sources[-1].function or ""


def extents_of(frame: ReportedFrame, index: ModuleIndex) -> list[Extent]:
    """The code that a row may mean, by all that the row says."""
    size, offset, main = frame.symbol_size, frame.symbol_offset or 0, index.binary.main
    named = kallsyms_of(index.binary).named(symbol_of(frame))
    if size is not None:
        named = [each for each in named if each.fits(size) and offset <= each.size]
    if frame.address is None:
        return named
    # The image is moved as a whole, and its addresses keep their low bits.
    ran_at = frame.address - offset
    if isinstance(main, KernelImage):
        return [each for each in named if (ran_at - each.start) % _IMAGE_ALIGNMENT == 0]
    if size is not None or not isinstance(main, KernelModule):
        return named
    # Without a size, all that can be checked of a module is that its code starts a page.
    text = main.section_range(".text")
    return [e for e in named if e.start not in text or (ran_at - e.start + text.start) % _PAGE == 0]


def choose(
    wanted: Module,
    paths: Iterable[str],
    frames: list[ReportedFrame],
    release: str | None,
    catalogue: Catalogue,
) -> Choice:
    """The first file that fits. Without a release or an id, it must be the only build that does."""
    fitting: dict[object, Build] = {}
    refusals: list[str] = []
    tried: set[str] = set()
    for path in paths:
        if not catalogue.finder.may_try(path) or os.path.realpath(path) in tried:
            continue
        tried.add(os.path.realpath(path))
        module = Module(wanted.path, build_id=wanted.build_id, found_at=path)
        found = catalogue.find(module)
        index, kind = found.member.module, KernelImage if wanted.path == IMAGE else KernelModule
        if index is None:
            refusals += found.notices
        elif not isinstance(index.binary.main, kind):
            continue
        elif misfit := _misfit(index, frames, release):
            refusals.append(f"{path} was not used: {misfit}")
        else:
            build_id = index.binary.main.build_id
            build = Build(module._replace(build_id=build_id.hex() or None), index)
            if release is not None or wanted.build_id is not None:
                return Choice(build, [])
            fitting.setdefault(build_id or index, build)
    if len(fitting) > 1:
        rivals = " and ".join(str(build.module.found_at) for build in fitting.values())
        return Choice(None, [f"the log names no release, and {rivals} fit it equally"])
    return Choice(next(iter(fitting.values()), None), refusals)


def _misfit(index: ModuleIndex, frames: list[ReportedFrame], release: str | None) -> str | None:
    """Why a file is another build than the one that ran, if it is."""
    symbols = kallsyms_of(index.binary)
    if release is not None and symbols.release not in (None, release):
        return f"it is for release {symbols.release}"
    unknown = []
    for frame in frames:
        name = symbol_of(frame)
        if extents_of(frame, index):
            continue
        if not (named := symbols.named(name)):
            # perf, which gives no sizes, may put a module's functions down to the image.
            if frame.symbol_size is not None and not name.startswith(_GENERATED):
                unknown.append(name)
        elif frame.symbol_size is None or any(each.fits(frame.symbol_size) for each in named):
            return f"its {name} lies elsewhere than the log says"
        else:
            return f"its {name} has {named[0].size:#x} bytes, and the log's {frame.symbol_size:#x}"
    # A console garbles a row now and then. That is believed only of a file of the right release.
    is_garbled = release is not None and symbols.release == release
    if unknown and not (is_garbled and 4 * len(unknown) <= len(frames)):
        return f"it has no function {unknown[0]}"
    return None
