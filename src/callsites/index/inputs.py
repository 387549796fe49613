"""The binaries that a path on the command line stands for."""

import os
from collections.abc import Iterable, Iterator, Sequence

from callsites.debugfiles.finder import FileFinder, has_dwarf
from callsites.debugfiles.folders import UNLINKED_SUFFIXES, walk
from callsites.debugfiles.folders import is_folder as is_folder
from callsites.debugfiles.identity import slices_named
from callsites.debugfiles.links import supplement_link
from callsites.debugfiles.module_files import ModuleFiles
from callsites.debugfiles.slices import slices_for
from callsites.index.module import ModuleIndex
from callsites.model.errors import InputError
from callsites.objects.base import ObjectFile
from callsites.objects.disk import INSIDE, current_stamp
from callsites.objects.opening import NotABinaryError, UnreadFormatError

Opened = tuple[str, ModuleIndex | InputError]


def open_paths(
    paths: Iterable[str], finder: FileFinder, within: str | None = None
) -> Iterator[Opened]:
    """One module for each slice of each binary, with its path. Folders and zips are searched.

    `within` is a folder in which the paths were found, and where their debug files may be.
    """
    for path in paths:
        if is_folder(path):
            yield from _open_folder(path, finder)
        else:
            try:
                slices = slices_for(path, finder.open(path), finder.arch)
            except InputError as error:
                yield path, error
            else:
                yield from _opened(path, slices, _finders(finder, within))


def _finders(finder: FileFinder, folder: str | None) -> list[FileFinder]:
    """The user's own, then one that seeks binaries and debug files anywhere in the folder."""
    if folder is None:
        return [finder]
    return [finder, FileFinder([folder], arch=finder.arch, cache=finder.cache, is_confined=True)]


def _build_of(file: ObjectFile, finders: list[FileFinder]) -> ModuleFiles:
    files = finders[0].complete(file)
    for finder in finders[1:]:
        if _missing_parts(files):
            files = min(files, finder.complete(file), key=_missing_parts)
    return files


def _missing_parts(files: ModuleFiles) -> int:
    debug = files.debug
    if debug is None or not has_dwarf(debug):
        return 2
    return (files.code is None) + (files.supplement is None and supplement_link(debug) is not None)


def _opened(path: str, files: list[ObjectFile], finders: list[FileFinder]) -> Iterator[Opened]:
    # An archive often has a few members that hold only data or assembly.
    described = [file for file in files if file.member is None or has_dwarf(file)]
    for file in described or files:
        yield f"{path}({file.member})" if file.member else path, _index(_build_of(file, finders))


def _open_folder(folder: str, finder: FileFinder) -> Iterator[Opened]:
    seen: set[tuple[str, str]] = set()
    try:
        finders = _finders(finder, folder)
    except InputError as error:  # It is an archive that cannot be listed.
        yield folder, error
        return
    paths, refusals = walk([folder])
    paths = list(filter(current_stamp, paths))
    builds: set[tuple[bytes, str]] = set()
    unread: list[InputError] = []
    for refusal in refusals:
        seen.add((refusal.path, ""))
        yield refusal.path, refusal
    listed = {os.path.abspath(path): path for path in paths}
    for path in (path for path in paths if not path.endswith(UNLINKED_SUFFIXES)):
        try:
            slices = finder.open(path)
        except UnreadFormatError as error:
            unread.append(error)
            continue
        except NotABinaryError:
            continue
        except InputError as error:
            seen.add((path, ""))
            yield path, error
            continue
        for file in slices_named(slices, finder.arch):
            # A file with no code sections holds what dwz moved out of others, or only data.
            if any(s.executable for s in file.sections):
                if INSIDE in path and file.build_id and (file.build_id, file.arch) in builds:
                    continue  # An app's packages repeat the libraries that were built for it.
                builds.add((file.build_id, file.arch))
                files = _build_of(file, finders)
                key = (os.path.realpath((files.debug or file).path), file.slice_name)
                if key not in seen:  # A binary and its debug file are one job, named as the binary.
                    seen.add(key)
                    yield listed.get(os.path.abspath(files.main.path), path), _index(files)
    objects = [path for path in paths if path.endswith((".o", ".a"))]
    if not seen and objects:  # Beside what was linked from them, they would be checked twice.
        yield from open_paths(objects, finder)
    elif not seen and unread:
        yield unread[0].path, unread[0]
    elif not seen:
        wanted = f"{finder.arch} binary" if finder.arch else "binary"
        yield folder, InputError(folder, f"it holds no {wanted}", "give the build's output folder")


def _index(files: ModuleFiles) -> ModuleIndex:
    return ModuleIndex(files.main, files)


def lacks_dwarf(index: ModuleIndex) -> bool:
    """Whether it has none at all, as opposed to some that is damaged or incomplete."""
    binary = index.binary
    if binary.main.plug_in:
        return False
    debug = binary.files.debug
    return debug is None or not (has_dwarf(debug) or binary.load_units())


def require_dwarf(path: str, index: ModuleIndex) -> None:
    """Raises InputError unless all of the module's DWARF is at hand."""
    files = index.binary.files
    if files.debug is None or index.binary.dwarf is None:
        cause = "; ".join(["it has no DWARF, and no debug file was found", *files.notices])
        raise InputError(path, cause, "build with -g, or add the debug file's folder with -d")
    link = supplement_link(files.debug)
    if link is not None and files.supplement is None:
        cause = f"part of its DWARF is in {link[0]}, which was not found"
        raise InputError(path, cause, "add its folder with -d")
    index.binary.load_units()
    if index.binary.missing_dwarf:
        raise InputError(path, index.binary.missing_dwarf, "add its folder with -d")


def is_searchable(path: str) -> bool:
    """Whether a finder takes it. One that does not gets its error when its own turn comes."""
    try:
        FileFinder([path])
    except InputError:
        return False
    return True


def without_paired_debug_files(paths: Sequence[str], finder: FileFinder) -> list[str]:
    """The paths, less the debug files whose binaries another of them holds: a pair is one job."""
    kept: list[str] = []
    for path in paths:
        others = tuple(os.path.abspath(other) for other in paths if other != path)
        unpaired, has_pair = [], False
        for name, index in open_paths([path], finder):
            code = None if isinstance(index, InputError) else index.binary.files.code
            if code is None:
                unpaired.append(name)
            elif _is_within(code.path, [os.path.abspath(path)]):
                has_pair = False  # It has binaries of its own, and so stays whole.
                break
            elif _is_within(code.path, others):
                has_pair = True
            else:
                unpaired.append(name)
        kept += dict.fromkeys(unpaired) if has_pair else [path]
    return kept


def _is_within(path: str, tops: Sequence[str]) -> bool:
    whole = os.path.abspath(path)
    return any(whole == top or whole.startswith((top + os.sep, top + INSIDE)) for top in tops)
