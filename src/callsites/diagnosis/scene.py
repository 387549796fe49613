"""The evidence that each kind of crash examines, and the form of its verdict."""

from typing import TYPE_CHECKING, Final, final

from callsites.diagnosis.machinery import (
    is_machinery,
    may_give_up,
    stops_kernel,
    takes_kernel_interrupt,
)
from callsites.diagnosis.naming import plain_name
from callsites.model.crash import Fault
from callsites.model.frames import PART_ROLE, Frame, Gap
from callsites.model.signals import SENT_CODES

if TYPE_CHECKING:
    from callsites.diagnosis.remains import Remains

# What calls a program's own hook on the way to its end.
_HOOK_CALLERS: Final = frozenset(
    [
        "std::terminate",
        "__gxx_personality_v0",
        "std::panicking::rust_panic_with_hook",
        "std::panicking::panic_with_hook",
        "_serverAssert",
        "_serverPanic",
    ]
)
_RAISERS: Final = frozenset(
    ["abort", "raise", "gsignal", "kill", "pthread_kill", "__pthread_kill", "runtime.raise"]
)
# What musl's allocator calls has plain names such as `get_meta`, but is never the program's.
_ALLOCATORS: Final = frozenset(["__libc_free", "__libc_malloc_impl", "__libc_realloc"])
_DEEPEST_IN_ALLOCATOR: Final = 5
_DEEPEST_HOOK: Final = 16
_FOUND_BY_TIMER: Final = frozenset(["rcu-stall", "soft-lockup"])
_ACCESS_CODES: Final = frozenset(
    ["SEGV_MAPERR", "SEGV_ACCERR", "KERN_INVALID_ADDRESS", "KERN_PROTECTION_FAILURE"]
)


@final
class Verdict:
    """What kind of crash it was, and a sentence that says so."""

    def __init__(self, kind: str | None, summary: str, message: str | None = None) -> None:
        self.kind = kind
        self.summary = summary
        """It holds nothing from the process's writable memory."""
        self.message = message
        """Text that may."""


@final
class Scene:
    """A fault, and the stack from the frame at `start`, in which it happened."""

    def __init__(
        self, fault: Fault, frames: list[Frame | Gap], start: int, remains: "Remains | None"
    ) -> None:
        self.fault = fault
        self.frames = frames
        self.start = start
        self.remains = remains
        """A dump's registers and memory. A report has none."""
        self.machinery: list[str] = []
        """The names of the system's functions that stand between the fault and the blamed frame."""
        is_outside_code = self.is_bad_access and fault.address == self.pc
        self.blamed = self._pass_machinery(start + 1 if is_outside_code else start)
        """The index of the blamed frame, or the stack's length if all of it is the system's."""
        if self.has_raised or fault.kind is not None:
            self._pass_hook()
        if fault.kind in _FOUND_BY_TIMER:
            self._pass_watchdog()

    def _pass_machinery(self, start: int) -> int:
        for index in range(start, len(self.frames)):
            frame = self.frames[index]
            if isinstance(frame, Gap) or frame.evidence == "likely":
                continue
            if is_machinery(frame) or self._gives_up(frame) or self._is_in_allocator(index, frame):
                self.machinery.append(plain_name(frame.function or ""))
            elif frame.function is not None or frame.module is not None:
                return index
        return len(self.frames)

    def _gives_up(self, frame: Frame) -> bool:
        """A function with a name such as `panic` is to blame for a fault of its own."""
        return may_give_up(frame) and (self.has_raised or not any(self.fault))

    def _is_in_allocator(self, index: int, frame: Frame) -> bool:
        for caller in self.frames[index + 1 : index + 1 + _DEEPEST_IN_ALLOCATOR]:
            if isinstance(caller, Frame):
                if caller.role not in (None, PART_ROLE) or caller.module != frame.module:
                    return False
                if caller.function in _ALLOCATORS:
                    return True
        return False

    def _pass_hook(self) -> None:
        for index in range(self.blamed, min(self.blamed + _DEEPEST_HOOK, len(self.frames))):
            frame = self.frames[index]
            if isinstance(frame, Frame) and (stops_kernel(frame) or self._calls_hook(frame)):
                self.blamed = self._pass_machinery(index)
                return

    def _pass_watchdog(self) -> None:
        """A watchdog's own stack blames the code that its timer interrupted."""
        if any(name in self.machinery for name in ("dump_stack", "dump_stack_lvl", "panic")):
            for index in range(self.blamed, len(self.frames)):
                frame = self.frames[index]
                if isinstance(frame, Frame) and takes_kernel_interrupt(frame):
                    self.blamed = self._pass_machinery(index + 1)
                    return

    def _calls_hook(self, frame: Frame) -> bool:
        return plain_name(frame.function or "") in _HOOK_CALLERS and self.has_raised

    def ran(self, names: frozenset[str]) -> bool:
        """Whether one of these functions is among the machinery."""
        return bool(self.machinery) and not names.isdisjoint(self.machinery)

    @property
    def has_raised(self) -> bool:
        """Whether the thread stands in a call that raises a signal."""
        return self.ran(_RAISERS)

    @property
    def has_unnamed_machinery(self) -> bool:
        """Whether the top frames may be those of `raise`, in a static program without symbols."""
        if self.machinery or self.blamed >= len(self.frames) or self.fault.sender is not None:
            return False
        top = self.frames[self.blamed]
        is_raised = self.fault.signal == "SIGABRT" or self.fault.code in SENT_CODES
        return is_raised and isinstance(top, Frame) and top.function is None

    @property
    def is_bad_access(self) -> bool:
        """Whether the processor refused an access to the fault's address."""
        code, address = self.fault.code, self.fault.address
        if code is None:  # Zero is also what a fault without an address reports.
            return self.fault.signal == "SIGSEGV" and address is not None and address != 0
        return address is not None and code in _ACCESS_CODES

    @property
    def pc(self) -> int | None:
        frame = self.frames[self.start] if self.start < len(self.frames) else None
        return frame.address if isinstance(frame, Frame) else None
