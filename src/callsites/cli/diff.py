"""Compare two builds: their call-site figures, and which functions gained or lost tail calls.

examples:
  callsites diff gcc-12/server gcc-16/server
  callsites diff --format json --arch arm64 Old.dSYM New.dSYM
"""

import argparse
import json

from callsites.cli import common
from callsites.cli.auditing import audits
from callsites.model.errors import InputError
from callsites.model.findings import Audit
from callsites.render.audit_json import comparison_to_json
from callsites.render.statistics_text import comparison_lines
from callsites.verify.auditing import Plan
from callsites.verify.comparing import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a binary, a debug file or a .dSYM")
    parser.add_argument("new", metavar="NEW", help="another build of it")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    common.add_search_options(parser)
    common.add_jobs_option(parser)
    common.add_color_option(parser)


def run(arguments: argparse.Namespace) -> int:
    old, new = (_by_arch(path, arguments) for path in (arguments.old, arguments.new))
    pairs = [(old[arch], new[arch]) for arch in old if arch in new]
    if len(old) == len(new) == 1:
        pairs = list(zip(old.values(), new.values(), strict=True))
    if not pairs:
        cause = f"it shares no architecture with {arguments.old}"
        raise InputError(arguments.new, cause, "give two builds of one program")
    for position, pair in enumerate(pairs):
        if arguments.format == "json":
            print(json.dumps(comparison_to_json(compare(*pair))))
        else:
            if position:
                print()
            common.print_lines(comparison_lines(compare(*pair), common.palette(arguments)))
    return common.DONE


def _by_arch(path: str, arguments: argparse.Namespace) -> dict[str, Audit]:
    found: dict[str, Audit] = {}
    for result in audits([path], Plan(rules=[], lists_tail_calls=True), arguments):
        if isinstance(result, InputError):
            raise result
        if found.setdefault(result.arch, result) is not result:
            raise InputError(path, "it holds several binaries", "give one of them")
    return found
