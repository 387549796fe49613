"""The references that the garbage collector would find live in each managed frame."""

import contextlib

from callsites.model.errors import DamagedDataError
from callsites.model.frames import Slot
from callsites.model.report import FoundBy, FrameState, Stack
from callsites.process.memory import Process
from callsites.readytorun import gcinfo
from callsites.readytorun.gcinfo import GcInfo, GcSlot
from callsites.runtimes.dotnet.code import Located, ManagedCode


def live_references(
    process: Process, code: ManagedCode, stack: Stack, methods: list[Located | None]
) -> dict[int, tuple[Slot, ...]]:
    """A funclet shares its method's frame, whose slots are listed once."""
    found: dict[int, tuple[Slot, ...]] = {}
    seen: set[int] = set()
    unwound = _unwound(process, code, stack, methods)
    for depth, (frame, method) in enumerate(zip(stack.frames, methods, strict=True)):
        if method is None or frame.state is None or depth in unwound:
            continue
        try:
            info = code.gc_info(method)
        except DamagedDataError:
            continue
        is_caller = depth > 0 and frame.found_by is not FoundBy.SIGNAL
        above = stack.frames[depth + 1].state if depth + 1 < len(stack.frames) else None
        live = info.live_at((frame.address or 0) - method.start, is_caller)
        slots = [_slot(process, info, each, frame.state, above, is_caller) for each in live]
        found[depth] = tuple(
            s for s in slots if s and (s.address not in seen or " in " in (s.role or ""))
        )
        seen |= {slot.address for slot in found[depth] if slot.address is not None}
    return found


def _unwound(
    process: Process, code: ManagedCode, stack: Stack, methods: list[Located | None]
) -> set[int]:
    """The frames from a running handler up to its method's own will never go on.

    A filter runs in the first pass, which is managed code, and may leave them all in place.
    """
    unwound: set[int] = set()
    handlers: dict[tuple[int, int | None], int] = {}
    last_of_first_pass = -1
    for depth, (frame, method) in enumerate(zip(stack.frames, methods, strict=True)):
        if method is None or frame.state is None:
            continue
        with contextlib.suppress(DamagedDataError):
            if code.name(method.descriptor).name.startswith("System.Runtime.EH."):
                last_of_first_pass = depth
        activation = (method.start, frame.state.registers.get(process.abi.frame_pointer))
        if method.part_start != method.start:
            handlers.setdefault(activation, depth)
        elif handlers.get(activation, -1) > last_of_first_pass:
            unwound.update(range(handlers[activation] + 1, depth + 1))
    return unwound


def _slot(
    process: Process,
    info: GcInfo,
    slot: GcSlot,
    state: FrameState,
    above: FrameState | None,
    is_caller: bool,
) -> Slot | None:
    abi = process.abi
    kind = (
        "live "
        + ("pinned " if slot.is_pinned else "")
        + ("interior pointer" if slot.is_interior else "reference")
    )

    def number(register: int) -> int:
        return abi.registers.index(info.register_name(register))

    if slot.base == gcinfo.IN_REGISTER:
        register = number(slot.number)
        if is_caller and register not in abi.preserved:  # It will hold the result of the call.
            return None
        role = f"{kind} in {abi.name(register)}"
        return Slot(state.saved_at.get(register), state.registers.get(register), role, None)
    if slot.base == gcinfo.CALLER_SP:
        base = above and above.inner_cfa
    else:
        is_based = slot.base == gcinfo.STACK_BASE and info.stack_base is not None
        base = state.registers.get(number(info.stack_base or 0) if is_based else abi.stack_pointer)
    address = None if base is None else base + slot.number
    return Slot(
        address, address and process.number(address), f"{kind} at {info.location(slot)}", None
    )
