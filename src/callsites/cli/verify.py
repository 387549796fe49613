"""Audit the call-site information of binaries against DWARF 5 and their machine code.

The exit status is 0 if all is well, 1 for findings, and 2 if a path could not be checked. The known
faults of toolchains are reported, but do not fail the run without --fail-on-known.

examples:
  callsites verify build/server
  callsites verify --fail-on warning --ignore missing-call App.app.dSYM
  callsites verify --details --select values build/server
  callsites verify --baseline known.json --format sarif build/ > findings.sarif
"""

import argparse
import json

from callsites import __version__
from callsites.cli import common
from callsites.cli.auditing import add_rule_options, audits, fails, text_style
from callsites.index.inputs import is_folder
from callsites.model.errors import InputError
from callsites.model.findings import Audit, WithoutDwarf
from callsites.render.audit_json import audit_to_json, failure_to_json
from callsites.render.audit_summary import Summary
from callsites.render.audit_text import audit_lines
from callsites.verify import baseline
from callsites.verify.auditing import Outcome, plan_for
from callsites.verify.settings import DEFAULT_FILE, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help=common.BINARY_HELP)
    add("--format", choices=["text", "json", "sarif", "github"], default="text")
    add("--fail-on", choices=["error", "warning"], help="what fails the run (default: error)")
    add_rule_options(parser)
    add(
        "--min-coverage",
        type=percentage,
        metavar="PERCENT",
        help="fail if DWARF describes a smaller share of the calls",
    )
    add("--baseline", metavar="FILE", help="report only the findings that are not in this file")
    add("--update-baseline", action="store_true", help="write the findings to that file")
    add("--config", metavar="FILE", help=f"a TOML file of settings (default: {DEFAULT_FILE})")
    common.add_search_options(parser)
    common.add_jobs_options(parser, may_use_cluster=True)
    common.add_color_option(parser)


def percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if not 0 <= value <= 100:
        raise ValueError(text)
    return value


def run(arguments: argparse.Namespace) -> int:
    for name, value in read_settings(arguments.config).items():
        if getattr(arguments, name) in (None, []):
            setattr(arguments, name, value)
    plan = plan_for(arguments.select or ["default"], arguments.ignore or [], arguments.min_coverage)
    places_known = arguments.format != "text" or text_style(arguments).lists_known
    plan = plan._replace(gives_details=arguments.details, places_known=places_known)
    common.pair_paths(arguments)
    results = audits(arguments.paths, plan, arguments)
    accepted = None
    if arguments.update_baseline:
        results = iter(everything := list(results))
        _update_baseline(arguments.baseline, everything, {rule.name for rule in plan.rules})
    if arguments.baseline:
        accepted = baseline.read_baseline(arguments.baseline)

    status, checked, failures, summary = common.DONE, [], [], Summary()
    for result in results:
        if isinstance(result, WithoutDwarf):
            summary.without_dwarf.append(result.input)
            continue
        if isinstance(result, InputError):
            failures.append(result)
            _show_failure(result, arguments)
            continue
        audit = baseline.without_accepted(result, accepted) if accepted else result
        summary.add(audit)
        if fails(audit.findings, arguments):
            status = common.FINDINGS
        if arguments.format == "sarif":
            checked.append(audit)
        else:
            _show(audit, arguments)
    if arguments.format == "sarif":
        from callsites.render.audit_ci import to_sarif

        log = to_sarif(checked, failures, plan.rules, __version__, bool(arguments.fail_on_known))
        print(json.dumps(log))
    if arguments.format == "text" and (
        summary.binaries > 1 or any(map(is_folder, arguments.paths))
    ):
        common.print_lines(summary.lines(len(failures), arguments.all))
    elif summary.without_dwarf:
        common.tell("note", summary.skipped(arguments.all))
    return common.FAILED if failures else status


def _update_baseline(path: str | None, results: list[Outcome], rules: set[str]) -> None:
    if path is None:
        raise InputError("--update-baseline", "no file is named", "add --baseline FILE")
    for result in results:
        if isinstance(result, InputError):  # A partial baseline would lose what the old one knew.
            raise InputError(
                result.path, f"{result.cause}, so {path} was not written", result.remedy
            )
    accepted = baseline.accepted_findings(r for r in results if isinstance(r, Audit))
    baseline.write_baseline(path, accepted + baseline.of_other_rules(path, rules))


def _show(audit: Audit, arguments: argparse.Namespace) -> None:
    if arguments.format == "json":
        print(json.dumps(audit_to_json(audit)))
    elif arguments.format == "github":
        from callsites.render.audit_ci import github_lines

        common.print_lines(github_lines(audit, bool(arguments.fail_on_known)))
    else:
        common.print_lines(audit_lines(audit, text_style(arguments)))


def _show_failure(error: InputError, arguments: argparse.Namespace) -> None:
    common.tell("error", error)
    if arguments.format == "json":
        print(json.dumps(failure_to_json(error.path, error)))
    elif arguments.format == "github":
        from callsites.render.audit_ci import github_failure

        print(github_failure(error))
