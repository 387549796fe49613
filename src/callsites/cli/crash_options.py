"""The options of the commands that read crashes: what the inputs are, and where their files are."""

import argparse
import contextlib
import os
from typing import Any

from callsites.backtrace.unpacking import Content
from callsites.cli import common
from callsites.debugfiles.slices import executable_module
from callsites.model.errors import InputError
from callsites.model.report import Module
from callsites.reports.formats import FORMATS


def add_input_options(parser: argparse.ArgumentParser, count: str = "+") -> None:
    add = parser.add_argument
    add("inputs", nargs=count, metavar="INPUT", help="a file, a folder, or - for standard input")
    common.add_search_options(parser, may_download=True)
    common.add_jobs_options(parser, may_use_cluster=True)
    add = parser.add_argument_group("for inputs that do not say what they are").add_argument
    add("--input-format", choices=FORMATS, metavar="NAME", help=f"one of {', '.join(FORMATS)}")
    add("--exe", metavar="PATH", help="the binary or .dSYM to which bare addresses belong")
    add("--load-address", type=address, metavar="0xADDR", help="where --exe was loaded")


def address(text: str) -> int:
    return int(text, 16)


def take_executable(arguments: argparse.Namespace) -> Module | None:
    """The program that `--exe` names, or that stands among the inputs as it does for a debugger."""
    if arguments.exe is None and len(arguments.inputs) > 1:
        orders = [
            arguments.inputs,
            *([arguments.inputs[::-1]] if len(arguments.inputs) == 2 else []),
        ]
        for program, *dumps in orders:
            if _is_dump(dumps[0]) and _is_program(program, arguments.arch):
                arguments.exe, arguments.inputs = program, dumps
                break
    if arguments.exe is not None:
        return executable_module(arguments.exe, arguments.arch, arguments.load_address)
    if arguments.load_address is not None:
        raise InputError("--load-address", "it places a program, and none is named", "add --exe")
    return None


def _is_dump(path: str) -> bool:
    if os.path.isfile(path):  # To read from a pipe would use its start up.
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return Content(path, file).is_dump
    return False


def _is_program(path: str, arch: str | None) -> bool:
    if os.path.isfile(path) and not _is_dump(path):
        with contextlib.suppress(InputError):
            return executable_module(path, arch, None) is not None
    return False


def search_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of a session that say where files are sought."""
    names = ("sysroot", "arch", "debuginfod", "cache", "confine")
    paths = (*filter(None, [arguments.exe]), *arguments.debug_path)
    return {"search_paths": paths, **{name: getattr(arguments, name) for name in names}}
