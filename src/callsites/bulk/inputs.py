"""The inputs that name crashes: listing them, and opening them."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple, cast

from callsites.backtrace.sources import LiveStream
from callsites.model.errors import InputError


class Input(NamedTuple):
    name: str
    output_name: str
    """Its path within the folder in which it was found, or else its file name."""


def list_inputs(names: Sequence[str], output_folder: str | None = None) -> Iterator[Input]:
    """Earlier results are no inputs, and a folder that is rewritten in place may well be empty."""
    output = None if output_folder is None else os.path.realpath(output_folder)

    def is_output(path: str) -> bool:
        return output is not None and os.path.realpath(path) == output

    for name in names:
        if name == "-" or not os.path.isdir(name):
            yield Input(name, "stdin" if name == "-" else os.path.basename(name))
            continue
        paths = []
        for folder, subfolders, files in os.walk(name):
            subfolders[:] = [
                each
                for each in subfolders
                if not each.startswith(".") and not is_output(os.path.join(folder, each))
            ]
            paths += [os.path.join(folder, each) for each in files if not each.startswith(".")]
        paths = sorted(filter(os.path.isfile, paths))
        if not paths and not is_output(name):
            yield Input(name, "")
        yield from (Input(path, os.path.relpath(path, name)) for path in paths)


def status_of(name: str) -> os.stat_result | None:
    """That of an input that is a regular file."""
    try:
        status = os.stat(sys.stdin.fileno() if name == "-" else name)
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


@contextlib.contextmanager
def opened(name: str) -> Iterator[BinaryIO]:
    """A pipe, a socket or a terminal is opened as a LiveStream."""
    if name != "-" and os.path.isdir(name):
        raise InputError(name, "it holds no files", "give reports")
    with contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        try:
            is_live = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        except OSError:  # A program that calls `main` has put something else in its place.
            is_live = False
        yield cast(BinaryIO, LiveStream(file.fileno())) if is_live else file
