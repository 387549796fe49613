"""The search for one module's files. docs/finding-files.md gives the order."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from callsites.debugfiles.cache import Cache
from callsites.debugfiles.folders import SearchPaths
from callsites.debugfiles.identity import Identity, canonical_arch, debug_id_of
from callsites.debugfiles.links import debug_link, links_to, supplement_link
from callsites.debugfiles.stores import paths_in_store
from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.report import Module
from callsites.objects.base import ObjectFile
from callsites.objects.opening import NotABinaryError, open_objects

_SYSTEM_DEBUG_FOLDER = "/usr/lib/debug"
_MULTIARCH = {
    "x86_64": "x86_64-linux-gnu",
    "arm64": "aarch64-linux-gnu",
    "x86": "i386-linux-gnu",
    "arm": "arm-linux-gnueabihf",
    "riscv64": "riscv64-linux-gnu",
}


class ModuleFiles(NamedTuple):
    """The files of one build. One file may have two roles."""

    code: ObjectFile | None
    debug: ObjectFile | None
    supplement: ObjectFile | None
    """The file into which dwz moved part of the DWARF."""
    notices: tuple[str, ...] = ()
    locate: Callable[[Sequence[str]], list[ObjectFile]] = lambda _: []
    """Opens the further files that DWARF names, given the paths at which one may be."""
    cache: Cache | None = None

    @property
    def main(self) -> ObjectFile | None:
        return self.code or self.debug


def has_dwarf(file: ObjectFile) -> bool:
    return file.has_section(".debug_info")


def _is_debug_file(file: ObjectFile) -> bool:
    """It has DWARF, or at least the symbols that were stripped from a binary."""
    return has_dwarf(file) or not file.has_code


class FileFinder:
    def __init__(
        self,
        search_paths: Sequence[str] = (),
        sysroot: str | None = None,
        arch: str | None = None,
        use_debuginfod: bool = False,
        cache: Cache | None = None,
        is_confined: bool = False,
    ) -> None:
        paths = [os.path.normpath(path) for path in search_paths]
        self._paths = SearchPaths(paths)
        self._sysroot = sysroot
        self.arch = arch
        self._cache = cache
        self.servers = None
        if use_debuginfod:
            from callsites.debugfiles.debuginfod import Servers

            self.servers = Servers()
        roots = [*paths, *filter(None, [sysroot, self.servers.folder if self.servers else None])]
        self._roots = (
            tuple(os.path.join(os.path.realpath(root), "") for root in roots)
            if is_confined
            else None
        )
        self._opened: dict[str, list[ObjectFile] | InputError] = {}
        if sysroot is not None and not os.path.isdir(sysroot):
            raise InputError(sysroot, "not a folder", "give the root of a copy of the system")
        for path in self._paths.files:
            self.open(path)

    def may_try(self, path: str) -> bool:
        """For a path that an input names, or that is made from one."""
        if "\0" in path or not os.path.exists(path):
            return False
        return self._roots is None or os.path.join(os.path.realpath(path), "").startswith(
            self._roots
        )

    def open(self, path: str) -> list[ObjectFile]:
        key = os.path.realpath(path)
        if key not in self._opened:
            try:
                self._opened[key] = open_objects(path)
            except InputError as error:
                self._opened[key] = error
        opened = self._opened[key]
        if isinstance(opened, InputError):
            raise opened.with_traceback(None)
        return opened

    @cached_property
    def named_binaries(self) -> list[Module]:
        """The first few of those that the search paths hold."""
        found = (module for path in self._paths.everything() for module in self._linked_in(path))
        return list(islice(found, limits.ANCHOR_CANDIDATES))

    def _linked_in(self, path: str) -> list[Module]:
        try:
            files = [f for f in self.open(path) if f.is_native_module]
        except InputError:
            return []
        return [
            Module(path, build_id=file.build_id.hex() or None, arch=file.arch) for file in files
        ]

    def fetch(self, module: Module, files: ModuleFiles | None) -> bool:
        """Downloads what `files` lack. True if anything came."""
        main = files and files.main
        build_id = main.build_id if main else Identity.of_module(module).build_id
        wanted = [(build_id, "executable")] * (not files or files.code is None)
        wanted += [(build_id, "debuginfo")] * (not files or files.debug is None)
        if (
            files
            and files.debug
            and not files.supplement
            and (link := supplement_link(files.debug))
        ):
            wanted.append((link[1], "debuginfo"))
        servers = self.servers
        return bool([each for each in wanted if servers and each[0] and servers.fetch(*each)])

    def take_notices(self) -> list[str]:
        """What went wrong with the servers since the last call."""
        if self.servers is None:
            return []
        notices, self.servers.notices = self.servers.notices, []
        return notices

    def close_all(self) -> None:
        """Let go of the files opened so far. They stay open for those who hold them."""
        self._opened.clear()

    def is_wanted_arch(self, file: ObjectFile) -> bool:
        return self.arch is None or file.arch == canonical_arch(self.arch)

    def find(self, module: Module, also_at: Sequence[str] = ()) -> ModuleFiles:
        """The files of a module that a report names. `also_at` are more paths for its binary."""
        is_no_file = module.path.startswith("[") and not module.build_id  # `[vdso]`, `[unknown]`
        if not module.name or "\0" in module.path or module.is_ruled_out or is_no_file:
            return ModuleFiles(None, None, None)
        wanted = Identity.of_module(module._replace(arch=module.arch or self.arch))
        search = _Search(self, wanted)
        paths = [self.rooted(module.path)] if "/" in module.path or not also_at else []
        paths += also_at
        file = search.first(
            self._candidates(module.name, paths, wanted),
            lambda f: f.is_native_module,
        )
        if file is None:
            return ModuleFiles(None, None, None, (self._not_found(module, paths, search),))
        return self.complete(file, paths)

    def complete(self, file: ObjectFile, paths: Sequence[str] = ()) -> ModuleFiles:
        """The other files of the build that `file` is part of."""
        wanted = Identity(file.build_id, b"", file.arch)
        name, bundle = os.path.basename(file.path), file.path.rpartition(".dSYM/")[0]
        notices = []
        if not file.is_native_module:
            return ModuleFiles(file, file if has_dwarf(file) else None, None, (), self.locate)
        code: ObjectFile | None = file if file.has_code else None
        debug: ObjectFile | None = file if _is_debug_file(file) else None
        if code is None:
            search = _Search(self, wanted)
            name = name.removesuffix(".debug")
            beside = os.path.dirname(bundle or file.path)
            paths = [*paths, os.path.join(beside, name)]
            if bundle:  # An application or a framework keeps its binary inside it.
                inside = ("", "Contents/MacOS", "Versions/A")
                paths += [bundle, *(os.path.join(bundle, folder, name) for folder in inside)]
            code = search.first(
                self._candidates(name, paths, wanted),
                lambda other: other.has_code and (wanted.has_id or links_to(other, file)),
            )
            notices += search.rejected if code is None else []
        elif debug is None:
            search = _Search(self, wanted)
            debug = search.first(
                self._debug_candidates(file, wanted),
                lambda other: _is_debug_file(other) and (wanted.has_id or links_to(file, other)),
            )
            notices += search.rejected if debug is None else []
        supplement = None
        if debug is not None and (link := supplement_link(debug)) is not None:
            supplement = self._find_supplement(debug, *link)
            if supplement is None:
                notices.append(
                    f"{debug.path}: part of its DWARF is in {link[0]}, which was not found, "
                    "so some names are missing; add its folder with -d"
                )
        if debug is None and file.debug_map():
            debug = file
        return ModuleFiles(code, debug, supplement, tuple(notices), self.locate, self._cache)

    def existing(self, paths: Sequence[str]) -> list[str]:
        """The files at these paths of another machine, or else their namesakes under `-d`."""
        name = os.path.basename(paths[0])
        places = [*map(self.rooted, paths), *paths, *self._paths.nearby(name)]
        found = [path for path in places if self.may_try(path) and os.path.isfile(path)]
        found = found or list(filter(self.may_try, self._paths.named(name)))
        return list(dict.fromkeys(map(os.path.realpath, found)))

    def locate(self, paths: Sequence[str]) -> list[ObjectFile]:
        files = []
        for path in self.existing(paths):
            with contextlib.suppress(InputError):
                files += open_objects(path)
        return files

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
            yield from self._paths.named(name)
            yield from self._with_id(wanted)

    def _debug_candidates(self, code: ObjectFile, wanted: Identity) -> Iterator[str]:
        folder, name = os.path.split(os.path.abspath(code.path))
        yield code.path + ".dSYM"
        bundle = folder
        while os.path.basename(bundle):  # Foo.app/Contents/MacOS/Foo has Foo.app.dSYM.
            if code.format == "macho" and "." in os.path.basename(bundle):
                yield bundle + ".dSYM"
            bundle = os.path.dirname(bundle)
        yield from self._in_build_id_folders(wanted)
        link = debug_link(code)
        link_name = link[0] if link else name + ".debug"
        original = os.path.realpath(folder).removeprefix(os.path.realpath(self.rooted("/")))
        system = os.path.join(self.rooted(_SYSTEM_DEBUG_FOLDER), original.lstrip("/"))
        for place in (folder, os.path.join(folder, ".debug"), system):
            yield os.path.join(place, link_name)
        yield from self._paths.named(link_name)
        yield from self._paths.named(name)
        if wanted.has_id:
            yield from self._with_id(wanted)

    def _find_supplement(self, debug: ObjectFile, path: str, checksum: bytes) -> ObjectFile | None:
        wanted = Identity(checksum)

        def candidates() -> Iterator[str]:
            yield os.path.join(os.path.dirname(os.path.realpath(debug.path)), self.rooted(path))
            yield from self._in_build_id_folders(wanted)
            yield from self._paths.named(os.path.basename(path))
            yield from self._with_id(wanted)

        def matches(file: ObjectFile) -> bool:
            own_link = supplement_link(file)  # DWARF 5 repeats the checksum in the supplement.
            return checksum == (own_link[1] if own_link else file.build_id)

        return _Search(self, Identity()).first(candidates(), matches)

    def _in_build_id_folders(self, wanted: Identity) -> Iterator[str]:
        roots = [*self._paths.folders, self.rooted(_SYSTEM_DEBUG_FOLDER)]
        for root in [*roots, self.servers.folder] if self.servers else roots:
            yield from paths_in_store(root, wanted)

    def _with_id(self, wanted: Identity) -> list[str]:
        return self._paths_by_id.get(wanted.build_id or wanted.debug_id, [])

    @cached_property
    def _paths_by_id(self) -> dict[bytes, list[str]]:
        """The last resort, for a file that was renamed: open everything, and keep none open."""
        paths: dict[bytes, list[str]] = {}
        for path in self._paths.everything():
            try:
                ids = {i for file in open_objects(path) for i in (file.build_id, debug_id_of(file))}
            except InputError:
                continue
            for file_id in ids:
                paths.setdefault(file_id, []).append(path)
        return paths

    def _not_found(self, module: Module, paths: Sequence[str], search: "_Search") -> str:
        places = [*paths, *self._paths.files, *self._paths.folders]
        stated_id = module.build_id or module.debug_id
        if search.wanted.has_id:
            places.append(self.rooted(_SYSTEM_DEBUG_FOLDER))
        return "; ".join(
            [
                f"{module.name}: not found" + (f" with id {stated_id}" if stated_id else ""),
                f"looked in {', '.join(dict.fromkeys(places))}",
                *search.rejected,
                "add its folder with -d",
            ]
        )


class _Search:
    """Tries paths in turn, and remembers the near misses for the notice."""

    def __init__(self, finder: FileFinder, wanted: Identity) -> None:
        self._finder = finder
        self.wanted = wanted
        self.rejected: list[str] = []

    def first(
        self, paths: Iterable[str], serves: Callable[[ObjectFile], bool]
    ) -> ObjectFile | None:
        tried = set()
        for path in paths:
            if path in tried or not self._finder.may_try(path):
                continue
            tried.add(path)
            try:
                files = [f for f in self._finder.open(path) if serves(f)]
            except NotABinaryError:
                continue
            except InputError as error:
                self.rejected.append(f"{path} was not used: {error.cause}")
                continue
            matching = [file for file in files if self.wanted.mismatch(file) is None]
            if len(matching) == 1 or (matching and self.wanted.has_id):
                return matching[0]
            if matching:
                self.rejected.append(f"{path} was not used: it is universal, and needs --arch")
            elif files:
                self.rejected.append(f"{path} was not used: {self.wanted.mismatch(files[0])}")
        return None
