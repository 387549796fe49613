"""The `callsites` command."""

import argparse
import contextlib
import gc
import io
import os
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from callsites import __version__
from callsites.cli.common import FAILED, tell
from callsites.model.errors import InputError

_COMMANDS = {
    "backtrace": "put the frames that tail calls erased back into a crash's stacks",
    "verify": "audit call-site information against the standard and the machine code",
    "rules": "list or explain the rules of verify",
    "dump": "list the call sites of a binary",
    "graph": "show the call graph, a part of it, or where tail calls cost frames",
    "stats": "count call sites, what they cover and what they cost",
    "gcinfo": "show the safepoints and live references of a .NET ReadyToRun image",
    "index": "fill the cache ahead of time",
    "diff": "compare the call sites and tail calls of two builds",
}
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    # Nearly every object made here lives to the end, so frequent collections only cost time.
    gc.set_threshold(2_000_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        tell("error", error)
        return FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except OSError as error:
        # Python would try to flush again at exit, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        tell("error", f"{error.filename or 'the output'}: {error.strerror}")
        return FAILED
    return status


def run_and_exit() -> NoReturn:
    """Freeing every object one by one can take as long as the job did."""
    status = main()
    for thread in threading.enumerate():
        if (
            not thread.daemon
            and thread is not threading.current_thread()
            and status != _INTERRUPTED
        ):
            thread.join()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=96)  # Asking for the terminal's width is slow to import.


def _version() -> str:
    from callsites.objects import cursor

    return f"callsites {__version__} ({'not ' * cursor.__file__.endswith('.py')}compiled)"


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    name = argv[0] if argv else ""
    if name not in _COMMANDS:
        _parse_without_command(argv)
    module = import_module(f"callsites.cli.{name}")
    parser = argparse.ArgumentParser(
        f"callsites {name}", description=module.__doc__, formatter_class=_Formatter
    )
    parser.set_defaults(run=module.run)
    module.add_arguments(parser)
    arguments, rest = parser.parse_known_args(argv[1:])
    return parser.parse_intermixed_args(argv[1:]) if rest else arguments


def _parse_without_command(argv: Sequence[str]) -> NoReturn:
    description = (
        "Recover the frames that tail calls erased.\n\nexample:\n  callsites backtrace core"
    )
    parser = argparse.ArgumentParser(
        "callsites", description=description, formatter_class=_Formatter
    )
    parser.add_argument("--version", action="version", version=_version())
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.error("the command comes first")
