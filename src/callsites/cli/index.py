"""Fill the cache for some binaries, so that their first backtrace is as fast as the later ones.

The cache is in CALLSITES_CACHE_DIR, or else in a folder `callsites` in XDG_CACHE_HOME or ~/.cache.
It may be deleted at any time.

examples:
  callsites index build/server /usr/lib/x86_64-linux-gnu/libc.so.6
  callsites index -d symbols/ release/
"""

import argparse
import os

from callsites.cli import common
from callsites.debugfiles.cache import Cache, default_folder
from callsites.index.inputs import open_paths
from callsites.index.module import ModuleIndex
from callsites.model.errors import InputError, as_input_error, unwritable
from callsites.objects.prefetch import finish_prefetching
from callsites.render.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a binary, a .dSYM or a folder")
    common.add_search_options(parser)


def run(arguments: argparse.Namespace) -> int:
    folder, status = default_folder(), common.DONE
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        raise unwritable(folder, error) from error
    if not arguments.cache:
        raise InputError("--no-cache", "this command only fills the cache", "leave the option out")
    if not os.access(folder, os.W_OK):
        raise InputError(folder, "the cache may not be written", "set CALLSITES_CACHE_DIR")
    cache = Cache(folder)
    for path, index in open_paths(arguments.paths, common.finder_for(arguments, cache)):
        try:
            if isinstance(index, InputError):
                raise index
            _fill(cache, folder, path, index)
        except Exception as error:
            common.tell("error", as_input_error(path, error))
            status = common.FAILED
            continue
        print(printable(f"{path} ({index.binary.main.slice_name}): indexed"))
        for notice in (*index.binary.files.notices, *index.binary.damage):
            common.tell("notice", notice)
    return status


def _fill(cache: Cache, folder: str, path: str, index: ModuleIndex) -> None:
    cache.write_error = None
    index.binary.fill_cache()
    finish_prefetching()
    if cache.write_error is not None:
        reason = unwritable(folder, cache.write_error).cause
        cause = f"the cache in {folder} could not be written ({reason})"
        raise InputError(path, cause, "make room there, or set CALLSITES_CACHE_DIR")
