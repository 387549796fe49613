"""Whether two neighbouring frames are a call and its callee, so that the solver may be asked."""

from typing import TYPE_CHECKING, Final

from callsites.backtrace.gap.bridge import Bridge, Bridges, unbridged
from callsites.backtrace.places import Place
from callsites.index.destinations import Transit
from callsites.model.frames import Gap, GapReason
from callsites.model.report import FoundBy
from callsites.tailcall.linker import is_loader
from callsites.tailcall.program import Unnamed
from callsites.tailcall.solver import Node

if TYPE_CHECKING:
    from callsites.backtrace.dump.evidence import MemoryEvidence

_NOTHING: Final = Bridge([])
# Looking a member up in its enum is slow, and these are compared with every frame.
_PLANTED: Final = FoundBy.PLANTED
_SCANNING: Final = FoundBy.SCANNING
_FRAME_POINTER: Final = FoundBy.FRAME_POINTER
_HAVE_TRAMPOLINES = ("libc.", "libc-", "libpthread", "ld-musl", "libsystem_platform")
_LAZY_BINDERS = ("_dl_runtime_", "dyld_stub_binder")


def bridge_above(
    places: list[Place],
    depth: int,
    bridges: Bridges,
    evidence: "MemoryEvidence | None" = None,
) -> Bridge:
    """What stands between the frame at `depth` and the next outer one."""
    if depth + 1 == len(places):
        return _NOTHING
    callee, caller = places[depth], places[depth + 1]
    if caller.frame.follows_omission:
        if caller.frame.state is not None:
            return unbridged(Gap("possible", GapReason.RESUMED))
        return unbridged(Gap("certain", "the report omits frames here"))
    if callee.is_signal_return:
        return Bridge([], ("not searched: the next frame was interrupted, and made no call",))
    reason = _doubt_about_frames(callee, caller, places[depth - 1] if depth else None)
    if reason is not None:
        return unbridged(Gap("possible", reason))
    if caller.code is None and caller.frame.found_by is FoundBy.CFI and callee.code is not None:
        function = callee.code.function
        bridge = None if function is None else bridges.from_outside(function)
        if bridge is not None:
            return bridge
    if caller.code is None or caller.code.function is None:
        is_missing = caller.module is not None and caller.code is None
        reason = "the caller's module was not found" if is_missing else "the caller is not known"
        return unbridged(Gap("possible", reason))
    running = _running(callee, caller)
    bridge = bridges.between(caller.code.function, caller.code.address, running, evidence)
    if callee.module is None and bridge.items == [Gap("certain", GapReason.NO_PATH)]:
        # It may well be the function called, in a module whose place the report does not give.
        return unbridged(Gap("possible", "the running code is in no known module"))
    return bridge


def _doubt_about_frames(callee: Place, caller: Place, below: Place | None) -> str | None:
    if caller.is_signal_return:
        return "signal handler"
    if caller.frame.found_by is _PLANTED:
        return "the start of a context"
    if callee.address is None or caller.address is None:
        return "a frame has no address"
    if callee.frame.found_by is _SCANNING or caller.frame.found_by is _SCANNING:
        return "a frame was found by scanning the stack"
    if caller.frame.found_by is _FRAME_POINTER and not _has_frame_pointer(callee):
        return "the frame pointer may have skipped a caller"
    if caller.frame.state is not None:  # Our own walk has told signal frames from calls.
        return None
    # If unread code is a signal's trampoline, the next address is a pc, and may follow any call.
    if callee.code is None and below is not None:
        if callee.module is None:
            return "unknown code, which may be a signal frame"
        if below.module is not callee.module and callee.module.name.startswith(_HAVE_TRAMPOLINES):
            return f"{callee.module.name} was not found, and may hold a signal frame"
    return None


def _has_frame_pointer(place: Place) -> bool:
    code = place.code
    if code is None or code.function is None:
        return False
    return code.module.body(code.function).has_frame_pointer_at(code.instruction)


def _running(callee: Place, caller: Place) -> Node:
    """A call that is still in a stub, or being bound, has not reached its function yet."""
    code = callee.code
    function = code.function if code else None
    if code is not None and code.is_stub():
        return Transit.STUB
    if callee.module and callee.module is not caller.module and is_loader(callee.module.name):
        symbol = function.symbol if function else None
        if symbol is None or symbol.name.startswith(_LAZY_BINDERS):
            return Transit.STUB
    return function or Unnamed.CODE
