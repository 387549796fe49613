"""A stack as plain addresses, one a line, innermost first: `0xADDR` or `module+0xOFFSET`."""

import re

from callsites.model.errors import InputError
from callsites.model.report import Module, Report, ReportedFrame, Stack

_LINE = re.compile(r"(?:(?P<module>.*\S)\s*\+\s*)?(?:0[xX])?(?P<number>[0-9a-fA-F]{1,16}),?")
_REMEDY = "give a Sentry native event, or one 0xADDRESS or module+0xOFFSET a line"


def read_addresses(name: str, text: str, executable: Module | None) -> Report:
    modules = [executable] if executable else []
    indexes = {executable.name: 0, executable.path: 0} if executable else {}
    frames = []
    for number, raw_line in enumerate(text.splitlines(), 1):
        line = raw_line.strip()
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line) if len(line) < 5000 and "\0" not in line else None
        if match is None:
            raise InputError(name, f"line {number} is not an address: {line[:40]!r}", _REMEDY)
        path = match["module"]
        if path is None and executable is None:
            remedy = "name the program with --exe, or write module+0xOFFSET"
            raise InputError(name, f"the address on line {number} has no module", remedy)
        if path is not None and path not in indexes:
            indexes[path] = len(modules)
            modules.append(Module(path))
        frames.append(ReportedFrame(int(match["number"], 16), indexes.get(path or "")))
    if not frames:
        raise InputError(name, "it holds no addresses", _REMEDY)
    return Report(name, [Stack(frames)], modules, lists_all_modules=False)
