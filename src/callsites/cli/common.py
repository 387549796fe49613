"""What the commands share: exit statuses, options, and messages on standard error."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterable
from itertools import islice
from typing import TYPE_CHECKING

from callsites.render.palette import Palette
from callsites.render.terminal import DEFAULT_WIDTH, printable

if TYPE_CHECKING:
    from callsites.debugfiles.cache import Cache
    from callsites.debugfiles.finder import FileFinder

DONE, FINDINGS, FAILED = 0, 1, 2
BINARY_HELP = "a binary, a debug file, a .dSYM, an object, an archive, a folder, an .apk or an .ipa"
_LINES_PER_WRITE = 1000


def add_search_options(parser: argparse.ArgumentParser, may_download: bool = False) -> None:
    parser.add_argument(
        "-d",
        "--debug-path",
        action="append",
        default=[],
        metavar="PATH",
        help="a file, folder, .apk, .ipa or zip with binaries and debug files; may be repeated",
    )
    add = parser.add_argument_group("finding files").add_argument
    add("--sysroot", metavar="DIR", help="a copy of the other machine's /")
    add("--confine", action="store_true", help="follow no path out of -d and --sysroot")
    add("--arch", help="the slice of a universal binary, such as arm64")
    add("--no-cache", dest="cache", action="store_false", help="neither read nor write the cache")
    if may_download:
        add("--debuginfod", action="store_true", help="download missing files from DEBUGINFOD_URLS")


def pair_paths(arguments: argparse.Namespace) -> None:
    """Lets the paths of one command complete each other, as an app and a zip of its dSYMs do."""
    from callsites.index.inputs import is_folder, is_searchable, without_paired_debug_files

    paths = arguments.paths
    if len(paths) > 1 and any(os.path.isdir(path) or is_folder(path) for path in paths):
        arguments.debug_path = [*arguments.debug_path, *filter(is_searchable, paths)]
        arguments.paths = without_paired_debug_files(paths, finder_for(arguments))


def finder_for(arguments: argparse.Namespace, cache: "Cache | None" = None) -> "FileFinder":
    """Unless given a cache, it only reads one: a job that reads a binary once gains too little."""
    from callsites.debugfiles.cache import Cache, default_folder
    from callsites.debugfiles.finder import FileFinder

    if cache is None and arguments.cache:
        cache = Cache(default_folder(), may_write=False)
    return FileFinder(
        arguments.debug_path,
        arguments.sysroot,
        arguments.arch,
        cache=cache,
        is_confined=arguments.confine,
    )


def add_jobs_options(parser: argparse.ArgumentParser, may_use_cluster: bool = False) -> None:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    explanation = "how many processes to use (default: one for each core, up to 8)"
    add = parser.add_argument_group("large jobs").add_argument
    add("-j", "--jobs", type=positive, default=min(cores, 8), metavar="N", help=explanation)
    if may_use_cluster:
        add("--scheduler", metavar="ADDRESS", help="do the work on this Dask cluster")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_color_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--color", choices=["auto", "always", "never"], default="auto")


def palette(arguments: argparse.Namespace) -> Palette:
    is_wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    is_auto = arguments.color == "auto" and sys.stdout.isatty() and is_wanted
    return Palette(is_auto or arguments.color == "always")


def text_width(is_for_terminal: bool = True) -> int:
    """The terminal's width. What goes to a file or a pipe does not depend on that."""
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return int(columns)
    if is_for_terminal and sys.stdout.isatty():
        return os.get_terminal_size().columns or DEFAULT_WIDTH
    return DEFAULT_WIDTH


def tell(kind: str, message: object) -> None:
    sys.stdout.flush()  # Keeps the two streams in order when they share a pipe.
    with contextlib.suppress(OSError):  # The output matters more than that nobody hears this.
        print(f"callsites: {kind}: {printable(str(message))}", file=sys.stderr)


def print_lines(lines: Iterable[str]) -> None:
    """Many at a time: with PYTHONUNBUFFERED, as in most containers, each write is a system call."""
    remaining = iter(lines)
    while batch := list(islice(remaining, _LINES_PER_WRITE)):
        sys.stdout.write("\n".join(batch) + "\n")
