"""Print a script that lets your shell complete commands, options and files.

examples:
  callsites completion bash > ~/.local/share/bash-completion/completions/callsites
  callsites completion zsh > ~/.zfunc/_callsites
  callsites completion fish > ~/.config/fish/completions/callsites.fish
"""

import argparse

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
    script = shtab.complete(parser, arguments.shell)
    # A file may stand where the command does, as in `callsites core`.
    print(script.replace("complete -F", "complete -o default -F"))
    return common.DONE
