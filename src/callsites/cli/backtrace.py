"""Say why each input crashed, and print its stacks with the frames that tail calls erased.

An input is a core dump, a minidump, a crash report, a log that holds stacks, a profile, JSON Lines
of reports, a Sentry envelope, or a folder of any of these. It may be compressed. docs/formats.md
lists the formats, and docs/pipelines.md describes batches and streams.

examples:
  callsites backtrace --args core
  callsites backtrace --strings --thread crashed ./server core
  callsites backtrace -d build/ event.json
  ./tests 2>&1 | callsites backtrace --format same -
  callsites backtrace --pid 4242
  perf script | callsites backtrace --format folded - > stacks.folded
  callsites backtrace --format same --output-dir done/ reports/
  callsites backtrace --exe ./server --load-address 0x55d0c3a00000 addresses.txt
  printf 'server+0x1190\\nserver+0x1055\\n' | callsites backtrace -d build/ -
"""

import argparse
import sys

from callsites.backtrace.inputs import Request
from callsites.backtrace.options import Starts
from callsites.bulk.inputs import list_inputs
from callsites.cli import common, crash_options
from callsites.cli.backtrace_run import Run
from callsites.cli.backtrace_tasks import BacktraceWork
from callsites.model.errors import InputError
from callsites.render.backtrace_text import TextStyle
from callsites.render.palette import Palette
from callsites.render.selection import Selection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--format",
        choices=["text", "json", "same", "folded"],
        default="text",
        help="`same` writes the input back with the frames added; `folded` is for flame graphs",
    )
    add(
        "--annotate",
        action="store_true",
        help="like `same`, but list the frames in a new JSON field",
    )
    crash_options.add_input_options(parser, "*")
    add("-p", "--pid", type=common.positive, metavar="N", help="read a running process instead")
    parser.set_defaults(refuse=parser.error)
    add("--output-dir", metavar="DIR", help="write each input's result to a file there")
    add("--likely", action="store_true", help="also show frames that are likely, but not proven")
    add("--explain", action="store_true", help="show every gap, and the reasoning about each")
    add(
        "--inlined",
        choices=["all", "skip", "only"],
        default="all",
        help="show inlined frames among the others (the default), not at all, or alone",
    )
    add(
        "-v",
        "--verbose",
        action="store_true",
        help="show addresses, modules, whole names and paths",
    )
    add(
        "--thread",
        action="append",
        default=[],
        metavar="WHICH",
        help="show only this thread: an id, a name or a pattern, or `crashed`; may be repeated",
    )
    add("--all-threads", action="store_true", help="do not merge threads that have the same stack")
    add("--max-frames", type=common.positive, metavar="N", help="show only N frames of each stack")
    add("--no-source", dest="source", action="store_false", help="show no lines of source")
    add(
        "--strings",
        action="store_true",
        help="add text from the process's memory: its last message, command line and arguments",
    )
    add(
        "--check",
        action="store_true",
        help="name the first frame to distrust; exit status 1 if any",
    )
    add = parser.add_argument_group("for cores, minidumps and running processes").add_argument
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


def registers(text: str) -> dict[str, int]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name.strip(): crash_options.address(value) for name, value in pairs}


def run(arguments: argparse.Namespace) -> int:
    if arguments.pid is not None:
        from callsites.cli import backtrace_pid

        backtrace_pid.settle_options(arguments)
    elif not arguments.inputs:
        arguments.refuse("give an INPUT, or --pid")
    executable = crash_options.take_executable(arguments)
    if arguments.annotate and arguments.format not in ("text", "same"):
        raise InputError("--annotate", "it writes the input's own format", "use --format same")
    output_format = "same" if arguments.annotate else arguments.format
    inputs = list(list_inputs(arguments.inputs, arguments.output_dir))
    is_alone = len(inputs) == 1 and inputs[0].name == arguments.inputs[0]
    is_coloured = arguments.output_dir is None or arguments.color == "always"
    palette = common.palette(arguments) if is_coloured else Palette(False)
    work = BacktraceWork(
        _settings(arguments, output_format),
        Request(
            executable,
            arguments.input_format,
            Starts(arguments.registers, arguments.context, arguments.goroutines),
            output_format == "same",
            arguments.annotate,
            passes_binary=arguments.output_dir is not None
            or (is_alone and not sys.stdout.isatty()),
            heeds_pauses=arguments.output_dir is None and output_format != "folded",
            shows_gaps=output_format != "folded",
        ),
        output_format,
        TextStyle(
            palette,
            arguments.verbose,
            arguments.explain,
            arguments.interpreter_frames or arguments.verbose or arguments.explain,
            arguments.all_threads,
            common.text_width(is_for_terminal=arguments.output_dir is None),
        ),
        Selection(arguments.thread, arguments.max_frames),
        len(inputs) > 1 and arguments.output_dir is None,
    )
    if arguments.pid is not None:
        return backtrace_pid.show_process(arguments.pid, work)
    if arguments.scheduler is None:
        work.session()  # A wrong option is one error, not one for each input.
    status = Run(inputs, work, arguments.output_dir, arguments.jobs, arguments.scheduler).run()
    work.finish()
    return status


def _settings(arguments: argparse.Namespace, output_format: str) -> dict[str, object]:
    names = ("likely", "explain", "inlined", "args", "slots", "check", "strings")
    return {
        **crash_options.search_settings(arguments),
        **{name: getattr(arguments, name) for name in names},
        "source": arguments.source and output_format == "text",
    }
