"""A stack as plain addresses, one a line, innermost first: `0xADDR` or `module+0xOFFSET`."""

import re
from collections.abc import Sequence

from callsites.model.errors import InputError
from callsites.model.report import Additions, Module, Report, ReportedFrame, Stack

_NUMBER = re.compile(r"(?:0[xX])?([0-9a-fA-F]{1,16}),?")
_REMEDY = "give one 0xADDRESS or module+0xOFFSET a line, or a report that docs/formats.md lists"
_ADDED = "# tail call: "


def _content(line: str) -> str:
    line = line.removeprefix("\ufeff").strip()
    return "" if line.startswith(("#", "```")) else line


def _match(content: str) -> tuple[str | None, int] | None:
    module, _, number = content.rpartition("+")
    match = _NUMBER.fullmatch(number.lstrip())
    # A row of LLDB or of Apple also ends in `+ 12`, but has an address before that.
    is_sound = len(content) < 5000 and "\0" not in content and not re.search(r"\s0x\w+ ", module)
    return (module.rstrip() or None, int(match[1], 16)) if match and is_sound else None


def recognises(lines: Sequence[str]) -> bool:
    """Most of the first lines are addresses. Any other is then an error, and not a log's text."""
    contents = list(filter(None, map(_content, lines)))
    if contents and contents[0].startswith("{"):
        return False
    if any(re.match(r"\s*#\d+ +\S", line) for line in lines):  # A numbered frame is no comment.
        return False
    if any(content.endswith("Backtrace:") for content in contents):  # Seastar's mean other things.
        return False
    return 2 * sum(_match(content) is not None for content in contents) >= len(contents) > 0


class AddressDocument:
    """A list of addresses, read as a report with one stack."""

    def __init__(self, name: str, source: str, executable: Module | None) -> None:
        self._lines = [row for row in source.splitlines(True) if not row.startswith(_ADDED)]
        self._positions: list[int] = []
        modules = [executable] if executable else []
        indexes = {executable.name: 0, executable.path: 0} if executable else {}
        frames = []
        for position, line in enumerate(map(_content, self._lines)):
            if not line:
                continue
            match, number = _match(line), position + 1
            if match is None:
                raise InputError(name, f"line {number} is not an address: {line[:40]!r}", _REMEDY)
            path, address = match
            if path is None and executable is None:
                remedy = "name the program with --exe, or write module+0xOFFSET"
                raise InputError(name, f"the address on line {number} has no module", remedy)
            if path is not None and path not in indexes:
                indexes[path] = len(modules)
                modules.append(Module(path))
            frames.append(ReportedFrame(address, indexes.get(path or "")))
            self._positions.append(position)
        if not frames:
            raise InputError(name, "it holds no addresses", _REMEDY)
        self.report = Report(name, [Stack(frames)], modules, lists_all_modules=False)

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        lines = list(self._lines)
        for depth, frames in additions[0].items():
            rows = [f"{f.module.name}+{f.module_offset:#x} {f.name}" for f in frames]
            added = "".join(f"{_ADDED}{ascii(row)[1:-1]}\n" for row in rows)
            lines[self._positions[depth]] = added + lines[self._positions[depth]]
        return "".join(lines)
