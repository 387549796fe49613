"""The search for one module's files. docs/finding-files.md gives the order."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from weakref import WeakValueDictionary

from callsites.debugfiles.areas import SYSTEM_LIBRARY_FOLDERS, Area, tidied
from callsites.debugfiles.cache import Cache
from callsites.debugfiles.folders import SearchPaths
from callsites.debugfiles.identity import Identity, slices_named
from callsites.debugfiles.links import debug_link, links_to, supplement_link
from callsites.debugfiles.module_files import DebugFiles, ModuleFiles
from callsites.debugfiles.stores import paths_in_store
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.report import Module
from callsites.objects import zips
from callsites.objects.base import ObjectFile
from callsites.objects.disk import current_stamp, file_on_disk
from callsites.objects.opening import NotABinaryError, UnreadFormatError, open_objects

_NAMESAKES = 8  # With an id, the others are found through the table of ids.
_SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"
_LOST_IN_APK = "{}: its library at {:#x} has no name or id; give that one APK with -d"
_MULTIARCH = {
    "x86_64": "x86_64-linux-gnu",
    "arm64": "aarch64-linux-gnu",
    "x86": "i386-linux-gnu",
    "arm": "arm-linux-gnueabihf",
    "riscv64": "riscv64-linux-gnu",
}


def has_dwarf(file: ObjectFile) -> bool:
    return file.has_section(".debug_info")


def _has_no_code(file: ObjectFile) -> bool:
    return not file.has_code


def _has_symbols(file: ObjectFile) -> bool:
    return file.has_section(".symtab")


class FileFinder:
    """Knows where the user keeps binaries. It holds on to no file that it has opened."""

    def __init__(
        self,
        search_paths: Sequence[str] = (),
        sysroot: str | None = None,
        arch: str | None = None,
        use_debuginfod: bool = False,
        cache: Cache | None = None,
        is_confined: bool = False,
    ) -> None:
        paths = [tidied(path) for path in search_paths]
        self._paths = SearchPaths(paths, cache)
        self._sysroot = sysroot
        self.arch = arch
        self.cache = cache
        self.servers = None
        if use_debuginfod:
            from callsites.debugfiles.debuginfod import Servers

            self.servers = Servers()
        roots = [*paths, *filter(None, [sysroot])]
        self._has_search_paths = bool(roots)
        self._open_to_reports = Area([*roots, *SYSTEM_LIBRARY_FOLDERS])
        downloads = [self.servers.folder] if self.servers else []
        self._confinement = Area([*roots, *downloads]) if is_confined else None
        # A build id makes the host's debug file as good as the sysroot's.
        system = [self.rooted(_SYSTEM_DEBUG_FOLDER), _SYSTEM_DEBUG_FOLDER]
        self._stores = list(dict.fromkeys([*self._paths.folders, *system, *downloads]))
        self._in_use: WeakValueDictionary[str, ObjectFile] = WeakValueDictionary()
        self._named_binaries: list[Module] | None = None
        self.period = 0
        """Counts the times that what was seen on disk has been declared out of date."""
        self._period_ends = time.monotonic() + limits.RECHECK_SECONDS
        if sysroot is not None and not os.path.isdir(sysroot):
            raise InputError(sysroot, "not a folder", "give the root of a copy of the system")
        for path in self._paths.files:
            if not (path.endswith(".map") and os.path.isfile(path)):  # A JIT compiler's names.
                self.open(path)
        for path in filter(os.path.isfile, self._paths.folders):
            zips.member_paths(path)

    def expire(self) -> None:
        """Says that files may have come, changed or gone."""
        self.period += 1
        self._period_ends = time.monotonic() + limits.RECHECK_SECONDS
        self._named_binaries = None
        self._paths.expire()
        self._open_to_reports.expire()
        if self._confinement is not None:
            self._confinement.expire()
        if self.servers is not None:
            self.servers.expire()

    def expire_if_due(self) -> None:
        if time.monotonic() >= self._period_ends:
            self.expire()

    def may_try(self, path: str) -> bool:
        """Whether there is a file at a path that an input names, and `confine` allows it."""
        try:
            on_disk = file_on_disk(path)
            exists = os.access(on_disk, os.F_OK)
        except ValueError:  # No file has such a name.
            return False
        if not exists or not (self._confinement is None or self._confinement.holds(on_disk)):
            return False
        return on_disk == path or zips.has_member(path)

    def open(self, path: str) -> list[ObjectFile]:
        known = self._in_use.get(path)
        if known is not None and known.stamp == current_stamp(path):
            return [known]
        files = open_objects(path, self.cache.inflated_file if self.cache else None)
        if len(files) == 1 and files[0].member is None:
            self._in_use[path] = files[0]
        return files

    @property
    def search_paths(self) -> SearchPaths:
        return self._paths

    def named_binaries(self) -> list[Module]:
        """The first few of the binaries that the search paths hold."""
        if self._named_binaries is None:
            found = (each for path in self._paths.everything() for each in self._linked_in(path))
            self._named_binaries = list(islice(found, limits.ANCHOR_CANDIDATES))
        return self._named_binaries

    def _linked_in(self, path: str) -> list[Module]:
        try:
            files = [f for f in self.open(path) if f.is_native_module]
        except InputError:
            return []
        return [
            Module(path, build_id=file.build_id.hex() or None, arch=file.arch) for file in files
        ]

    def arches_of(self, name: str) -> list[str]:
        """The architectures of the binaries of this name under the search paths."""
        paths = filter(self.may_try, self._paths.named(name)[:_NAMESAKES])
        return sorted({each.arch or "" for path in paths for each in self._linked_in(path)})

    def take_notices(self) -> list[str]:
        """What went wrong with the servers since the last call."""
        if self.servers is None:
            return []
        notices, self.servers.notices = self.servers.notices, []
        return notices

    def find(
        self, module: Module, also_at: Sequence[str], is_guarded: bool
    ) -> ModuleFiles | tuple[str, ...]:
        """The files of a module, or else notices. `also_at` are more paths for its binary.

        If it `is_guarded`, a stranger may have chosen the paths, to learn about this machine.
        """
        is_no_file = module.path.startswith("[") and not module.build_id  # `[vdso]`, `[unknown]`
        if not module.name or "\0" in module.path or module.is_ruled_out or is_no_file:
            return ()
        wanted = Identity.of_module(module._replace(arch=module.arch or self.arch))
        if module.found_at is not None:
            search = _FileSearch(self, wanted)
            chosen = search.first([module.found_at], lambda each: True)
            return self.complete(chosen) if chosen else tuple(search.rejected)
        named = [self.rooted(module.path)] if "/" in module.path or not also_at else []
        named += also_at
        private = [path for path in named if is_guarded and not self.is_open_to_reports(path)]
        # An id of zeros is what a file without one would match.
        knows_the_file = any(wanted.build_id or wanted.debug_id)
        paths = [path for path in named if knows_the_file or path not in private]
        if module.archive_offset is not None and not wanted.has_id:
            paths = list(self._paths.stored_at(module.archive_offset))
            if len(paths) != 1:
                return (_LOST_IN_APK.format(module.name, module.archive_offset),)
            named = paths
        search = _FileSearch(self, wanted, private)
        file = search.first(
            self._candidates(module.name, paths, wanted), lambda each: each.is_native_module
        )
        if file is not None:
            if "/" not in module.path and wanted.has_id:  # Sanitizers give only a library's name.
                paths = [*paths, *self.library_paths(module.name, (), file)]
            return self.complete(file, paths, private)
        if paths != named:
            search.rejected.append("without a build id, a path outside -d is not followed")
        return (self._not_found(module, named, search),)

    def guards(self, is_remote: bool) -> bool:
        """Whether a report's paths need an id to be followed, unless they are open to reports."""
        return is_remote or self._has_search_paths

    def is_open_to_reports(self, path: str) -> bool:
        """Whether a path is in the places that the user named, or the system's library folders."""
        try:
            return self._open_to_reports.leads_to(path)
        except ValueError:
            return False

    def complete(
        self, file: ObjectFile, paths: Sequence[str] = (), private: Collection[str] = ()
    ) -> ModuleFiles:
        """The build that `file` is part of. If that is a debug file, `paths` may have the code."""
        if file.has_code or not file.is_native_module:
            return ModuleFiles(self, file, file, [])
        wanted = Identity(file.build_id, b"", file.arch)
        name = os.path.basename(file.path).removesuffix(".debug")
        bundle = file.path.rpartition(".dSYM/")[0]
        paths = [*paths, os.path.join(os.path.dirname(bundle or file.path), name)]
        if bundle:  # An application or a framework keeps its binary inside it.
            inside = ("", "Contents/MacOS", "Versions/A")
            paths += [bundle, *(os.path.join(bundle, folder, name) for folder in inside)]
        search = _FileSearch(self, wanted, private)
        code = search.first(
            self._candidates(name, paths, wanted),
            lambda other: other.has_code and (wanted.has_id or links_to(other, file)),
        )
        return ModuleFiles(self, file, code, search.rejected if code is None else [])

    def debug_files(self, file: ObjectFile) -> DebugFiles:
        if not (file.is_native_module or file.is_linked_on_loading):
            return DebugFiles(file if has_dwarf(file) else None, None, ())
        wanted = Identity(file.build_id, b"", file.arch)
        search = _FileSearch(self, wanted)

        def first(serves: Callable[[ObjectFile], bool]) -> ObjectFile | None:
            if serves(file):
                return file
            return search.first(
                self._debug_candidates(file, wanted),
                lambda other: serves(other) and (wanted.has_id or links_to(file, other)),
            )

        # A debug file without DWARF may still have the symbols that were stripped from a binary.
        debug = first(has_dwarf) or first(_has_no_code)
        if debug is None and wanted.has_id and file.format == "elf" and not _has_symbols(file):
            # Gradle's `.so.sym` files keep the code and the symbols, and no DWARF.
            debug = _FileSearch(self, wanted).first(self._with_id(wanted), _has_symbols)
        if debug is None:
            return DebugFiles(file if file.debug_map() else None, None, tuple(search.rejected))
        link = supplement_link(debug)
        supplement = link and self._find_supplement(debug, *link)
        if link is None or supplement is not None:
            return DebugFiles(debug, supplement, ())
        notice = (
            f"{debug.path}: part of its DWARF is in {link[0]}, which was not found, "
            "so some names are missing; add its folder with -d"
        )
        return DebugFiles(debug, None, (notice,))

    def existing(self, paths: Sequence[str]) -> list[str]:
        """The files at these paths of another machine, or else their namesakes under `-d`."""
        name = os.path.basename(paths[0])
        places = [*map(self.rooted, paths), *paths, *self._paths.nearby(name)]
        found = [path for path in places if self.may_try(path) and os.path.isfile(path)]
        found = found or list(filter(self.may_try, self._paths.named(name)))
        return list(dict.fromkeys(map(os.path.realpath, found)))

    def library_paths(self, name: str, run_paths: Sequence[str], user: ObjectFile) -> list[str]:
        """Where the loader would look for the library `name`, which the module `user` needs."""
        origin = os.path.dirname(user.path) or "."

        def expand(path: str) -> str:
            for variable in ("$ORIGIN", "${ORIGIN}", "@loader_path", "@executable_path"):
                if path.startswith(variable):
                    return origin + path.removeprefix(variable)
            return self.rooted(path)

        if name.startswith("@rpath/"):
            return [expand(name.replace("@rpath", folder, 1)) for folder in run_paths]
        if "/" in name:
            return [expand(name)]
        multiarch = _MULTIARCH.get(user.arch, "")
        system = [f"/lib/{multiarch}", f"/usr/lib/{multiarch}", "/lib64", "/usr/lib64", "/usr/lib"]
        return [os.path.join(expand(folder), name) for folder in [*run_paths, *system, "/lib"]]

    def rooted(self, path: str) -> str:
        """Where a path of the crashed machine is on this one."""
        if self._sysroot is None or not os.path.isabs(path):
            return path
        return os.path.join(self._sysroot, os.path.normpath(path).lstrip("/"))

    def _candidates(self, name: str, paths: Sequence[str], wanted: Identity) -> Iterator[str]:
        # Without an id nothing can be checked, so what the user named goes first.
        yield from paths if wanted.has_id else [*self._paths.nearby(name), *self._paths.named(name)]
        yield from self._paths.nearby(name) if wanted.has_id else paths
        if wanted.has_id:
            yield from self._in_build_id_folders(wanted)
            yield from self._paths.named(name)[:_NAMESAKES]
            yield from self._with_id(wanted)

    def _debug_candidates(self, code: ObjectFile, wanted: Identity) -> Iterator[str]:
        folder, name = os.path.split(os.path.abspath(code.path))
        yield code.path + ".dSYM"
        yield from _dsyms_of_bundles(folder) if code.format == "macho" else ()
        yield from self._in_build_id_folders(wanted)
        link = debug_link(code)
        link_name = link[0] if link else name + ".debug"
        original = os.path.realpath(folder).removeprefix(os.path.realpath(self.rooted("/")))
        system = os.path.join(self.rooted(_SYSTEM_DEBUG_FOLDER), original.lstrip("/"))
        for place in (folder, os.path.join(folder, ".debug"), system):
            yield os.path.join(place, link_name)
        most = _NAMESAKES if wanted.has_id else None
        yield from self._paths.named(link_name)[:most]
        yield from self._paths.named(name)[:most]
        if code.is_linked_on_loading:  # It has thousands of siblings, and each is slow to open.
            yield from self._paths.named("".join(name.rpartition(".ko")[:2]))[:most]
        elif wanted.has_id:
            yield from self._with_id(wanted)

    def _find_supplement(self, debug: ObjectFile, path: str, checksum: bytes) -> ObjectFile | None:
        wanted = Identity(checksum)

        def candidates() -> Iterator[str]:
            if os.path.isabs(path):
                yield self.rooted(path)
            yield os.path.join(os.path.dirname(os.path.realpath(debug.path)), path)
            yield from self._in_build_id_folders(wanted)
            yield from self._paths.named(os.path.basename(path))
            yield from self._with_id(wanted)

        def matches(file: ObjectFile) -> bool:
            own_link = supplement_link(file)  # DWARF 5 repeats the checksum in the supplement.
            return checksum == (own_link[1] if own_link else file.build_id)

        return _FileSearch(self, Identity()).first(candidates(), matches)

    def _in_build_id_folders(self, wanted: Identity) -> Iterator[str]:
        for root in self._stores:
            yield from paths_in_store(root, wanted)

    def _with_id(self, wanted: Identity) -> list[str]:
        return self._paths.with_id(wanted.build_id or wanted.debug_id)

    def _not_found(self, module: Module, paths: Sequence[str], search: "_FileSearch") -> str:
        stem, suffix = os.path.splitext(module.name)
        if suffix.lower() in (".dll", ".exe"):  # Their symbols drop that suffix.
            search.first([*self._paths.named(f"{stem}.pdb"), *self._paths.named(stem)], _never)
        if search.unread and search.unread == search.rejected:
            return "; ".join(
                [f"{module.name}: {search.unread[0]}", "add an ELF or Mach-O file with -d"]
            )
        places = [*paths, *self._paths.files, *self._paths.folders]
        stated_id = module.build_id or module.debug_id
        if search.wanted.has_id:
            places.append(self.rooted(_SYSTEM_DEBUG_FOLDER))
        area = self._confinement
        # By their spelling alone, so that the notice tells nothing of what is there.
        barred = [place for place in places if area is not None and not area.leads_to(place)]
        looked = dict.fromkeys(place for place in places if place not in barred)
        return "; ".join(
            [
                f"{module.name}: not found" + (f" with id {stated_id}" if stated_id else ""),
                *([f"looked in {', '.join(looked)}"] if looked else []),
                *([f"--confine rules out {', '.join(barred)}"] if barred else []),
                *search.rejected,
                *(f"{each.path} was not searched: {each.cause}" for each in self._paths.refusals()),
                "add its folder with -d",
            ]
        )


def _never(file: ObjectFile) -> bool:
    return False


class _FileSearch:
    """Tries paths in turn, and remembers the near misses for the notice."""

    def __init__(self, finder: FileFinder, wanted: Identity, private: Collection[str] = ()) -> None:
        """The notice must not tell what is at the `private` paths, or that anything is."""
        self._finder = finder
        self._private = private
        self.wanted = wanted
        self.rejected: list[str] = []
        self.unread: list[str] = []
        """Those of the near misses that are in a format which we do not read."""

    def first(
        self, paths: Iterable[str], serves: Callable[[ObjectFile], bool]
    ) -> ObjectFile | None:
        """An encrypted copy of a build is the last resort."""
        tried, encrypted = set(), None
        for path in paths:
            if path in tried or not self._finder.may_try(path):
                continue
            tried.add(path)
            try:
                files = [f for f in self._finder.open(path) if serves(f)]
                matching = [file for file in files if self.wanted.mismatch(file) is None]
            except UnreadFormatError as error:
                if self._reject(path, error.cause):
                    self.unread.append(self.rejected[-1])
                continue
            except NotABinaryError:
                continue
            except InputError as error:
                self._reject(path, error.cause)
                continue
            if len(matching) > 1:
                matching = slices_named(matching, self._finder.arch) or matching
            if len(matching) == 1 or (matching and self.wanted.has_id):
                if not matching[0].is_encrypted:
                    return matching[0]
                encrypted = encrypted or matching[0]
            elif matching:
                self._reject(path, "it is universal, and needs --arch")
            elif files:
                self._reject(path, self.wanted.mismatch(files[0]))
        return encrypted

    def _reject(self, path: str, cause: str | None) -> bool:
        """Says whether the user may be told."""
        reason = f"{path} was not used: {cause}"
        if path not in self._private and reason not in self.rejected:
            self.rejected.append(reason)
        return path not in self._private


def _dsyms_of_bundles(folder: str) -> Iterator[str]:
    """Where Xcode puts the dSYM of each bundle around a folder, such as Foo.app/Contents/MacOS."""
    parts = folder.split(os.sep)
    archives = [os.sep.join(parts[:n]) for n, part in enumerate(parts) if part == "Products"]
    for end in range(len(parts), 0, -1):
        home, bundle = os.sep.join(parts[: end - 1]) or os.sep, parts[end - 1]
        if "." in bundle:
            yield os.path.join(home, f"{bundle}.dSYM")
            # An .xcframework has them beside the bundle, and an .xcarchive beside its products.
            yield from (os.path.join(top, "dSYMs", f"{bundle}.dSYM") for top in (home, *archives))
