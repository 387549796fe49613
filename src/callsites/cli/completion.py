"""Print a script that lets your shell complete commands, options and files.

examples:
  callsites completion bash > ~/.local/share/bash-completion/completions/callsites
  callsites completion zsh > ~/.zfunc/_callsites
  callsites completion fish > ~/.config/fish/completions/callsites.fish
"""

import argparse
import re

import shtab

from callsites.cli import common
from callsites.cli.main import COMMANDS, add_command

_PATH_NAMES = {"INPUT", "PATH", "FILE", "DIR"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def run(arguments: argparse.Namespace) -> int:
    parser = argparse.ArgumentParser("callsites")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers()
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        add_command(command, name)
        for action in command._actions:
            is_free_word = not action.option_strings and not action.choices
            if is_free_word or action.metavar in _PATH_NAMES:
                vars(action)["complete"] = shtab.FILE
    # `backtrace` may be left out, as in `callsites --format json core`.
    for action in commands.choices["backtrace"]._actions:
        if action.option_strings and action.dest != "help":
            parser._add_action(action)
    script = shtab.complete(parser, arguments.shell)
    print(re.sub(r"(?m)^complete (?=.*-F _shtab)", "complete -o default ", script))
    if arguments.shell == "fish":
        print(f"complete -c callsites -n 'not __fish_seen_subcommand_from {' '.join(COMMANDS)}' -F")
    return common.DONE
