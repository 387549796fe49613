"""The `callsites` command."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from callsites import __version__
from callsites.cli.common import FAILED, tell
from callsites.model.errors import as_input_error
from callsites.objects.prefetch import finish_prefetching
from callsites.tasks.signals import Stopped, stopping

_COMMANDS = {
    "backtrace": "say why it crashed, and show the stacks with the frames that tail calls erased",
    "group": "sort many crashes into a few bugs",
    "plugin": "print the path of a script that adds those frames to `bt` in GDB or LLDB",
    "verify": "audit call-site information against the standard and the machine code",
    "rules": "list or explain the rules of verify",
    "dump": "list the call sites of a binary",
    "graph": "show the call graph, a part of it, or where tail calls cost frames",
    "stats": "count call sites, what they cover and what they cost",
    "gcinfo": "show the safepoints and live references of a .NET ReadyToRun image",
    "index": "fill the cache ahead of time",
    "diff": "compare the call sites and tail calls of two builds",
}
_SIGNALLED, _PIPE_CLOSED = 128, 141


def main(argv: Sequence[str] | None = None) -> int:
    # Nearly every object made here lives to the end, so frequent collections only cost time.
    gc.set_threshold(2_000_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with stopping():
            arguments = _parse(sys.argv[1:] if argv is None else argv)
            status: int = arguments.run(arguments)
            sys.stdout.flush()
    except Stopped as stop:
        return stop.status
    except OSError as error:
        # Python would try to flush again at exit, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return _PIPE_CLOSED
        tell("error", f"{error.filename or 'the output'}: {error.strerror}")
        return FAILED
    except Exception as error:  # Python's own status for it would be 1, which means findings.
        tell("error", as_input_error("the run", error))
        return FAILED
    return status


def run_and_exit() -> NoReturn:
    """Exits without freeing every object one by one, which can take as long as the job did."""
    status = main() if _prepare_streams() else FAILED
    if status < _SIGNALLED:
        with contextlib.suppress(KeyboardInterrupt):
            finish_prefetching()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def _prepare_streams() -> bool:
    """Whether there is an output. The null device stands in for each stream that was closed.

    Otherwise a file opened later would get its descriptor, and with it our messages.
    """
    has_output = sys.stdout is not None
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    os.set_blocking(sys.stdout.fileno(), True)  # Some parents, such as Node, leave it otherwise.
    if not has_output:
        tell("error", "the output: it is closed; send it to a file or to /dev/null")
    return has_output


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, width=96)  # Asking for the terminal's width is slow to import.


def _version() -> str:
    from callsites.objects import cursor

    build = "not compiled" if cursor.__file__.endswith(".py") else "compiled"
    return f"callsites {__version__} ({build})"


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    name = argv[0] if argv else ""
    if name not in _COMMANDS:
        files = [each for each in argv if each == "-" or os.path.exists(each)]
        is_file_first = (
            name in files or (name.startswith("-") and files) or "/" in name or "." in name
        )
        if not is_file_first or any(each in _COMMANDS for each in argv):
            _parse_without_command(argv)
        name, argv = "backtrace", ["backtrace", *argv]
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
        "Say why a program crashed, and recover the frames that tail calls erased.\n\n"
        "examples:\n  callsites core\n  callsites group crashes/"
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
