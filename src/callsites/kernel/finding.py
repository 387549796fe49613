"""Where the files of a kernel may be. docs/kernel.md gives the order."""

import os
import re
from collections.abc import Iterable, Iterator
from glob import glob
from itertools import chain
from weakref import WeakKeyDictionary

from callsites.catalogue.modules import Catalogue
from callsites.debugfiles.finder import FileFinder
from callsites.debugfiles.folders import walk
from callsites.debugfiles.identity import Identity
from callsites.debugfiles.stores import paths_in_store
from callsites.model.report import Module
from callsites.reports.text.dialects.kernel import IMAGE

# Those of Debian and Ubuntu, of Fedora and its relatives, of SUSE, and of `make install`.
_IMAGES = (
    "/usr/lib/debug/boot/vmlinux-{}",
    "/usr/lib/debug/lib/modules/{}/vmlinux",
    "/usr/lib/debug/usr/lib/modules/{}/vmlinux.debug",
    "/usr/lib/debug/boot/vmlinux-{}.debug",
    "/boot/vmlinux-{}",
    "/lib/modules/{}/build/vmlinux",
)
_MODULE_FOLDERS = ("/usr/lib/debug/lib/modules/{}", "/lib/modules/{}")
_IMAGE_NAME = re.compile(r"vmlinux(?:-\d.*|\.debug|\.unstripped)?")
_MODULE_NAME = re.compile(r"(.+)\.ko(?:\.(?:xz|zst|gz|debug))?")


def module_name(path: str) -> str | None:
    """What the kernel calls the module in a file. None if the name is not that of a module."""
    found = _MODULE_NAME.fullmatch(os.path.basename(path))
    return found and found[1].replace("-", "_")


class KernelPaths:
    """The paths to try, the likeliest first. Folders are listed once for each look at the disk."""

    def __init__(self, finder: FileFinder) -> None:
        self.period = finder.period
        self._images: list[str] | None = None
        self._modules: dict[str | None, dict[str | None, list[str]]] = {}

    def images(self, finder: FileFinder, wanted: Module, release: str | None) -> Iterator[str]:
        given = finder.search_paths
        yield from given.files
        if release is not None:  # These need no listing, which is slow for a build tree.
            yield from given.nearby(f"vmlinux-{release}")
            for place in (each.format(release) for each in _IMAGES[:2]):
                for folder in given.folders:
                    yield from (folder + place, folder + place.removeprefix("/usr/lib/debug"))
            yield from given.nearby("vmlinux")
        yield from _with_id(finder, wanted)
        if self._images is None:
            self._images = [
                p for p in given.everything() if _IMAGE_NAME.fullmatch(os.path.basename(p))
            ]
            self._images += [p for each in system_places(finder, None) for p in sorted(glob(each))]
        yield from _naming_first(self._images, release)

    def modules(
        self, finder: FileFinder, wanted: Module, release: str | None, image: str | None
    ) -> Iterator[str]:
        folders: list[str | None] = [None]
        if image is not None:  # A build tree and Fedora keep them below it, and Debian beside.
            home = os.path.dirname(os.path.abspath(image))
            beside = os.path.join(os.path.dirname(home), "lib/modules", release or "")
            folders.append(beside if os.path.basename(home) == "boot" else home)
        if release is not None:
            folders += [finder.rooted(each.format(release)) for each in _MODULE_FOLDERS]
        debug_files = _with_id(finder, wanted)
        for folder in folders:
            paths = _naming_first(self._listed(finder, folder).get(wanted.path, []), release)
            debug_files += [path for path in paths if path.endswith(".debug")]
            # A packed module has been stripped, so one that is not packed is better.
            yield from sorted(
                [path for path in paths if not path.endswith(".debug")],
                key=lambda path: not path.endswith(".ko"),
            )
        yield from debug_files

    def _listed(self, finder: FileFinder, folder: str | None) -> dict[str | None, list[str]]:
        """The modules below a folder, or else in the user's search paths, by name."""
        if folder not in self._modules:
            by_name = self._modules[folder] = {}
            for path in (
                finder.search_paths.kernel_modules() if folder is None else walk([folder]).paths
            ):
                if ".ko" in path:
                    by_name.setdefault(module_name(path), []).append(path)
        return self._modules[folder]


_paths: WeakKeyDictionary[FileFinder, KernelPaths] = WeakKeyDictionary()


def paths_for(
    wanted: Module, release: str | None, image: str | None, catalogue: Catalogue
) -> Iterator[str]:
    """Where to seek the image, or a module of the kernel whose `image` has been found."""
    finder = catalogue.finder
    if finder not in _paths or _paths[finder].period != finder.period:
        _paths[finder] = KernelPaths(finder)
    if wanted.path == IMAGE:
        return chain(catalogue.named_by_user, _paths[finder].images(finder, wanted, release))
    return _paths[finder].modules(finder, wanted, release, image)


def system_places(finder: FileFinder, release: str | None) -> list[str]:
    """Where packages install the image of a release. For no release, patterns that match any."""
    return [finder.rooted(each.format(release or "*")) for each in _IMAGES]


def _with_id(finder: FileFinder, wanted: Module) -> list[str]:
    downloads = [finder.servers.folder] if finder.servers else []
    stores = [*finder.search_paths.folders, finder.rooted("/usr/lib/debug"), *downloads]
    return [path for store in stores for path in paths_in_store(store, Identity.of_module(wanted))]


def _naming_first(paths: Iterable[str], release: str | None) -> list[str]:
    return sorted(paths, key=lambda path: release is not None and release not in path)
