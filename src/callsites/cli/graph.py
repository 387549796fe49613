"""Show the call graph of one or more binaries, a part of it, or where tail calls cost frames.

A FUNCTION is a name, a symbol, FILE:NAME or NAME@0xADDRESS.

examples:
  callsites graph --function sqlite3_step --format svg sqlite > step.svg
  callsites graph --from main --to write server libio.so
  callsites graph --cycles --format mermaid server
  callsites graph --report gaps server
"""

import argparse
import json

from callsites.cli import common
from callsites.graph.building import Calls, Edge, open_calls
from callsites.model.errors import InputError
from callsites.render import calls as render
from callsites.render import graphs

_PICTURES = {
    "dot": graphs.dot_lines,
    "svg": graphs.svg_lines,
    "mermaid": graphs.mermaid_lines,
}
_GRAPH_FORMATS = [*_PICTURES, "graphml"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help=f"{common.BINARY_HELP}; several are linked")
    add(
        "--format",
        choices=[*_GRAPH_FORMATS, "json", "text"],
        help="default: dot; for a report, text",
    )
    for option, meaning in (
        ("--function", "its callers and its callees"),
        ("--callers", "the calls that lead to it"),
        ("--callees", "the calls that it leads to"),
    ):
        add(option, action="append", default=[], metavar="FUNCTION", help=meaning)
    add("--from", dest="source", metavar="FUNCTION", help="with --to: the shortest paths")
    add("--to", dest="target", metavar="FUNCTION", help="where those paths end")
    add("--depth", type=common.positive, metavar="N", help="how many calls to follow (default: 1)")
    add("--tail-only", action="store_true", help="only tail calls")
    add("--cycles", action="store_true", help="only the cycles of tail calls")
    add(
        "--report",
        choices=["vanishing", "gaps"],
        help="the functions that can vanish from a backtrace, or the gaps that would stay open",
    )
    common.add_search_options(parser)
    common.add_jobs_options(parser)
    common.add_color_option(parser)


def run(arguments: argparse.Namespace) -> int:
    if (arguments.source is None) != (arguments.target is None):
        raise InputError("--from", "a path has two ends", "give both --from and --to")
    if arguments.format in (_GRAPH_FORMATS if arguments.report else ["text"]):
        remedy = "a report is text or JSON, and a graph anything but text"
        raise InputError("--format", f"{arguments.format} does not fit", remedy)
    common.pair_paths(arguments)
    finder = common.finder_for(arguments)
    calls = open_calls(arguments.paths, finder, arguments.jobs)
    if arguments.report:
        _report(calls, arguments)
    else:
        edges, chosen = _select(calls, arguments)
        if arguments.format == "json":
            print(json.dumps(graphs.graph_to_json(calls.graph(edges, chosen))))
        elif arguments.format == "graphml":
            common.print_lines(graphs.graphml_lines(calls.graph(edges, chosen)))
        else:
            common.print_lines(
                _PICTURES[arguments.format or "dot"](calls.picture(edges, chosen), chosen)
            )
        if edges == []:
            common.tell("notice", "no call fits the question")
    for notice in calls.notices():
        common.tell("notice", notice)
    return common.DONE


def _select(calls: Calls, arguments: argparse.Namespace) -> tuple[list[Edge] | None, list[str]]:
    names = arguments.function + arguments.callers + arguments.callees
    if not (names or arguments.tail_only or arguments.cycles or arguments.source is not None):
        return None, []
    from callsites.graph import queries  # networkx takes long to import.

    edges = queries.tail_calls(calls.edges) if arguments.tail_only else calls.edges
    edges = queries.tail_cycles(edges) if arguments.cycles else edges
    if arguments.source is not None:
        ends = [calls.find(arguments.source), calls.find(arguments.target)]
        return queries.paths(calls.with_targets(edges), ends[0], ends[1], arguments.depth), ends
    above = [calls.find(name) for name in arguments.function + arguments.callers]
    below = [calls.find(name) for name in arguments.function + arguments.callees]
    if (arguments.depth or 1) > 1 or any(map(calls.may_be_target, above)):
        edges = calls.with_targets(edges)
    if above or below:
        return queries.around(edges, above, below, arguments.depth or 1), above + below
    return edges, []


def _report(calls: Calls, arguments: argparse.Namespace) -> None:
    from callsites.graph.hazards import unsettled_calls, vanishing_functions

    if arguments.report == "vanishing":
        functions = vanishing_functions(calls)
        fields, lines = render.vanishing_to_json(functions), render.vanishing_lines(functions)
    else:
        gaps = unsettled_calls(calls)
        fields = render.unsettled_to_json(gaps)
        lines = render.unsettled_lines(gaps, common.palette(arguments))
    common.print_lines([json.dumps(fields)] if arguments.format == "json" else lines)
