"""List the rules of `verify` and the known faults of toolchains, or explain some.

examples:
  callsites rules
  callsites rules wrong-origin
  callsites rules portability
  callsites rules gcc-popped-slot
  callsites rules known
"""

import argparse

from callsites.cli import common
from callsites.render.rules_text import known_list, known_text, rule_list, rule_text, rules_markdown
from callsites.verify.catalogue import chosen_rules
from callsites.verify.known.catalogue import known_faults


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a rule, a group, a known fault or `known`"
    )
    parser.add_argument("--format", choices=["text", "markdown"], default="text")


def run(arguments: argparse.Namespace) -> int:
    names, catalogue = arguments.names or ["all", "known"], known_faults()
    faults = [fault for fault in catalogue.values() if {fault.id, "known"} & {*names}]
    rules = chosen_rules([name for name in names if name not in (*catalogue, "known")], [])
    if arguments.format == "markdown":
        common.print_lines(rules_markdown(rules, faults))
    elif arguments.names:
        print("\n\n".join([*map(rule_text, rules), *map(known_text, faults)]))
    else:
        common.print_lines([*rule_list(rules), "", *known_list(faults)])
    return common.DONE
