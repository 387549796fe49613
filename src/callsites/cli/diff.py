"""Compare two builds: their call-site figures, their tail calls and their findings.

The exit status is 0 unless --fail-on or --fail-on-known is given, and the new build has such a
finding that the old one lacks.

examples:
  callsites diff gcc-12/server gcc-16/server
  callsites diff --fail-on error --fail-on-known before/server after/server
  callsites diff --format json --arch arm64 Old.dSYM New.dSYM
"""

import argparse
import json

from callsites.cli import common
from callsites.cli.auditing import add_rule_options, audits, fails, text_style
from callsites.model.errors import InputError
from callsites.model.findings import Audit
from callsites.render.audit_json import comparison_to_json
from callsites.render.statistics_text import comparison_lines
from callsites.verify.auditing import plan_for
from callsites.verify.comparing import compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a binary, a debug file or a .dSYM")
    parser.add_argument("new", metavar="NEW", help="another build of it")
    parser.add_argument("--format", choices=["text", "json"], default="text")
    explanation = "fail on new findings of at least this severity (default: never)"
    parser.add_argument("--fail-on", choices=["error", "warning"], help=explanation)
    add_rule_options(parser)
    common.add_search_options(parser)
    common.add_jobs_options(parser)
    common.add_color_option(parser)


def run(arguments: argparse.Namespace) -> int:
    old, new = (_by_arch(path, arguments) for path in (arguments.old, arguments.new))
    pairs = [(old[arch], new[arch]) for arch in old if arch in new]
    if len(old) == len(new) == 1:
        pairs = list(zip(old.values(), new.values(), strict=True))
    if not pairs:
        cause = f"it shares no architecture with {arguments.old}"
        raise InputError(arguments.new, cause, "give two builds of one program")
    status = common.DONE
    for position, pair in enumerate(pairs):
        comparison = compare(*pair)
        may_fail = arguments.fail_on or arguments.fail_on_known
        if may_fail and fails(comparison.new_findings, arguments):
            status = common.FINDINGS
        if arguments.format == "json":
            print(json.dumps(comparison_to_json(comparison)))
        else:
            if position:
                print()
            common.print_lines(comparison_lines(comparison, text_style(arguments)))
    return status


def _by_arch(path: str, arguments: argparse.Namespace) -> dict[str, Audit]:
    found: dict[str, Audit] = {}
    plan = plan_for(arguments.select or ["default"], arguments.ignore or [], None)
    plan = plan._replace(lists_tail_calls=True, gives_details=arguments.details)
    for result in audits([path], plan, arguments):
        if isinstance(result, InputError):
            raise result
        if isinstance(result, Audit) and found.setdefault(result.arch, result) is not result:
            raise InputError(path, "it holds several binaries", "give one of them")
    return found
