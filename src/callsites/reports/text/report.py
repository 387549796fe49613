"""The lines of one report in a log: read into stacks, and written back with rows added."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from callsites.isa.abi import SIGNAL_TRAMPOLINES
from callsites.model.report import Additions, FoundBy, Module, Report, ReportedFrame, Stack
from callsites.reports.document import join_inlined
from callsites.reports.text.dialect import Context, Dialect, Role, Row

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_LIKE_SPACE = str.maketrans("\xa0\ufeff", "  ")


def plain(line: str) -> str:
    """Without colours or the line's end, and with what a web page or editor added as spaces."""
    line = _COLOUR.sub("", line) if "\x1b" in line else line
    return (line if line.isascii() else line.translate(_LIKE_SPACE)).rstrip()


def _raw_position(line: str, position: int) -> int:
    for colour in _COLOUR.finditer(line):
        position += len(colour[0]) * (colour.start() <= position)
    return position


class _Line(NamedTuple):
    position: int
    match: re.Match[str]
    row: Row
    number: int | None
    found_by: FoundBy


class TextReport:
    def __init__(self, name: str, dialect: Dialect, context: Context) -> None:
        self.dialect = dialect
        self.lines: list[str] = []
        self.size = 0
        self._name = name
        self._context = context
        self._stacks: list[tuple[Stack, list[_Line]]] = []
        self._first_lines: list[list[int]] = []
        self._modules: dict[str, int] = {}
        self._is_interleaved = False
        self.report = Report(name, [], [], False, needs_anchoring=True, is_remote=dialect.IS_REMOTE)

    @property
    def lines_since_row(self) -> int:
        return len(self.lines) - 1 - self._stacks[-1][1][-1].position

    def add_text(self, line: str) -> None:
        self.lines.append(line)
        self.size += len(line)

    def add_row(self, line: str, match: re.Match[str]) -> None:
        context, row = self._context, self.dialect.read(match)
        if row.source.function in SIGNAL_TRAMPOLINES:
            row = row._replace(role=Role.SIGNAL)
        number = int(match["number"]) if "number" in match.re.groupindex else None
        last = self._stacks[-1][1][-1].number if self._stacks else None
        steps_back = number is not None and last is not None and number <= last
        # Apple numbers an inlined row as its host. LLDB shows the selected frame on its own.
        if not self._stacks or (
            steps_back and self._stacks[-1][1][-1].row.role is not Role.INLINED
        ):
            self._is_interleaved |= bool(self._stacks and number and not self.lines_since_row)
            stack = Stack(
                [],
                len(self._stacks) if context.thread is None else context.thread,
                context.thread_name,
                not self._stacks if context.crashed is None else context.crashed,
                self.dialect.CALLERS,
                self.dialect.STARTS_AT_PC and context.starts_at_pc and not number,
                may_hide_inlining=self.dialect.MAY_HIDE_INLINING,
            )
            self._stacks.append((stack, []))
        self._stacks[-1][1].append(_Line(len(self.lines), match, row, number, context.found_by))
        context.last_module = row.module
        self.add_text(line)

    def close(self) -> "TextReport":
        """Builds the report, now that every line which describes a module has been seen."""
        for _, lines in self._stacks:
            for line in lines:
                self._note_module(line.row)
        self.report.modules.extend(
            module for path, module in self._context.modules.items() if path not in self._modules
        )
        self._stacks.sort(key=lambda each: not each[0].crashed)
        for stack, lines in self._stacks:
            frames = self._frames(lines)
            self._first_lines.append([first for first, _ in frames])
            self.report.stacks.append(stack._replace(frames=[frame for _, frame in frames]))
        return self

    def _note_module(self, row: Row) -> None:
        if row.module is None or (row.role is Role.SYNTHETIC and not row.address):
            return
        modules = self.report.modules
        if row.module not in self._modules:
            # A row may give the bare name of a module whose path stood earlier.
            known = self._context.modules
            path = next((p for p in known if known[p].name == row.module), row.module)
            self._modules[row.module] = self._modules[path] = len(modules)
            modules.append(known.get(path) or Module(path))
        index = self._modules[row.module]
        module = modules[index]
        if row.address and row.module_offset is not None and row.address != row.module_offset:
            module = module._replace(load_address=row.address - row.module_offset)
        modules[index] = module._replace(build_id=row.build_id) if row.build_id else module

    def _frames(self, lines: list[_Line]) -> list[tuple[int, ReportedFrame]]:
        """Each physical frame, with the index of its first row."""
        groups: list[list[int]] = []
        for index, line in enumerate(lines):
            if index and self._continues(lines[index - 1].row, line.row):
                groups[-1].append(index)
            else:
                groups.append([index])
        frames = []
        for group in groups:
            frame = self._frame([lines[index].row for index in group])
            if group[0]:
                before, first = lines[group[0] - 1], lines[group[0]]
                if frame.found_by is FoundBy.UNWINDING:
                    frame = frame._replace(found_by=first.found_by)
                if before.row.role is Role.SIGNAL or (
                    before.row.role is Role.KERNEL and first.row.role is not Role.KERNEL
                ):
                    frame = frame._replace(found_by=FoundBy.SIGNAL)
                if self._is_interleaved:
                    frame = frame._replace(found_by=FoundBy.SCANNING)
                elif (first.number or 0) > (before.number or 0) + 1:
                    frame = frame._replace(follows_omission=True)
            frames.append(frame)
        joined = join_inlined(frames) if self.dialect.REPEATS_ADDRESSES else enumerate(frames)
        return [(groups[index][0], frame) for index, frame in joined]

    def _continues(self, before: Row, row: Row) -> bool:
        if before.role is Role.INLINED:  # perf also says that of some frames that are not.
            return not self.dialect.HAS_RELATIVE_ADDRESSES or before.address == row.address
        return row.role is Role.HOST and before.role is not Role.SIGNAL

    def _frame(self, rows: list[Row]) -> ReportedFrame:
        first, last = rows[0], rows[-1]
        is_synthetic = Role.SYNTHETIC in (first.role, last.role)
        frame = ReportedFrame(
            first.address,
            found_by=FoundBy.SYNTHESIS if is_synthetic else FoundBy.UNWINDING,
            sources=tuple(row.source for row in rows) if any(last.source) else (),
            symbol_offset=last.symbol_offset if last.address == first.address else None,
        )
        index = self._modules.get(last.module or "")
        if index is not None and last.module_offset is not None:
            return frame._replace(address=last.module_offset, relative_to=index)
        if index is None and self.dialect.HAS_RELATIVE_ADDRESSES:
            return frame._replace(within=tuple(self._modules.values()))
        return frame if index is None else frame._replace(within=(index,))

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        output = list(self.lines)
        for (_, lines), firsts, added in zip(
            self._stacks, self._first_lines, additions, strict=True
        ):
            by_row = {firsts[depth]: frames for depth, frames in added.items()}
            shift = 0
            for index, line in enumerate(lines):
                raw, rows = self.lines[line.position], []
                # The mark of the selected frame is no part of a log's prefix.
                prefix = re.sub(r"\*( +)$", r" \1", line.match.string[: line.match.start()])
                for frame in by_row.get(index, ()):
                    for row in self.dialect.write(frame, line.match):
                        row = _numbered(_one_line(row), (line.number or 0) + shift, line)
                        earlier = self.lines[line.position - 1]
                        rows.append(prefix + row + earlier[len(earlier.rstrip("\r\n")) :])
                        shift += 1
                if shift and line.number is not None:
                    start = _raw_position(raw, line.match.start("number"))
                    raw = raw[:start] + _numbered(raw[start:], line.number + shift, line)
                output[line.position] = "".join(rows) + raw
        return "".join(output)


def _one_line(row: str) -> str:
    """Names come from strangers' binaries, and must not start a line or move a cursor."""
    return re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]", "?", row)


def _numbered(text: str, number: int, model: _Line) -> str:
    """The text with another first number, and its columns where they were."""
    old = re.search(r"(\d+)( *)", text)
    if model.number is None or old is None:
        return text
    digits = str(number).zfill(len(old[1]) if old[1].startswith("0") else 0)
    padding = old[2] and " " * max(1, len(old[0]) - len(digits))
    return text[: old.start()] + digits + padding + text[old.end() :]
