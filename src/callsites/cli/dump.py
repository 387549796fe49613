"""List the calls and tail calls of binaries, from their code and their DWARF together.

examples:
  callsites dump build/server
  callsites dump --function 'parse_*' --parameters --instructions build/server
  callsites dump --format json --tail-only libparse.a
"""

import argparse
import json

from callsites.cli import common
from callsites.graph.listing import list_calls
from callsites.index.inputs import open_paths
from callsites.model.errors import InputError, as_input_error
from callsites.render.calls import VERSION, listing_lines, listing_to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help=common.BINARY_HELP)
    add("--format", choices=["text", "json"], default="text")
    add("--function", action="append", default=[], metavar="PATTERN", help="only these callers")
    add("--tail-only", action="store_true", help="only tail calls")
    add("--parameters", action="store_true", help="show the targets and arguments that DWARF gives")
    add("--instructions", action="store_true", help="show each instruction")
    common.add_search_options(parser)
    common.add_jobs_options(parser)
    common.add_color_option(parser)


def run(arguments: argparse.Namespace) -> int:
    status = common.DONE
    common.pair_paths(arguments)
    finder = common.finder_for(arguments)
    for path, index in open_paths(arguments.paths, finder):
        try:
            if isinstance(index, InputError):
                raise index
            listing = list_calls(
                path,
                index,
                arguments.function,
                arguments.instructions,
                arguments.parameters,
                arguments.jobs,
            )
        except Exception as fault:
            error = as_input_error(path, fault)
            common.tell("error", error)
            status = common.FAILED
            if arguments.format == "json":
                print(
                    json.dumps(
                        {"version": VERSION, "input": path, "error": str(error), "call_sites": []}
                    )
                )
            continue
        if arguments.tail_only:
            listing = listing._replace(calls=[c for c in listing.calls if c.kind == "tail_call"])
        if arguments.format == "json":
            print(json.dumps(listing_to_json(listing)))
        else:
            common.print_lines(listing_lines(listing, common.palette(arguments)))
        for notice in listing.notices:
            common.tell("notice", notice)
    return status
