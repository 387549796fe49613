"""Print the path of a script that makes a debugger's `bt` show the frames that tail calls erased.

The script runs `callsites plugin serve`, with the options in CALLSITES_PLUGIN_OPTIONS.
docs/live.md describes both.

examples:
  gdb -ex "source $(callsites plugin gdb)" ./server core
  lldb -o "command script import $(callsites plugin lldb)" ./server -c core
"""

import argparse
import os
import sys

from callsites.cli import common
from callsites.plugins import scripts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("debugger", choices=["gdb", "lldb", "serve"], help="the debugger")
    common.add_search_options(parser, may_download=True)


def run(arguments: argparse.Namespace) -> int:
    if arguments.debugger != "serve":
        folder = os.path.dirname(os.path.abspath(scripts.__file__))
        print(os.path.join(folder, f"callsites_{arguments.debugger}.py"))
        return common.DONE
    from callsites.cli.crash_options import search_settings
    from callsites.plugins.serving import Server

    arguments.exe = None
    Server(sys.stdin, sys.stdout, search_settings(arguments)).run()
    return common.DONE
