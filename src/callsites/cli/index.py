"""Fill the cache for some binaries, so that their first backtrace is as fast as the later ones.

The cache is in CALLSITES_CACHE_DIR, or else in ~/.cache/callsites. It may be deleted at any time.

examples:
  callsites index build/server /usr/lib/x86_64-linux-gnu/libc.so.6
  callsites index -d symbols/ release/
"""

import argparse
import os

from callsites.cli import common
from callsites.debugfiles.cache import default_folder
from callsites.index.inputs import open_paths
from callsites.model.errors import InputError, unreadable
from callsites.render.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a binary, a .dSYM or a folder")
    common.add_search_options(parser)


def run(arguments: argparse.Namespace) -> int:
    folder, status = default_folder(), common.DONE
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
    except OSError as error:
        raise unreadable(folder, error) from error
    if not arguments.cache or not os.access(folder, os.W_OK):
        raise InputError(folder, "the cache may not be written", "set CALLSITES_CACHE_DIR")
    for path, index in open_paths(arguments.paths, common.finder_for(arguments, fills_cache=True)):
        if isinstance(index, InputError):
            common.tell("error", index)
            status = common.FAILED
            continue
        index.binary.fill_cache()
        print(printable(f"{path} ({index.binary.main.arch}): indexed"))
        for notice in (*index.binary.files.notices, *index.binary.damage):
            common.tell("notice", notice)
    return status
