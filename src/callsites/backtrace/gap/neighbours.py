"""Whether two neighbouring frames are a call and its callee, so that the solver may be asked."""

from typing import TYPE_CHECKING, Final

from callsites.backtrace.code_points import CodePoint
from callsites.backtrace.found_by import FRAME_POINTER, INTERRUPT, OTHER_STACK, PLANTED, SCANNING
from callsites.backtrace.gap.bridge import Bridge, Bridges, unbridged
from callsites.backtrace.places import Place
from callsites.index.destinations import Transit
from callsites.languages.messaging import dispatcher_named
from callsites.model.frames import Gap, GapReason
from callsites.model.report import FoundBy
from callsites.tailcall.linker import is_loader
from callsites.tailcall.program import Foreign, Unnamed
from callsites.tailcall.solver import Node

if TYPE_CHECKING:
    from callsites.backtrace.dump.evidence import MemoryEvidence

_NOTHING: Final = Bridge([])
_FRAMES_ASKED: Final = 6
_MOST_REMEMBERED: Final = 20_000
_LONGEST_NAME: Final = 256
_LAZY_BINDERS = ("_dl_runtime_", "dyld_stub_binder")
# Here the stubs push words for the binder, so that it alone starts with a frame on the stack.
_STUBS_PUSH = ("x86_64", "x86", "arm64")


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
    if callee.is_signal_return or caller.found_by is INTERRUPT:
        return Bridge([], ("not searched: the next frame was interrupted, and made no call",))
    reason = _doubt_about_frames(callee, caller)
    if reason is not None:
        return unbridged(Gap("possible", reason))
    # An address in no module may be junk, unless unwind tables led to it.
    is_real = caller.module is not None or caller.found_by is FoundBy.CFI
    if caller.code is None and is_real and callee.code is not None and not callee.code.is_stub():
        function = callee.code.function
        bridge = None if function is None else bridges.from_outside(function)
        if bridge is not None:
            return bridge
    if caller.code is None or caller.code.function is None:
        is_missing = caller.module is not None and caller.code is None
        reason = "the caller's module was not found" if is_missing else "the caller is not known"
        return unbridged(Gap("possible", reason))
    running = _running(callee, caller)
    if running is None:
        return unbridged(Gap("possible", "the loader may still be binding the call"))
    bridge = bridges.between(caller.code.function, caller.code.address, running, evidence)
    if bridge.needs_callers and evidence is None and depth + 2 < len(places):
        return _with_callers(places[depth : depth + _FRAMES_ASKED], running, bridges)
    if bridge.has_path or bridge.items != [Gap("certain", GapReason.NO_PATH)]:
        return bridge
    if callee.module is None:
        # It may well be the function called, in a module whose place the report does not give.
        return unbridged(Gap("possible", "the running code is in no known module"))
    if callee.code is not None and callee.code.is_outermost():  # Traces may touch in a log.
        return unbridged(Gap("possible", "a stack ends here, and the next frames are another's"))
    return bridge


def _with_callers(places: list[Place], running: Node, bridges: Bridges) -> Bridge:
    key = (
        running,
        tuple(
            [
                (
                    place.code,
                    place.is_caller,
                    place.doubt,
                    place.found_by,
                    place.frame.follows_omission,
                )
                for place in places
            ]
        ),
    )
    bridge = bridges.with_callers.get(key)
    if bridge is None:
        from callsites.backtrace.dump.call_chain import bridge_with_callers

        if len(bridges.with_callers) > _MOST_REMEMBERED:
            bridges.with_callers.clear()
        bridge = bridges.with_callers[key] = bridge_with_callers(places, bridges)
    return bridge


def _doubt_about_frames(callee: Place, caller: Place) -> str | None:
    if caller.is_signal_return:
        return "signal handler"
    if caller.found_by is PLANTED:
        return "the start of a context"
    if caller.found_by is OTHER_STACK:
        return "a border between stacks"
    if _is_waiting(caller) or _is_waiting(callee):
        return "an async function waits here, and made no call"
    if callee.address is None or caller.address is None:
        return "a frame has no address"
    if callee.found_by is SCANNING or caller.found_by is SCANNING:
        return "a frame was found by scanning the stack"
    if caller.found_by is FRAME_POINTER and not (callee.code and callee.code.has_frame_pointer()):
        return "the frame pointer may have skipped a caller"
    # If unread code is a signal's trampoline, the next address is a pc, and may follow any call.
    if callee.may_be_signal_return:
        if callee.module is None:
            return "unknown code, which may be a signal frame"
        return f"{callee.module.name} was not found, and may hold a signal frame"
    return callee.doubt or (None if caller.code is None else caller.doubt)


def _is_waiting(place: Place) -> bool:
    return place.code is not None and place.code.is_continuation


def _running(callee: Place, caller: Place) -> Node | None:
    """What the caller's call has reached; None if we cannot tell.

    A call that is still in a stub, or being bound, has not reached its function yet.
    """
    code = callee.code
    function = code.function if code else callee.named_function
    if code is not None and code.is_stub():
        return Transit.STUB
    if callee.module and callee.module is not caller.module and is_loader(callee.module.name):
        is_binder = None if code is None else _is_lazy_binder(code)
        if is_binder is not False:
            return Transit.STUB if is_binder else None
    return function or _unread(callee, caller)


def _unread(callee: Place, caller: Place) -> Node:
    """Code that we lack. Its name helps only where imports name their libraries, as in Mach-O."""
    name = callee.frame.sources[-1].function if callee.frame.sources else None
    if name is None or callee.code is not None or caller.code is None:
        return Unnamed.CODE
    if caller.code.module.binary.main.format != "macho":
        return Unnamed.CODE
    return Foreign(name[:_LONGEST_NAME]) if dispatcher_named(name) is None else Transit.STUB


def _is_lazy_binder(code: CodePoint) -> bool | None:
    """Whether the loader's code is that which binds a call and jumps on. None if it may be."""
    function, binary = code.function, code.module.binary
    if function is None:
        return None
    if function.symbol is not None:
        return function.symbol.name.startswith(_LAZY_BINDERS)
    if binary.isa is None:
        return None
    body = code.module.body(function)
    if not any(not b.is_call and b.target is None and b.slot is None for b in body.branches):
        return False
    row = binary.unwind.row_at(function.entry)
    if row is None or binary.main.arch not in _STUBS_PUSH:
        return None
    return (row.register, row.offset) != binary.isa.ABI.frame_at_entry
