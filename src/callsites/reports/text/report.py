"""The lines of one report in a log: read into stacks, and written back with rows added."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Final, final

from callsites.model.escaping import printable
from callsites.model.intervals import IntervalMap
from callsites.model.records import make_record
from callsites.model.report import (
    Addition,
    Additions,
    FoundBy,
    Module,
    Report,
    ReportedFrame,
    Stack,
)
from callsites.reports.document import join_inlined
from callsites.reports.text.dialect import Context, Dialect, Role, Row, Unnumbered, named
from callsites.reports.text.listing import UNKNOWN_THREAD, ListedRow, Listing, MatchedRow, read_row
from callsites.reports.text.single_frames import (
    doubt_headless,
    mark_single_frames,
    rejoin_interrupted,
)

_MIXED: Final = (
    "the lines of a report are mixed with another's, or out of order, "
    "so no frame is added to it or blamed"
)
_COLOUR: Final = re.compile(r"\x1b\[[0-9;:]*[mK]")
# Looking a member up in its enum is slow, and these are compared with every row.
_INLINED: Final = Role.INLINED
_HOST: Final = Role.HOST
_SYNTHETIC: Final = Role.SYNTHETIC
_INLINED_SYNTHETIC: Final = Role.INLINED_SYNTHETIC
_SIGNAL: Final = Role.SIGNAL
_KERNEL: Final = Role.KERNEL
_IGNORED: Final = Role.IGNORED
_UNWINDING: Final = FoundBy.UNWINDING
_LIKE_SPACE: Final = str.maketrans("\xa0\ufeff", "  ")


def plain(line: str) -> str:
    """A line without colours or its end, and with what a web page or editor added as spaces."""
    line = _COLOUR.sub("", line) if "\x1b" in line else line
    return (line if line.isascii() else line.translate(_LIKE_SPACE)).rstrip()


def _raw_position(line: str, position: int) -> int:
    """Where a character of `plain(line)` stands in the line itself."""
    for colour in _COLOUR.finditer(line):
        if colour.start() <= position:
            position += len(colour[0])
    return position


def _is_synthetic(row: Row) -> bool:
    return row.role is _SYNTHETIC or row.role is _INLINED_SYNTHETIC


def _module_key(row: Row) -> tuple[str | None, str | None]:
    """The libraries in one APK share a path."""
    return row.module_label or row.module, row.build_id


@final
class _ListedModules:
    """The names and the places of the modules that a whole report lists."""

    def __init__(self, context: Context) -> None:
        modules = context.modules.values()
        starts = [(module.load_address or 0, module) for module in modules]
        self._names = {module.name for module in modules}
        self._spans = IntervalMap([(at, at + (each.size or 0), each) for at, each in starts])

    def unnamed_if_listed(self, row: Row) -> Row:
        is_listed = row.module in self._names or bool(self._spans.covering(row.address or 0))
        return row._replace(module=None, module_offset=None) if is_listed else row


@final
class TextReport:
    """The stacks of one process in a log, with the lines between them."""

    def __init__(self, name: str, dialect: Dialect, context: Context) -> None:
        self.dialect = dialect
        self.lines: list[str] = []
        self.size = 0
        self._context = context
        self._listings: list[Listing] = []
        self._module_numbers: dict[tuple[str | None, str | None], int] = {}
        self._labels: dict[int, str] = {}
        self._last_row = 0
        """The position of the last line that is a row, or belongs to one."""
        self.report = Report(
            name,
            [],
            [],
            lists_all_modules=False,
            needs_anchoring=True,
            is_remote=dialect.IS_REMOTE,
            may_name_program_by_title=dialect.MAY_NAME_PROGRAM_BY_TITLE,
            notices=(dialect.NOTICE,) if dialect.NOTICE else (),
        )

    @property
    def lines_since_row(self) -> int:
        return len(self.lines) - 1 - self._last_row

    @property
    def takes_rows(self) -> bool:
        """Rows that need a heading must follow each other without a break."""
        return self.dialect.HEADING is None or self.lines_since_row <= 0

    def is_continued_by(self, text: str) -> bool:
        """Whether a line is one more row of the last stack, or belongs to its last row."""
        dialect = self.dialect
        row = dialect.find_row(text) if self.takes_rows else None
        if row is None:
            return not self.lines_since_row and dialect.find_place(text) is not None
        matched = MatchedRow(dialect, row)
        is_first = matched.number == dialect.FIRST_NUMBER and not dialect.IS_OUTERMOST_FIRST
        return not (is_first or matched.opens_stack)

    def add_place(self, line: str, text: str) -> bool:
        """Takes a line if it gives the file and line of the row above it."""
        place = None if self.lines_since_row else self.dialect.find_place(text)
        if place is None:
            return False
        last = self._listings[-1].lines[-1]
        if place["place"]:
            last.row = last.row._replace(source=named(last.row.source.function, place["place"]))
        self._last_row = len(self.lines)
        self.add_text(line)
        return True

    def add_text(self, line: str) -> None:
        self.lines.append(line)
        self.size += len(line)

    def add_row(self, line: str, matched: MatchedRow) -> None:
        context, row, number = self._context, matched.row, matched.number
        if self._listings:
            earlier, between = self._listings[-1].lines[-1].match, self.lines[self._last_row + 1 :]
            row = self.dialect.follow(row, matched.match, earlier, between)
        if row.opens_stack or matched.opens_stack or self._starts_stack(number):
            self._listings.append(self._new_listing())
        listing, self._last_row = self._listings[-1], len(self.lines)
        listing.lines.append(ListedRow(len(self.lines), matched, row, context.found_by))
        if number is not None:
            listing.last_number = number
        context.last_module = row.module
        self.add_text(line)

    def _starts_stack(self, number: int | None) -> bool:
        if not self._listings or self._context.is_thread_selected or self._context.follows_prompt:
            return True
        last, last_number = self._listings[-1].lines[-1], self._listings[-1].last_number
        if number is None or last_number is None:
            return False
        if self.dialect.IS_OUTERMOST_FIRST:
            return number >= last_number
        if number > last_number:
            return False
        if self.dialect.MAY_NUMBER_ALL_ZERO and number == last_number == 0:
            return self.lines_since_row > 0
        # Apple numbers an inlined row as its host.
        return self.dialect.SHOWS_SINGLE_FRAMES or last.row.role is not _INLINED

    def _new_listing(self) -> Listing:
        context, dialect = self._context, self.dialect
        is_crashed_thread = context.thread is not None and context.thread == context.crashed_thread
        is_aside = context.is_aside or (dialect.SHOWS_ERROR_FIRST and bool(self._listings))
        number = UNKNOWN_THREAD if is_aside else len(self._listings)
        stack = Stack(
            [],
            number if context.thread is None else context.thread,
            context.thread_name,
            crashed=context.crashed or is_crashed_thread,
            callers=dialect.CALLERS,
            starts_at_pc=dialect.STARTS_AT_PC and context.starts_at_pc,
            may_hide_inlining=dialect.MAY_HIDE_INLINING,
            has_statement_lines=dialect.HAS_STATEMENT_LINES,
            may_omit_addresses=dialect.MAY_OMIT_ADDRESSES,
            weight=context.weight,
            event=context.event,
            is_aside=is_aside,
            is_copy=context.is_repeating,
        )
        follows_row = bool(self._listings) and not self.lines_since_row
        listing = Listing(stack, context, follows_row)
        context.start_stack()
        return listing

    def close(self, is_mixed: bool = False) -> "TextReport":
        """Builds the report, now that every line which describes a module has been seen.

        If it `is_mixed`, the text around its rows has shown that they are from several stacks.
        """
        if self.dialect.SHOWS_SINGLE_FRAMES:
            self._listings = rejoin_interrupted(self._listings)
        listed = _ListedModules(self._context) if self.dialect.PREFERS_LISTED_MODULES else None
        for listing in self._listings:
            self._settle(listing, listed)
        with_rows = {module.path for module in self.report.modules}
        self.report.modules.extend(
            m for m in self._context.modules.values() if m.path not in with_rows
        )
        if self.dialect.SHOWS_SINGLE_FRAMES:
            doubt_headless(self._listings)
            mark_single_frames(self._listings, self._context.thread is not None)
        is_mixed = is_mixed or any(each.lines[0].row.is_left_over for each in self._listings)
        # A stack that starts in the middle of another, and not at its top, is mixed up with it.
        is_interleaved = is_mixed or any(
            (each.follows_row and self._lacks_top(each) and not each.stack.is_copy)
            or len({line.row.writer for line in each.lines}) > 1
            for each in self._listings
        )
        has_places = self.dialect.LISTS_PLACES and bool(self._context.modules)
        self._listings.sort(key=self._rank)
        if self.dialect.SHOWS_SINGLE_FRAMES:
            self.report = self.report._replace(lacks_fault_site=self._lacks_fault_site())
        if is_mixed:
            self._disown_stacks()
        for listing in self._listings:
            listing.first_lines, frames = self._frames(listing.lines, is_interleaved)
            stack = listing.stack._replace(frames=frames, has_placed_modules=has_places)
            self.report.stacks.append(stack)
        if any(line.row.role is _KERNEL for each in self._listings for line in each.lines):
            placer, release = self.dialect.PLACER, self._context.release
            self.report = self.report._replace(placer=placer, release=release)
        return self

    def _disown_stacks(self) -> None:
        for listing in self._listings:
            listing.disown()
        notices = (*self.report.notices, _MIXED)
        self.report = self.report._replace(lacks_fault_site=True, notices=notices)

    def _rank(self, listing: Listing) -> int:
        """The thread that crashed comes first, and its stack before any part of that."""
        stack = listing.stack
        return int(self._lacks_top(listing)) if stack.crashed else 2 + stack.is_aside

    def _lacks_fault_site(self) -> bool:
        """A debugger's user may ask only for other threads, or for a stack's outer frames."""
        first = next((each for each in self._listings if not each.stack.is_copy), None)
        is_known = self._context.crashed_thread is not None
        return first is not None and is_known and self._rank(first) > 0

    def _settle(self, listing: Listing, listed: _ListedModules | None) -> None:
        """Reads a stack's rows again now that all are known, and puts the innermost first."""
        lines = listing.lines
        matches = self.dialect.reconsider([line.match for line in lines])
        rows = [
            line.row if match is line.match else read_row(self.dialect, match)
            for line, match in zip(lines, matches, strict=True)
        ]
        rows = self.dialect.revise(rows, matches)
        if listed is not None:
            rows = [listed.unnamed_if_listed(row) for row in rows]
        if self.dialect.LINES_UNDER_ROWS:
            rows = [
                self._with_lines_under(row, line) for row, line in zip(rows, lines, strict=True)
            ]
        for index, line in enumerate(lines):
            line.match, line.row = matches[index], rows[index]
            self._note_module(line.row)
        if self.dialect.IS_OUTERMOST_FIRST:
            starts = [n for n, line in enumerate(lines) if not n or line.number is not None]
            frames = [lines[start:end] for start, end in pairwise([*starts, len(lines)])]
            listing.lines = [line for frame in reversed(frames) for line in frame]
        is_pc = listing.lines[0].row.is_pc
        if is_pc is None:
            is_pc = listing.stack.starts_at_pc and not self._lacks_top(listing)
        callers = next((row.callers for row in rows if row.callers), listing.stack.callers)
        listing.stack = listing.stack._replace(starts_at_pc=is_pc, callers=callers)

    def _with_lines_under(self, row: Row, line: ListedRow) -> Row:
        end = min(line.position + 1 + self.dialect.LINES_UNDER_ROWS, len(self.lines))
        following = (plain(self.lines[n]) for n in range(line.position + 1, end))
        under = takewhile(lambda text: self.dialect.find_row(text) is None, following)
        return self.dialect.with_lines_under(row, list(under))

    def _lacks_top(self, listing: Listing) -> bool:
        return (listing.lines[0].number or 0) > self.dialect.FIRST_NUMBER

    def _note_module(self, row: Row) -> None:
        if row.module is None or (_is_synthetic(row) and not row.address):
            return
        modules, key = self.report.modules, _module_key(row)
        if key not in self._module_numbers:
            # A row may give the bare name of a module whose path stood earlier.
            known = self._context.modules
            path = next((p for p in known if known[p].name == row.module), row.module)
            module = known.get(path) or Module(path)
            self._module_numbers[key] = len(modules)
            modules.append(
                module._replace(
                    build_id=row.build_id or module.build_id,
                    arch=row.arch or self._context.arch or module.arch,
                    archive_offset=row.archive_offset,
                )
            )
        number = self._module_numbers[key]
        if row.module_label is not None:
            self._labels[number] = row.module_label
        if row.address and row.module_offset is not None and row.module_offset != row.address:
            modules[number] = modules[number]._replace(load_address=row.address - row.module_offset)

    def _frames(
        self, lines: list[ListedRow], is_interleaved: bool
    ) -> tuple[list[int], list[ReportedFrame]]:
        """For each physical frame the index of its first row, and those frames."""
        groups: list[list[int]] = []
        hosts = {line.row.address for line in lines if line.row.role is not _INLINED}
        for index, line in enumerate(lines):
            if line.row.role is _IGNORED:
                continue
            # perf also says `(inlined)` of a clone's own row, and a clone may call itself.
            recurs = (
                line.row.role is _INLINED
                and bool(groups)
                and line.row.address not in hosts
                and line.row == lines[groups[-1][0]].row
            )
            if groups and not recurs and self._continues(lines[groups[-1][-1]], line):
                groups[-1].append(index)
            else:
                groups.append([index])
        frames = []
        before: list[ListedRow] = []
        for group in groups:
            own = [lines[index] for index in group]
            frame = self._frame([line.row for line in own])
            frames.append(_after(before, own[0], frame, is_interleaved) if before else frame)
            before = own
        if self.dialect.REPEATS_ADDRESSES:
            firsts, frames = join_inlined(frames)
            groups = [groups[index] for index in firsts]
        return [group[0] for group in groups], frames

    def _continues(self, earlier: ListedRow, line: ListedRow) -> bool:
        """Whether a row belongs to the same physical frame as the one before it."""
        before, row = earlier.row, line.row
        if line.lacks_number:
            return True
        if before.role is _INLINED:
            return not self.dialect.HAS_RELATIVE_ADDRESSES or before.address == row.address
        if before.role is _INLINED_SYNTHETIC:
            return _is_synthetic(row) and before.address == row.address
        return row.role is _HOST and before.role is not _SIGNAL

    def _frame(self, rows: list[Row]) -> ReportedFrame:
        first, last = rows[0], rows[-1]
        found_by = _UNWINDING
        if _is_synthetic(first) or _is_synthetic(last):
            found_by = FoundBy.SYNTHESIS
        elif self.dialect.MAY_HIDE_TAIL_CALLS:
            found_by = FoundBy.UNWINDING_OR_SYNTHESIS
        address = last.address if first.address is None else first.address
        number, relative_to, file_address = self._module_numbers.get(_module_key(last)), None, None
        within: tuple[int, ...] = ()
        if number is None:
            within = tuple(
                self._module_numbers.values() if self.dialect.HAS_RELATIVE_ADDRESSES else ()
            )
        elif last.module_offset is not None:
            address, relative_to = last.module_offset, number
        else:
            within, file_address = (number,), last.file_address
        sources = last.sources or (tuple([r.source for r in rows]) if any(last.source) else ())
        symbol_offset = last.symbol_offset if last.address == first.address else None
        # fmt: off
        fields = (
            address, relative_to, found_by, False, sources, None, within, symbol_offset, False,
            file_address, False, last.doubt or self._context.doubt, None, last.symbol_size,
        )
        # fmt: on
        frame: ReportedFrame = make_record(ReportedFrame, fields)
        return frame

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        output = list(self.lines)
        inserted: dict[int, str] = {}
        for listing, added in zip(self._listings, additions, strict=True):
            depths = {listing.first_lines[depth]: depth for depth in added}
            shift, step = 0, int(listing.is_numbered)
            for index, line in enumerate(listing.lines):
                for frame in added[depths[index]] if index in depths else ():
                    position = line.position
                    if self.dialect.IS_OUTERMOST_FIRST:
                        position = listing.lines[listing.first_lines[depths[index] - 1]].position
                    earlier, text = self.lines[position - 1], ""
                    for row in self._rows_for(frame, line):
                        if not isinstance(row, Unnumbered):
                            row = _numbered(row, (line.number or 0) + shift, line)
                            shift += step
                        text += _prefix_of(line) + row + earlier[len(earlier.rstrip("\r\n")) :]
                    others = inserted.get(position, "")
                    is_before = self.dialect.IS_OUTERMOST_FIRST
                    inserted[position] = text + others if is_before else others + text
                if shift and line.number is not None:
                    output[line.position] = _renumbered(output[line.position], line, shift)
        return "".join(inserted.get(position, "") + line for position, line in enumerate(output))

    def _rows_for(self, frame: Addition, beside: ListedRow) -> list[str]:
        rows = self.dialect.write(self._labelled(frame), beside.match)
        return [type(row)(printable(row, kept="\t")) for row in rows]

    def _labelled(self, frame: Addition) -> Addition:
        """The frame with its module called what the report's own rows call it."""
        label = None if frame.module_index is None else self._labels.get(frame.module_index)
        return frame._replace(module=frame.module._replace(path=label)) if label else frame


def _after(
    before: list[ListedRow], first: ListedRow, frame: ReportedFrame, is_interleaved: bool
) -> ReportedFrame:
    """A frame, with what the rows of the frame below tell about it."""
    role, found_by = before[-1].row.role, first.row.found_by or first.found_by
    is_interrupted = (
        first.row.is_pc or role is _SIGNAL or (role is _KERNEL and first.row.role is not _KERNEL)
    )
    if is_interrupted and frame.found_by is not FoundBy.SYNTHESIS:
        frame = frame._replace(found_by=FoundBy.SIGNAL)
    elif frame.found_by is _UNWINDING and found_by is not frame.found_by:
        frame = frame._replace(found_by=found_by)
    if is_interleaved:
        return frame._replace(doubt="the lines of several stacks are mixed")
    number = first.number or 0
    skips_number = number > 0 and number > max([line.number or 0 for line in before]) + 1
    follows_omission = skips_number or first.row.follows_omission
    return frame._replace(follows_omission=True) if follows_omission else frame


def _prefix_of(line: ListedRow) -> str:
    """What the log put before a row. The mark of the selected frame is no part of that."""
    return re.sub(r"\*( +)$", r" \1", line.prefix)


def _renumbered(raw: str, line: ListedRow, shift: int) -> str:
    group = "indent" if "indent" in line.match.re.groupindex else "number"
    start = _raw_position(raw, line.match.start(group))
    return raw[:start] + _numbered(raw[start:], (line.number or 0) + shift, line)


def _numbered(text: str, number: int, model: ListedRow) -> str:
    """The text with another first number, and its columns where they were."""
    old = re.search(r"(?<![\d\[;])(\d+)( *)", text)  # Not one in a colour's code.
    if model.number is None or old is None:
        return text
    digits = str(number).zfill(len(old[1]) if old[1].startswith("0") else 0)
    lead, padding = text[: old.start()], old[2] and " " * max(1, len(old[0]) - len(digits))
    if "indent" in model.match.re.groupindex:
        fewest = min(len(lead), int(model.match.start() > 0))  # A space still ends a log's prefix.
        lead = (
            lead[: max(fewest, len(lead) - len(digits) + len(old[1]))] if lead.isspace() else lead
        )
    return lead + digits + padding + text[old.end() :]
