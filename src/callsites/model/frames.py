"""A finished backtrace."""

from enum import StrEnum
from typing import Final, Literal, NamedTuple

from callsites.model.crash import Crash, ModuleStatus, Wait

Evidence = Literal["proven", "likely"]
SIGNAL_ROLE: Final = "signal"
ASYNC_ROLE: Final = "async"
OUTLINED_ROLE: Final = "outlined"
PART_ROLE: Final = "part"
THUNK_ROLE: Final = "thunk"
MERGED_ROLE: Final = "merged"


class Argument(NamedTuple):
    name: str
    value: int | None
    """What was passed. None if that is not certain, or not an integer or a pointer."""
    is_pointer: bool = False
    label: str | None = None
    """The enumerator or boolean that the value is, or the function or global that it points to."""
    text: str | None = None
    """On request: the string that it points to, as that is now."""


class Slot(NamedTuple):
    """A word on the stack."""

    address: int | None
    """None for a reference that is only in a register."""
    value: int | None
    role: str | None
    """`return address`, `saved` and a register, or what a garbage collector holds live."""
    points_to: str | None
    """A place in a module."""


class Frame(NamedTuple):
    """A function that was running. What is not known is None."""

    kind: Literal["physical", "inlined", "tail_call", "managed"]
    address: int | None
    """The pc or return address. For a tail call the jump, or the entry if the jump is not known."""
    function: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None
    symbol: str | None = None
    """The mangled name, if the function has one."""
    module: str | None = None
    module_offset: int | None = None
    """How far `address` lies from the module's start."""
    evidence: Evidence | None = None
    """Set on a tail-call frame, and on the frames inlined into it."""
    folded_with: tuple[str, ...] = ()
    """Other functions that share this code, if nothing tells which of them ran."""
    explanation: tuple[str, ...] = ()
    """On request: how the frames between this physical frame and its caller were settled."""
    found_by: str | None = None
    """For a physical frame of a dump: how the walk came to it."""
    args: tuple[Argument, ...] | None = None
    slots: tuple[Slot, ...] | None = None
    runtime: str | None = None
    """For a managed frame: whose it is."""
    role: str | None = None
    """At the boundary with a runtime. `entry` is the managed frame that native code called,
    `host` the native frame that runs those before it, and `interpreter` any other of its own.
    `signal` is the trampoline between a signal's handler and the code that it interrupted.
    `async` waits for the frame before it. `part` is the second half of a function that GCC split.
    The compiler made up the rest: `outlined` was taken out of its caller, `thunk` passes a call on,
    and `merged` is shared by those that lead to it."""
    locals: tuple[tuple[str, str], ...] | None = None
    """On request, for an interpreted frame: names and values."""


class GapReason(StrEnum):
    """The reasons for a gap on which some decision depends. The others are plain text."""

    NO_CALL = "the return address follows no call"
    NO_PATH = "no tail calls lead here from the call: a frame was skipped, or the binary is another"
    SEVERAL_PATHS = "several paths"
    RESUMED = "the walk goes on from registers that the runtime saved"
    REPLACED = "a tool has put its own function in the place of the one that was called"
    RUNTIME_HELPER = "tail calls through the runtime's helper"

    __repr__ = str.__repr__


class Gap(NamedTuple):
    """A place where frames may still be missing."""

    missing: Literal["certain", "possible"]
    reason: str
    candidates: tuple[str, ...] = ()
    """Functions that may have run here."""
    likely: tuple[str, ...] = ()
    """Those of the candidates that probably did, innermost first."""
    kind: Literal["gap"] = "gap"


class Check(NamedTuple):
    """Whether a stack is consistent. If not, the first frame to distrust, by its index."""

    frame: int | None = None
    reason: str | None = None


class Thread(NamedTuple):
    """One stack, innermost frame first."""

    id: int | str
    name: str | None
    crashed: bool
    frames: list[Frame | Gap]
    end: str | None = None
    """For a dump: why the walk went no further."""
    signal: str | None = None
    check: Check | None = None
    waits_for: Wait | None = None
    holds_gil: bool = False
    omitted_frames: int = 0
    """How many outer frames were left out on request."""
    weight: int = 1
    """For a sample of a profile: how many events it stands for."""
    event: str | None = None
    """What those events are, such as `cycles`."""


class Backtrace(NamedTuple):
    """The threads of one input, the crashed one first."""

    input: str
    threads: list[Thread]
    notices: list[str]
    """What could not be found or read, and so limits the result."""
    crash: Crash | None = None
    signature: str | None = None
    """The same for the crashes that one bug causes. None if there is no stack."""
    modules: tuple[ModuleStatus, ...] = ()
    deadlocks: tuple[tuple[int, ...], ...] = ()
    """The ids of the threads in each cycle, of which each waits for the next."""
    command: str | None = None
    """On request: the start of the process's command line."""
