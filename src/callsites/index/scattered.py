"""DWARF that lies outside the binary and its debug file: in .dwo, .dwp and object files."""

import os
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, cached_property, partial

from callsites.debugfiles.module_files import ModuleFiles
from callsites.dwarf.moves import Moves
from callsites.dwarf.packages import read_index
from callsites.dwarf.units import DwarfFile
from callsites.objects.base import DebugMapEntry, ObjectFile
from callsites.objects.views import View

Reader = Callable[[str], View]

_MOST_PADDING = 16
_SECTIONS = (
    *(".debug_info", ".debug_abbrev", ".debug_str", ".debug_str_offsets", ".debug_rnglists"),
    *(".debug_loc", ".debug_loclists"),
)


class SplitFiles:
    def __init__(self, files: ModuleFiles, debug: ObjectFile) -> None:
        self._files = files
        self._debug = debug

    def find(self, name: str, folder: str, unit_id: int) -> list[DwarfFile]:
        for package, read, index in self._packages:
            if unit_id in index:
                return [DwarfFile(partial(_share, read, index[unit_id]), package.big_endian)]
        beside = os.path.dirname(self._debug.path)
        paths = [os.path.join(folder, name), os.path.join(beside, folder, name)]
        paths += [os.path.join(beside, name), os.path.join(beside, os.path.basename(name))]
        files = self._files.locate(paths)
        return [DwarfFile(partial(_split_section, file), file.big_endian) for file in files]

    @cached_property
    def _packages(self) -> list[tuple[ObjectFile, Reader, dict[int, dict[str, slice]]]]:
        stems = [file.path for file in (self._files.code, self._debug) if file]
        paths = [f"{stem}.dwp" for each in stems for stem in (each, each.removesuffix(".debug"))]
        return [
            (file, cache(file.section_view), read_index(index, file.big_endian))
            for file in self._files.locate(paths)
            if (index := file.section_data(".debug_cu_index"))
        ]


def _split_section(file: ObjectFile, name: str) -> View:
    return file.section_view(f"{name}.dwo") if name in _SECTIONS else View(b"")


def _share(read: Reader, slices: dict[str, slice], name: str) -> View:
    view, part = read(f"{name}.dwo"), slices.get(name, slice(0, 0))
    return view if name == ".debug_str" else View(view.read(part.start, part.stop))


def mapped_objects(files: ModuleFiles, binary: ObjectFile, own: DwarfFile) -> list[DwarfFile]:
    """The objects of a Mach-O debug map. One that has changed since the link is not used."""
    found, beside = [], os.path.dirname(binary.path)
    open_once = cache(
        lambda path: files.locate([path, os.path.join(beside, os.path.basename(path))])
    )
    for entry in binary.debug_map():
        path, _, member = entry.path.removesuffix(")").partition("(")
        objects = [
            f for f in open_once(path) if f.arch == binary.arch and f.member == (member or None)
        ]
        current = [f for f in objects if entry.modified in (0, f.modified) and _fits(f, entry)]
        if current:
            found.append(_with_moves(current[0], entry))
            found[-1].damage = own.damage
        else:
            why = " (it has changed since the link)" if objects else ""
            own.missing.append(entry.path + why)
    return found


def _fits(file: ObjectFile, entry: DebugMapEntry) -> bool:
    """Reproducible builds record no time, so each function must at least have its old size."""
    symbols = {symbol.name: symbol.address for symbol in file.function_symbols()}
    ends = sorted({*symbols.values(), *(s.address + s.size for s in file.sections)})
    room = {
        name: ends[min(bisect_right(ends, at), len(ends) - 1)] - at for name, at in symbols.items()
    }
    return all(0 <= room.get(name, -1) - size < _MOST_PADDING for name, _, size in entry.functions)


def _with_moves(file: ObjectFile, entry: DebugMapEntry) -> DwarfFile:
    addresses = {symbol.name: symbol.address for symbol in file.function_symbols()}
    dwarf = DwarfFile(file.section_view, file.big_endian)
    dwarf.moves = Moves(
        [
            (addresses[name], size, linked)
            for name, linked, size in entry.functions
            if name in addresses
        ]
    )
    return dwarf
