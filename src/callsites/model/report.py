"""What a crash report says, whatever its format."""

import os
from enum import Enum
from typing import NamedTuple

from callsites.model.crash import Fault

LAST_EXCEPTION = "last exception"
"""The id of the stack at which an Objective-C exception was thrown. It is no thread's."""


class Module(NamedTuple):
    """A binary that the process had loaded."""

    path: str
    """Where it was on the crashed machine, or only its file name."""
    load_address: int | None = None
    """Where its first segment was mapped. None means that it ran at the addresses in the file."""
    size: int | None = None
    """How many bytes it spanned. None means that the file decides."""
    build_id: str | None = None
    """Its ELF build id or Mach-O UUID, in hexadecimal. A file with another one is never used."""
    debug_id: str | None = None
    """The Breakpad and Sentry form of the id, for reports that have no `build_id`."""
    arch: str | None = None
    """Picks the slice of a universal binary, if no id does."""
    is_ruled_out: bool = False
    """The file of that name has turned out to be another build."""
    archive_offset: int | None = None
    """Where it lies in the APK that its path names, if that is all that the report says of it."""
    found_at: str | None = None
    """The file on this machine that a plug-in has chosen for it. No other is sought."""

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    def with_plain_path(self) -> "Module":
        """A user may give a `Path`."""
        return self._replace(path=os.fspath(self.path))

    def by_name_only(self) -> "Module":
        """A stand-in that holds no addresses, for frames whose place in the module is not known."""
        return self._replace(load_address=0, size=0)


class Source(NamedTuple):
    """A place in the program's source. What is not known is None."""

    function: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    symbol: str | None = None
    """The mangled name, if the function has one."""
    role: str | None = None
    """The `Frame.role` of an inlined call."""


class FoundBy(Enum):
    """How the report's unwinder came by a frame."""

    UNWINDING = "unwinding"
    """The report does not say how."""
    REGISTERS = "registers"
    CFI = "cfi"
    COMPACT_UNWIND = "compact unwind"
    EXCEPTION_INDEX = "exception index"
    """32-bit Arm's `.ARM.exidx`."""
    SIGNAL = "signal frame"
    INTERRUPT = "interrupt frame"
    """It made no call: an interrupt or an exception stopped it, and ran the frame below."""
    OTHER_STACK = "another stack"
    """The frame below lies on another stack, so the unwinder had to cross a border."""
    CALL = "call"
    """The function below had not touched the stack yet."""
    CODE = "code"
    """No table describes the function below, but its instructions show its frame."""
    FRAME_POINTER = "frame pointer"
    RUNTIME = "the runtime's tables"
    PLANTED = "planted"
    """It made no call. Whoever set the stack up put its address there, as the place to end."""
    SCANNING = "scanning"
    SYNTHESIS = "synthesis"
    """It is a tail-call frame that a debugger, or an earlier run of ours, put there."""
    UNWINDING_OR_SYNTHESIS = "unwinding or synthesis"
    """The report does not mark its tail-call frames, so only the code can tell."""

    __hash__ = object.__hash__  # Frames are keys of memos, and Enum's own hash is slow.


class End(Enum):
    """Why a walk went no further."""

    OUTERMOST = "outermost frame"
    NO_REGISTERS = "the dump has no registers for this thread"
    NO_INFORMATION = "no unwind information, and no valid frame pointer"
    NO_MEMORY = "the dump lacks the stack memory"
    NOT_CODE = "the saved return address is not in code"
    NO_CALL = "the saved return address follows no call"
    BACKWARDS = "the stack does not advance"
    LOOP = "the stack loops"
    LIMIT = "over the limit on frames"


class FrameState(NamedTuple):
    """What a walk knows of a frame. Registers go by DWARF number."""

    registers: dict[int, int]
    saved_at: dict[int, int]
    """Where on the stack the inner frames keep them."""
    inner_cfa: int | None = None
    """The canonical address of the frame below."""


class ReportedFrame(NamedTuple):
    """One physical frame."""

    address: int | None
    relative_to: int | None = None
    """The index of the module from whose start `address` counts, if it is not absolute."""
    found_by: FoundBy = FoundBy.UNWINDING
    follows_omission: bool = False
    """The report dropped frames between this one and the next inner one."""
    sources: tuple[Source, ...] = ()
    """The report's own symbols, innermost first, for when the module cannot be found."""
    state: FrameState | None = None
    within: tuple[int, ...] = ()
    """The modules that may hold `address`, where the report does not say how they were loaded."""
    symbol_offset: int | None = None
    is_placed_by_name: bool = False
    """The report gives no address, and `address` is merely that of the function."""
    file_address: int | None = None
    """Its address in the file of the module that it is `within`, if the report gives that."""
    is_moved_back: bool = False
    """Whatever holds for its stack, a symboliser moved this address to the instruction before."""
    doubt: str | None = None
    """Why nothing can be proven on either side of it."""
    function_entry: tuple[int, int] | None = None
    """A module's index and a function's file address, if that is all that is known of its place."""
    symbol_size: int | None = None


class Callers(Enum):
    """What the addresses of a stack's calling frames are."""

    RETURN_ADDRESSES = "return addresses"
    INSIDE_CALLS = "moved back into the call instruction"
    EITHER = "one or the other, and the report does not say which"
    SAMPLED = "moved back by DWARF unwinding, or else return addresses found by frame pointers"

    __hash__ = object.__hash__  # Likewise.


class Stack(NamedTuple):
    """One thread's frames, innermost first."""

    frames: list[ReportedFrame]
    id: int | str = 0
    name: str | None = None
    crashed: bool = False
    """The report says that this thread crashed."""
    callers: Callers = Callers.RETURN_ADDRESSES
    starts_at_pc: bool = True
    """False if the first frame is a caller like the rest."""
    end: End | None = None
    may_hide_inlining: bool = False
    """A frame may be only the function into which the one before was inlined, at any address."""
    is_copy: bool = False
    """The report repeats another stack, or one frame of it, here."""
    has_placed_modules: bool = False
    """The report says where every module with a frame lay, so other addresses are in none."""
    has_statement_lines: bool = False
    """Its lines are those of whole statements, which may not be those of the instructions."""
    may_omit_addresses: bool = False
    """A frame without an address is still a physical one, which its name and line may place."""
    weight: int = 1
    """For a sample of a profile: how many events it stands for."""
    event: str | None = None
    """What those events are, such as `cycles`."""
    is_aside: bool = False
    """It shows an earlier event, such as an allocation, and not where the error was found."""


class Report(NamedTuple):
    """The stacks of one process, and its modules."""

    name: str
    stacks: list[Stack]
    modules: list[Module]
    lists_all_modules: bool
    """If not, the libraries that the listed modules need are looked for as well."""
    needs_anchoring: bool = False
    """It may lack load addresses and ids, so modules are placed and checked by their symbols."""
    is_remote: bool = False
    """Its format exists to be sent to another machine, so its paths are not trusted on this one."""
    may_name_program_by_title: bool = False
    """What it calls the program is `argv[0]`, which servers overwrite."""
    fault: Fault = Fault()
    notices: tuple[str, ...] = ()
    placer: str | None = None
    """The Python module of a plug-in whose `place` ties some of the frames to their code."""
    release: str | None = None
    """That of the system's kernel, if the report has frames of it."""
    lacks_fault_site: bool = False
    """It says that the fault was in none of its frames."""


class Addition(NamedTuple):
    """A tail-call frame, with all that the report formats want to know of it."""

    sources: list[Source]
    """The calls inlined at the jump, innermost first, then the function."""
    module: Module
    """If the report does not list it, its size is that of its file."""
    module_index: int | None
    """Its position among the report's modules, or among those that were found for it later."""
    nearest_in_module: int | None
    """The index in the stack of the nearest frame of the same module."""
    address: int | None
    """Of the jump, or else of the entry, as the report counts. None if the module is not placed."""
    file_address: int
    module_offset: int
    size: int
    """That of the jump: how far on a return address would be."""
    symbol: str
    symbol_offset: int
    symbol_size: int
    evidence: str

    @property
    def name(self) -> str:
        return self.sources[-1].function or self.symbol


Additions = dict[int, list[Addition]]
"""For one stack, by the index of the frame before which they go. Innermost first."""
