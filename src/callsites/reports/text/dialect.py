"""What each text format provides: a pattern for a row of a stack, and how to read and write one."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import cache, cached_property
from itertools import islice
from typing import ClassVar, NamedTuple

from callsites.model.crash import Fault
from callsites.model.report import Addition, Callers, FoundBy, Module, Source

HEX = "[0-9a-fA-F]"
ADDRESS = f"0x{HEX}{{1,16}}"
NUMBER = r"(?<!\S)#(?P<number>\d{1,9})"
ALIGNED_NUMBER = r"(?<! )(?P<indent> *+)(?<!\S)(?P<number>\d{1,9})"
"""A number that grows to the left, into the spaces before it."""
BUILD_ID = rf"(?: \(BuildId: (?P<id>{HEX}+)\))?"
FATAL_SIGNAL = r"SIG(?:SEGV|BUS|ILL|FPE|ABRT|SYS|TRAP)\b"
GDB_BREAKPOINT = r"(?:Breakpoint|Temporary breakpoint|Catchpoint) \d+(?:\.\d+)?(?:,| \() ?"
SPACE = r"[^\S\r\n]"
MARK = re.compile(r" \[(?:likely )?tail call\]")
_LONGEST_PREFIX, _MOST_STARTS, _LONGEST_NOTE = 1024, 24, 2048
_NO_NAMES = (
    "??",
    "n/a",
    "<null>",
    "[unknown]",
    "<unknown>",
    "___lldb_unnamed_symbol",
    "(unknown)",
    "(below main)",
    "UnknownInlinedFun",
)


class Sign(NamedTuple):
    """What a line must show to be worth a closer look: a fixed text, and a pattern right after it.

    To search a whole log for these is many times faster than to try each format on each line.
    The rarer the text, the better: a stretch of a log that lacks it is not searched at all.
    """

    text: str
    pattern: str = ""

    def positions(self, log: str) -> list[int]:
        return [found.start() for found in _compiled(self).finditer(log)]


@cache
def _compiled(sign: Sign) -> re.Pattern[str]:
    return re.compile(re.escape(sign.text) + sign.pattern)


def joined_signs(signs: Iterable[Sign]) -> list[Sign]:
    """One for each text, so that a log is searched for it once."""
    patterns: dict[str, dict[str, None]] = {}
    for sign in signs:
        patterns.setdefault(sign.text, {})[sign.pattern] = None
    return [Sign(text, f"(?:{'|'.join(each)})") for text, each in patterns.items()]


_ARGUMENTS = rf"\)|[\w@]++=|\.\.\.|{SPACE}*+(?![^\r\n])"
_UP_TO_ARGUMENTS_OR_OFFSET = rf"(?:[^\n#(+]++|#\d++\}}|\((?!{_ARGUMENTS})|\+(?!0x))*+[(+]"
_NUMBERED_FRAME = Sign("#", rf"\d{{1,9}}:?{SPACE}++(?:0x|pc |<|{_UP_TO_ARGUMENTS_OR_OFFSET})")


class Role(Enum):
    """What a row of a stack stands for."""

    FRAME = "a physical frame"
    INLINED = "inlined into the next row"
    HOST = "the function into which the row before was inlined"
    SYNTHETIC = "a tail-call frame"
    INLINED_SYNTHETIC = "inlined into a tail-call frame, which may have no row of its own"
    SIGNAL = "a signal's trampoline"
    KERNEL = "a frame of the kernel, after which the program's own pc follows"
    IGNORED = "no part of the stack, such as a frame of the code that printed it"


class Row(NamedTuple):
    """What one line of a stack says."""

    address: int | None
    source: Source
    role: Role = Role.FRAME
    module: str | None = None
    module_offset: int | None = None
    """From the module's start."""
    file_address: int | None = None
    """As the module's own symbols count, which for most libraries is the same."""
    module_label: str | None = None
    """All that the row writes for its module, if an added row is to repeat that."""
    build_id: str | None = None
    symbol_offset: int | None = None
    found_by: FoundBy | None = None
    """Set, like the next two, where the row knows better than its format and the lines around."""
    is_pc: bool | None = None
    callers: Callers | None = None
    follows_omission: bool = False
    writer: str | None = None
    """The process that printed it."""
    symbol_size: int | None = None
    arch: str | None = None
    archive_offset: int | None = None
    sources: tuple[Source, ...] = ()
    """What the lines under it say, which counts for more than `source`."""
    opens_stack: bool = False
    is_left_over: bool = False
    """It goes on from no stack above, and has no heading: two writers' rows were mixed."""
    doubt: str | None = None
    """Why nothing can be proven on either side of it."""


class Unnumbered(str):
    """A line that is added under a row, and does not count as a frame."""


class Context:
    """What the lines around the stacks have said so far."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.last_module: str | None = None
        self.thread: int | str | None = None
        self.thread_name: str | None = None
        self.crashed = False
        """The next stack is that of a thread that crashed."""
        self.crashed_thread: int | str | None = None
        """Every stack of this thread is."""
        self.is_aside = False
        """The next stack shows an earlier event, and not the error."""
        self.is_repeating = False
        """The stacks that follow have all been shown before."""
        self.announces_frame = False
        """The next row is how a debugger shows where it stopped, or which frame is selected."""
        self.is_thread_selected = False
        """The next stack is that of the thread which a debugger has selected."""
        self.awaits_stack = False
        """No row has followed the last thread's heading."""
        self.next_thread: tuple[int | str | None, str | None] | None = None
        """The thread, and its name, of the rows that follow the next stack without a heading."""
        self.follows_prompt = False
        """The next row comes from another command of a debugger than the last one did."""
        self.is_unfinished = False
        """More stacks of the same crash may follow a line that otherwise ends a report."""
        self.has_stacks = False
        self.starts_at_pc = True
        self.found_by = FoundBy.UNWINDING
        self.patience: int | None = None
        self.weight = 1
        self.event: str | None = None
        self.release: str | None = None
        self.arch: str | None = None
        self.doubt: str | None = None
        """Why nothing can be proven about any stack of the report."""

    def start_stack(self) -> None:
        """What was said of the next stack is used up."""
        self.crashed = self.announces_frame = self.is_thread_selected = self.awaits_stack = False
        self.is_aside = self.follows_prompt = False
        self.has_stacks = True
        self.leave_thread()

    def leave_thread(self) -> None:
        if self.next_thread is not None:
            self.thread, self.thread_name = self.next_thread
            self.next_thread = None

    def start_process(self) -> None:
        """A debugger has turned to a program, so what it said of an earlier one is void."""
        if self.has_stacks:
            vars(self).update(vars(Context()))


class Dialect(ABC):
    """A text format of stacks. Its patterns are compiled only once a log shows a sign of it."""

    SIGNS: ClassVar[tuple[Sign, ...]] = (_NUMBERED_FRAME,)
    """The first line of a stack shows one of these."""
    LOOSENESS: ClassVar[int] = 0
    """Of the formats that could read a row, the least loose does."""
    ROW: ClassVar[str]
    """Starts where a log's prefix ends. The group `number` counts, and `first` opens a stack."""
    HEADING: ClassVar[str | None] = None
    """If its rows could be any text: the line right after which they start."""
    PLACE: ClassVar[str | None] = None
    """A line under a row that belongs to it. Its group `place` is the row's file and line."""
    START: ClassVar[str] = r"#\d"
    """Where a row may start."""
    NOTE: ClassVar[str | None] = None
    """The other lines that say something. The group `begins` or `ends` bounds a report.

    So does `may_end`, unless the context `is_unfinished`.
    """
    CALLERS: ClassVar[Callers] = Callers.RETURN_ADDRESSES
    STARTS_AT_PC: ClassVar[bool] = True
    FIRST_NUMBER: ClassVar[int] = 0
    IS_OUTERMOST_FIRST: ClassVar[bool] = False
    MAY_OMIT_ADDRESSES: ClassVar[bool] = False
    """Its rows are physical frames, even those that have only a name."""
    NOTICE: ClassVar[str | None] = None
    """What to tell the user about each such report."""
    PATIENCE: ClassVar[int] = 100
    """How many other lines may stand between two rows of one report."""
    REPEATS_ADDRESSES: ClassVar[bool] = False
    """Nothing else marks its inlined rows."""
    MAY_HIDE_INLINING: ClassVar[bool] = False
    MAY_HIDE_TAIL_CALLS: ClassVar[bool] = False
    """It prints tail-call frames of its own, and does not mark them."""
    HAS_STATEMENT_LINES: ClassVar[bool] = False
    SHOWS_SINGLE_FRAMES: ClassVar[bool] = False
    """It also prints one frame on its own, when it stops or the user selects one."""
    SHOWS_ERROR_FIRST: ClassVar[bool] = False
    """Any stack but a report's first shows an earlier event."""
    MAY_NUMBER_ALL_ZERO: ClassVar[bool] = False
    MAY_NAME_PROGRAM_BY_TITLE: ClassVar[bool] = False
    LISTS_PLACES: ClassVar[bool] = False
    """It says where every module with a frame lay."""
    PREFERS_LISTED_MODULES: ClassVar[bool] = False
    """What a row calls its module counts only if the report's list of modules lacks that."""
    HAS_RELATIVE_ADDRESSES: ClassVar[bool] = False
    """They may count from each module's own start, without saying so."""
    LINES_UNDER_ROWS: ClassVar[int] = 0
    """How many lines after a row may add to it."""
    PLACER: ClassVar[str | None] = None
    """The plug-in that ties its rows of the kernel to their code. See `Report.placer`."""
    IS_PROFILE: ClassVar[bool] = False
    """Its reports are many, and after an empty line nothing depends on what came before."""
    IS_REMOTE: ClassVar[bool] = False
    """Such reports are written on another machine than the one that reads them."""

    @cached_property
    def _start(self) -> re.Pattern[str]:
        return re.compile(self.START)

    @cached_property
    def _row(self) -> re.Pattern[str]:
        return re.compile(self.ROW)

    @cached_property
    def _note(self) -> re.Pattern[str] | None:
        return None if self.NOTE is None else re.compile(self.NOTE)

    def find_row(self, text: str) -> re.Match[str] | None:
        """Only a few starts are tried, so that the time is linear in the length of a line."""
        for start in islice(self._start.finditer(text, 0, _LONGEST_PREFIX), _MOST_STARTS):
            if row := self._row.match(text, start.start()):
                return row
        return None

    def find_note(self, text: str) -> re.Match[str] | None:
        return self._note.search(text[:_LONGEST_NOTE]) if self._note else None

    def is_heading(self, text: str) -> bool:
        return self.HEADING is not None and re.search(self.HEADING, text) is not None

    def find_place(self, text: str) -> re.Match[str] | None:
        return None if self.PLACE is None else re.search(self.PLACE, text[:_LONGEST_NOTE])

    def follow(
        self, row: Row, match: re.Match[str], earlier: re.Match[str], between: Sequence[str]
    ) -> Row:
        """A row again, with what the report's `earlier` row and the lines `between` tell of it."""
        return row

    def stated_fault(self, before: str, within: list[str]) -> Fault | None:
        """The fault that a report states, if the format has ways of its own to say so."""
        return None

    def with_lines_under(self, row: Row, lines: Sequence[str]) -> Row:
        """A row again, with what the lines between it and the next one add to it."""
        return row

    def is_mixed(self, before: str, lines: list[str]) -> bool:
        """Whether the text around a report's rows shows that several writers' lines are mixed."""
        return False

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        """The rows of one stack again, with what only all of them together can tell."""
        return rows

    def reconsider(self, rows: list[re.Match[str]]) -> list[re.Match[str]]:
        """The rows of a report again, if together they tell better where a log's prefix ends."""
        return rows

    @abstractmethod
    def read(self, row: re.Match[str]) -> Row: ...

    @abstractmethod
    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        """The rows for a frame, in the style of the row that they go before.

        They are numbered afterwards. The module's path is the `module_label` of its other rows.
        """

    def note(self, line: re.Match[str], context: Context) -> None:
        """Records what a line that matches `NOTE` says."""
        groups = line.groupdict()
        if thread := groups.get("thread"):
            context.thread = int(thread) if thread.isdigit() else thread
            context.thread_name = groups.get("name")
        if program := groups.get("program"):
            context.modules.setdefault(program, Module(program))


def named(function: str | None, place: str | None = None) -> Source:
    """What a row says of the source. `place` is a file, perhaps with `:line` or `:line:column`."""
    function = MARK.sub("", function or "").strip()
    match = re.fullmatch(r"(.*?)(?::(\d{1,9}))?(?::(\d{1,9}))?", place or "")
    file, line, column = match.groups() if match else (None, None, None)
    return Source(
        None if function.startswith(_NO_NAMES) else function or None,
        None if file in _NO_NAMES else file or None,
        int(line or 0) or None,
        int(column or 0) or None,
    )


def role_of(row: re.Match[str]) -> Role:
    return Role.SYNTHETIC if MARK.search(row.string) else Role.FRAME


def from_hex(text: str | None) -> int | None:
    return None if text is None else int(text, 16)


def mark_of(frame: Addition) -> str:
    return " [tail call]" if frame.evidence == "proven" else " [likely tail call]"


def place_of(source: Source) -> str:
    return ":".join(str(part) for part in (source.file, source.line) if part) if source.file else ""


def like(address: int, model: str | None) -> str:
    """An address, written with as many digits as another has."""
    return f"0x{address:0{len(model or '0x' + '0' * 16) - 2}x}"


def returning(frame: Addition) -> int:
    """The address after the jump. Zero if the report does not tell where the module lay."""
    return 0 if frame.address is None else frame.address + frame.size
