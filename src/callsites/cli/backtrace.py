"""Print each input's stacks with names, lines, inlined calls and the frames that tail calls erased.

An input is a core dump, a minidump, a Sentry native event, or addresses one a line.

examples:
  callsites backtrace --args core
  callsites backtrace -d build/ event.json
  callsites backtrace --exe ./server --load-address 0x55d0c3a00000 addresses.txt
  printf 'server+0x1190\\nserver+0x1055\\n' | callsites backtrace -d build/ -
"""

import argparse
import json
import sys

from callsites.cli import common
from callsites.debugfiles.finder import executable_module
from callsites.model.errors import InputError
from callsites.model.frames import Backtrace
from callsites.render.backtrace_json import backtrace_to_json, failure_to_json
from callsites.render.backtrace_text import TextStyle, backtrace_lines
from callsites.render.terminal import printable
from callsites.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a report, or - for standard input")
    add("--format", choices=["text", "json"], default="text")
    common.add_search_options(parser)
    add("--exe", metavar="PATH", help="the binary or .dSYM to which bare addresses belong")
    add("--load-address", type=address, metavar="0xADDR", help="where --exe was loaded")
    add("--likely", action="store_true", help="also show frames that are likely, but not proven")
    add("--explain", action="store_true", help="show every gap, and the reasoning about each")
    add(
        "--inlined",
        choices=["all", "skip", "only"],
        default="all",
        help="show inlined frames among the others (the default), not at all, or alone",
    )
    add("-v", "--verbose", action="store_true", help="show addresses, modules and whole paths")
    add(
        "--check",
        action="store_true",
        help="name the first frame to distrust; exit status 1 if any",
    )
    add = parser.add_argument_group("for cores and minidumps").add_argument
    add("--args", action="store_true", help="show the integers and pointers that were passed")
    add("--slots", action="store_true", help="show each frame's words on the stack")
    add(
        "--registers",
        type=registers,
        metavar="pc=ADDR,sp=ADDR",
        help="walk from these, not from the threads",
    )
    common.add_color_option(parser)


def address(text: str) -> int:
    return int(text, 16)


def registers(text: str) -> dict[str, int]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name.strip(): address(value) for name, value in pairs}


def run(arguments: argparse.Namespace) -> int:
    executable = None
    if arguments.exe is not None:
        executable = executable_module(arguments.exe, arguments.arch, arguments.load_address)
    elif arguments.load_address is not None:
        raise InputError("--load-address", "it places a program, and none is named", "add --exe")
    session = Session(
        [*filter(None, [arguments.exe]), *arguments.debug_path],
        sysroot=arguments.sysroot,
        arch=arguments.arch,
        likely=arguments.likely,
        explain=arguments.explain,
        inlined=arguments.inlined,
        args=arguments.args,
        slots=arguments.slots,
        check=arguments.check,
    )
    status = common.DONE
    told: set[str] = set()
    for position, name in enumerate(arguments.inputs):
        try:
            source = sys.stdin.buffer if name == "-" else name
            backtrace = session.backtrace_report(
                source, executable=executable, registers=arguments.registers
            )
        except InputError as error:
            common.tell("error", error)
            if arguments.format == "json":
                print(json.dumps(failure_to_json(name, error)))
            status = common.FAILED
            continue
        _show(backtrace, arguments, position)
        if any(thread.check and thread.check.reason for thread in backtrace.threads):
            status = max(status, common.FINDINGS)
        for notice in backtrace.notices:
            if notice not in told:
                told.add(notice)
                common.tell("notice", notice)
    return status


def _show(backtrace: Backtrace, arguments: argparse.Namespace, position: int) -> None:
    if arguments.format == "json":
        print(json.dumps(backtrace_to_json(backtrace)))
        return
    style = TextStyle(common.palette(arguments), arguments.verbose, arguments.explain)
    if len(arguments.inputs) > 1:
        print("\n" * bool(position) + style.palette.strong(printable(f"{backtrace.input}:")))
    common.print_lines(backtrace_lines(backtrace, style))
