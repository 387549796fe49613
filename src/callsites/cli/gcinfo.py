"""Show the GC info of a .NET ReadyToRun image: each method's safepoints and live references.

examples:
  callsites gcinfo --method 'System.String.Concat' System.Private.CoreLib.dll
  callsites gcinfo --format json App.dll
"""

import argparse
import json
import sys
from fnmatch import fnmatchcase

from callsites.cli import common
from callsites.model.errors import DamagedDataError, InputError, suggestion
from callsites.objects.opening import open_objects
from callsites.readytorun.image import ReadyToRunImage
from callsites.readytorun.metadata import NO_NAMES, has_names
from callsites.render.gcinfo import method_text, method_to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="FILE", help="a .dll with precompiled code")
    parser.add_argument("--method", metavar="PATTERN", help="a part of the name, or it with `*`")
    parser.add_argument("--format", choices=["text", "json"], default="text")


def run(arguments: argparse.Namespace) -> int:
    status = common.DONE
    for path in arguments.paths:
        try:
            status = max(status, _show(path, arguments.method or "", arguments.format))
        except (InputError, DamagedDataError) as error:
            is_named = isinstance(error, InputError)
            common.tell("error", error if is_named else f"{path}: {error}; copy or build it again")
            status = common.FAILED
    if not has_names():
        common.tell("notice", NO_NAMES)
    return status


def _show(path: str, pattern: str, form: str) -> int:
    image, status = open_objects(path)[0], common.DONE
    if not isinstance(image, ReadyToRunImage):
        raise InputError(path, "it is no .NET assembly", "use `callsites dump` for native code")
    named = [(image.name_of(method), method) for method in image.methods]
    chosen = [each for each in named if pattern in each[0] or fnmatchcase(each[0], pattern)]
    if pattern and not chosen:
        remedy = suggestion(pattern, {name for name, _ in named}) or "give a part of its name"
        raise InputError(path, f"no precompiled method matches {pattern}", remedy)
    for name, method in chosen:
        try:
            info = image.code.info(method.info_at)
        except DamagedDataError as error:
            common.tell("error", f"{path}: {name}: {error}; copy or build the file again")
            status = common.FAILED
            continue
        text = (
            json.dumps(method_to_json(name, method, info))
            if form == "json"
            else method_text(name, method, info)
        )
        sys.stdout.write(f"{text}\n")
    return status
