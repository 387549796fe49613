"""Print each input's stacks with names, lines, inlined calls and the frames that tail calls erased.

An input is a core dump, a minidump, a crash report, a log that holds stacks, a profile, JSON Lines
of reports, a Sentry envelope, or a folder of any of these. It may be compressed. docs/formats.md
lists the formats, and docs/pipelines.md describes batches and streams.

examples:
  callsites backtrace --args core
  callsites backtrace -d build/ event.json
  ./tests 2>&1 | callsites backtrace --format same -
  perf script | callsites backtrace --format folded - > stacks.folded
  callsites backtrace --format same --output-dir done/ reports/
  callsites backtrace --exe ./server --load-address 0x55d0c3a00000 addresses.txt
  printf 'server+0x1190\\nserver+0x1055\\n' | callsites backtrace -d build/ -
"""

import argparse
import os
import sys

from callsites.backtrace.inputs import Request
from callsites.backtrace.options import Starts
from callsites.cli import common
from callsites.cli.backtrace_inputs import list_inputs
from callsites.cli.backtrace_run import Run
from callsites.cli.backtrace_tasks import Work
from callsites.debugfiles.slices import executable_module
from callsites.model.errors import InputError
from callsites.render.backtrace_text import TextStyle
from callsites.render.palette import Palette
from callsites.reports.formats import FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a file, a folder, or - for standard input")
    add(
        "--format",
        choices=["text", "json", "same", "folded"],
        default="text",
        help="`same` writes the input back with the frames added; `folded` is for flame graphs",
    )
    add("--annotate", action="store_true", help="like `same`, but JSON gets a side field instead")
    add("--input-format", choices=FORMATS, metavar="NAME", help=f"one of {', '.join(FORMATS)}")
    add("--output-dir", metavar="DIR", help="write each input's result to a file there")
    common.add_search_options(parser)
    add("--debuginfod", action="store_true", help="download missing files from DEBUGINFOD_URLS")
    common.add_jobs_option(parser)
    common.add_scheduler_option(parser)
    add("--exe", metavar="PATH", help="the binary or .dSYM to which bare addresses belong")
    add("--load-address", type=address, metavar="0xADDR", help="where --exe was loaded")
    add("--likely", action="store_true", help="also show frames that are likely, but not proven")
    add("--explain", action="store_true", help="show every gap, and the reasoning about each")
    add(
        "--inlined",
        choices=["all", "skip", "only"],
        default="all",
        help="show inlined frames among the others (the default), not at all, or alone",
    )
    add("-v", "--verbose", action="store_true", help="show addresses, modules and whole paths")
    add(
        "--check",
        action="store_true",
        help="name the first frame to distrust; exit status 1 if any",
    )
    add = parser.add_argument_group("for cores and minidumps").add_argument
    add("--args", action="store_true", help="show the integers and pointers that were passed")
    add("--slots", action="store_true", help="show each frame's words on the stack")
    add(
        "--registers",
        type=registers,
        metavar="pc=ADDR,sp=ADDR",
        help="walk from these, not from the threads",
    )
    add(
        "--context",
        action="append",
        default=[],
        metavar="KIND:WHERE",
        help="walk a suspended ucontext, jmp_buf or fcontext, at an address or in a global",
    )
    add("--goroutines", action="store_true", help="walk a Go program's parked goroutines")
    add("--interpreter-frames", action="store_true", help="also show CPython's own C frames")
    common.add_color_option(parser)


def address(text: str) -> int:
    return int(text, 16)


def registers(text: str) -> dict[str, int]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name.strip(): address(value) for name, value in pairs}


def run(arguments: argparse.Namespace) -> int:
    executable = None
    if arguments.exe is not None:
        executable = executable_module(arguments.exe, arguments.arch, arguments.load_address)
    elif arguments.load_address is not None:
        raise InputError("--load-address", "it places a program, and none is named", "add --exe")
    if arguments.annotate and arguments.format not in ("text", "same"):
        raise InputError("--annotate", "it writes the input's own format", "use --format same")
    output_format = "same" if arguments.annotate else arguments.format
    inputs = list(list_inputs(arguments.inputs))
    is_alone = len(inputs) == 1 and inputs[0].name == arguments.inputs[0]
    is_coloured = arguments.output_dir is None or arguments.color == "always"
    palette = common.palette(arguments) if is_coloured else Palette(False)
    work = Work(
        _settings(arguments),
        os.urandom(8),
        Request(
            executable,
            arguments.input_format,
            Starts(arguments.registers, arguments.context, arguments.goroutines),
            output_format == "same",
            arguments.annotate,
            passes_binary=arguments.output_dir is not None
            or (is_alone and not sys.stdout.isatty()),
            heeds_pauses=arguments.output_dir is None and output_format != "folded",
        ),
        output_format,
        TextStyle(
            palette,
            arguments.verbose,
            arguments.explain,
            arguments.interpreter_frames or arguments.verbose or arguments.explain,
        ),
        len(inputs) > 1 and arguments.output_dir is None,
    )
    if arguments.scheduler is None:
        work.session()  # A wrong option is one error, not one for each input.
    status = Run(inputs, work, arguments.output_dir, arguments.jobs, arguments.scheduler).run()
    work.finish()
    return status


def _settings(arguments: argparse.Namespace) -> dict[str, object]:
    names = (
        "sysroot",
        "arch",
        "debuginfod",
        "cache",
        "confine",
        "likely",
        "explain",
        "inlined",
        "args",
        "slots",
        "check",
    )
    paths = (*filter(None, [arguments.exe]), *arguments.debug_path)
    return {"search_paths": paths, **{name: getattr(arguments, name) for name in names}}
