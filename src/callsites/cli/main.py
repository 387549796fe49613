"""The `callsites` command."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NoReturn

from callsites import __version__
from callsites.cli.common import FAILED, tell
from callsites.model.errors import as_input_error
from callsites.objects.prefetch import finish_prefetching
from callsites.tasks.signals import Stopped, stopping

COMMANDS = {
    "backtrace": "say why a program crashed, and show its stacks with the erased frames",
    "group": "sort many crashes into a few bugs",
    "plugin": "print the path of a script that adds the erased frames to `bt` in GDB or LLDB",
    "verify": "audit call-site information against the standard and the machine code",
    "rules": "list or explain the rules of verify",
    "dump": "list the call sites of a binary",
    "graph": "show the call graph, a part of it, or where tail calls cost frames",
    "stats": "count call sites, what they cover and what they cost",
    "gcinfo": "show the safepoints and live references of a .NET ReadyToRun image",
    "index": "fill the cache ahead of time",
    "diff": "compare the call sites and tail calls of two builds",
    "completion": "print a script that lets your shell complete commands and options",
}
_SIGNALLED, _PIPE_CLOSED = 128, 141
_LONG_JOB_SECONDS = 5


def main(argv: Sequence[str] | None = None) -> int:
    # Nearly every object made here lives to the end, so frequent collections only cost time.
    gc.set_threshold(2_000_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    started = _processor_seconds()
    try:
        with stopping():
            arguments = _parse(sys.argv[1:] if argv is None else argv)
            status: int = arguments.run(arguments)
            sys.stdout.flush()
            _mention_slow_build(_processor_seconds() - started)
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

    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], *rest: Any, **named: Any
    ) -> None:
        """The options are listed below it, the common ones first, so the usage leaves them out."""
        needed = [each for each in actions if each.required or not each.option_strings]
        options = argparse.Action([], "[options]", required=True)
        super().add_usage(usage, [options, *needed], *rest, **named)


def _is_compiled() -> bool:
    from callsites.objects import cursor

    return not cursor.__file__.endswith(".py")


def _processor_seconds() -> float:
    times = os.times()
    return times.user + times.children_user


def _mention_slow_build(seconds: float) -> None:
    if seconds > _LONG_JOB_SECONDS and not _is_compiled():
        remedy = "install it again where there are a C compiler and Python's headers"
        tell("notice", f"this copy is not compiled, and so several times slower; {remedy}")


def add_command(parser: argparse.ArgumentParser, name: str) -> None:
    module = import_module(f"callsites.cli.{name}")
    parser.description = module.__doc__
    parser.set_defaults(run=module.run)
    module.add_arguments(parser)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    name = argv[0] if argv else ""
    if name not in COMMANDS:
        files = [each for each in argv if each == "-" or os.path.exists(each)]
        is_file_first = (
            name in files or (name.startswith("-") and files) or "/" in name or "." in name
        )
        # A word that is no file is more likely a mistyped command, unless it is a core's name.
        is_file_first = is_file_first or name.startswith(("core", "vmcore"))
        is_file_first = is_file_first or any(each.startswith(("-p", "--pid")) for each in argv)
        if not is_file_first or any(each in COMMANDS for each in argv):
            _parse_without_command(argv)
        name, argv = "backtrace", ["backtrace", *argv]
    parser = argparse.ArgumentParser(f"callsites {name}", formatter_class=_Formatter)
    add_command(parser, name)
    arguments, rest = parser.parse_known_args(argv[1:])
    return parser.parse_intermixed_args(argv[1:]) if rest else arguments


def _parse_without_command(argv: Sequence[str]) -> NoReturn:
    description = (
        "Say why a program crashed, and recover the frames that tail calls erased.\n\n"
        "examples:\n"
        "  callsites ./server core\n"
        "  callsites group crashes/\n"
        "  ./tests 2>&1 | callsites backtrace --format same -\n"
        "  callsites verify build/"
    )
    parser = argparse.ArgumentParser(
        "callsites", description=description, formatter_class=_Formatter
    )
    build = "compiled" if _is_compiled() else "not compiled"
    parser.add_argument("--version", action="version", version=f"callsites {__version__} ({build})")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.error("the command comes first")
