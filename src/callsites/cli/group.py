"""Sort crashes into groups, one for each bug, and list the largest first.

It takes whatever `callsites backtrace` takes. docs/causes.md tells what a signature is made from.

examples:
  callsites group /var/crash/
  callsites group -d build/ --format json events.jsonl.gz
"""

import argparse
import json
import os
import sys

from callsites.bulk.grouping import group_crashes
from callsites.cli import common, crash_options
from callsites.cli.progress import Progress
from callsites.render.backtrace_text import TextStyle
from callsites.render.groups import group_lines, group_to_json
from callsites.tasks.signals import stopping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--format", choices=["text", "json"], default="text")
    crash_options.add_input_options(parser)
    add("-v", "--verbose", action="store_true", help="show whole names, and list every input")
    common.add_color_option(parser)


def run(arguments: argparse.Namespace) -> int:
    """A signal ends a stream, and what has come in is still grouped."""
    with stopping(_end_standard_input if arguments.inputs == ["-"] else None):
        status = _group(arguments)
        sys.stdout.flush()
    return status


def _end_standard_input() -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())


def _group(arguments: argparse.Namespace) -> int:
    executable = crash_options.take_executable(arguments)
    progress = Progress(" inputs")
    try:
        grouping = group_crashes(
            arguments.inputs,
            executable=executable,
            input_format=arguments.input_format,
            jobs=arguments.jobs,
            scheduler=arguments.scheduler,
            progress=lambda done, total: progress.show("group", done, total),
            **crash_options.search_settings(arguments),
        )
    finally:
        progress.clear()
    if arguments.format == "json":
        common.print_lines(json.dumps(group_to_json(group)) for group in grouping.groups)
    else:
        style = TextStyle(common.palette(arguments), arguments.verbose, width=common.text_width())
        common.print_lines(group_lines(grouping.groups, style))
    for notice in grouping.notices:
        common.tell("notice", notice)
    for error in grouping.errors:
        common.tell("error", error)
    return common.FAILED if grouping.errors else common.DONE
