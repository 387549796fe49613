"""List the rules of `verify`, or explain some.

examples:
  callsites rules
  callsites rules wrong-origin
  callsites rules portability
"""

import argparse

from callsites.cli import common
from callsites.render.rules_text import rule_list, rule_text, rules_markdown
from callsites.verify.catalogue import chosen_rules


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a rule or a group")
    parser.add_argument("--format", choices=["text", "markdown"], default="text")


def run(arguments: argparse.Namespace) -> int:
    rules = chosen_rules(arguments.names or ["all"], [])
    if arguments.format == "markdown":
        common.print_lines(rules_markdown(rules))
    elif arguments.names:
        print("\n\n".join(rule_text(rule) for rule in rules))
    else:
        common.print_lines(rule_list(rules))
    return common.DONE
