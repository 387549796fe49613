"""Count a binary's call sites: by kind and producer, what they cover, and what they cost.

examples:
  callsites stats build/server
  callsites stats --format json build/
"""

import argparse
import json

from callsites.cli import common
from callsites.cli.auditing import audits
from callsites.model.errors import InputError
from callsites.model.findings import WithoutDwarf
from callsites.render.audit_json import failure_to_json, statistics_to_json
from callsites.render.statistics_text import statistics_lines
from callsites.verify.auditing import Plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help=common.BINARY_HELP)
    add("--format", choices=["text", "json"], default="text")
    common.add_search_options(parser)
    common.add_jobs_options(parser)
    common.add_color_option(parser)


def run(arguments: argparse.Namespace) -> int:
    status = common.DONE
    common.pair_paths(arguments)
    for position, result in enumerate(audits(arguments.paths, Plan(rules=[]), arguments)):
        if isinstance(result, WithoutDwarf):
            common.tell("note", f"{result.input}: skipped, since it has no DWARF")
        elif isinstance(result, InputError):
            common.tell("error", result)
            status = common.FAILED
            if arguments.format == "json":
                print(json.dumps(failure_to_json(result.path, result)))
        elif arguments.format == "json":
            print(json.dumps(statistics_to_json(result)))
        else:
            if position:
                print()
            common.print_lines(statistics_lines(result, common.palette(arguments)))
    return status
