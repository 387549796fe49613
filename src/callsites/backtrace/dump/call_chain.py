"""Settles all of a stack's gaps, from the outermost inwards, as that is how values are passed."""

from itertools import pairwise
from typing import NamedTuple

from callsites.backtrace.dump.activation import Activation
from callsites.backtrace.dump.evidence import MemoryEvidence
from callsites.backtrace.gap.bridge import Bridge, Bridges, Erased
from callsites.backtrace.gap.neighbours import bridge_above
from callsites.backtrace.places import Place
from callsites.index.destinations import Unknown
from callsites.index.functions import Function
from callsites.index.transfers import Transfer
from callsites.model.report import FrameState
from callsites.process.address_space import AddressSpace
from callsites.process.memory import ConstantMemory, Process

_REACH = 32
"""In frames. It is more than an activation follows a value, up or down the stack."""


class Span(NamedTuple):
    """A physical frame's activation, and what stands between it and its caller."""

    bridge: Bridge
    activation: Activation | None = None
    erased: tuple[Activation | None, ...] = ()
    """One for each of the bridge's items."""


class _NotingEvidence(MemoryEvidence):
    """Evidence that tells whether a gap's answer rests on more than where its call went."""

    has_met_indirect_jump = False

    def jump(self, function: Function, transfer: Transfer) -> Transfer:
        if any(isinstance(each, Unknown) for each in transfer.destinations):
            self.has_met_indirect_jump = True
        return super().jump(function, transfer)


def bridge_stack(places: list[Place], bridges: Bridges, process: Process) -> list[Bridge]:
    """The bridges of `span_stack`. It follows values only near the gaps that they may settle."""
    proofs = bridges.without_guesses()
    found = [bridge_above(places[at : at + 2], 0, proofs) for at in range(len(places))]
    windows: list[list[int]] = []
    for depth in [depth for depth, bridge in enumerate(found) if bridge.is_doubtful]:
        if windows and depth - windows[-1][-1] <= 2 * _REACH:
            windows[-1].append(depth)
        else:
            windows.append([depth])
    functions = {place.code.function for place in places if place.code} if windows else ()
    reporters = {each for each in functions if each and _reports_smashing(each)}
    smashed = (
        n for n, place in enumerate(places) if place.code and place.code.function in reporters
    )
    smashed_from = next(smashed, len(places)) if reporters else len(places)
    for depths in windows:
        start, end = max(depths[0] - _REACH, 0), depths[-1] + _REACH
        spans = span_stack(places[start:end], bridges, process, smashed_from < start)
        for depth in depths:
            found[depth] = spans[depth - start].bridge
    return found


def span_stack(
    places: list[Place],
    bridges: Bridges,
    process: Process,
    is_smashed: bool = False,
    wants_only_first: bool = False,
) -> list[Span]:
    """`is_smashed` says that a frame below these has reported an overflow.

    If the caller `wants_only_first` gap, nothing is guessed about the others.
    """
    outer = bridges.without_guesses() if wants_only_first else bridges
    last = len(places) - 1
    activations = [_physical(places, depth, process) for depth in range(len(places))]
    settled: dict[object, Bridge] = {}
    for callee, caller in pairwise([None, *activations]):
        if caller is not None and caller.transfer is not None:
            caller.callee = callee
        if caller is not None:
            caller.is_smashed = is_smashed
            is_smashed = is_smashed or _reports_smashing(caller.body.function)
    spans = [Span(Bridge([]), activation) for activation in activations]
    for depth in reversed(range(last)):
        callee, caller = activations[depth], activations[depth + 1]
        evidence = _NotingEvidence(caller) if caller and caller.transfer else None
        bridge = _bridge(places[depth : depth + 2], outer if depth else bridges, evidence, settled)
        chain = [caller if evidence and not places[depth].is_signal_return else None]
        for item in reversed(bridge.items):
            if isinstance(item, Erased):
                chain.append(_erased(item, _entering(chain[-1], item.function, bridge), process))
            else:
                chain.append(None)
        if callee is not None:
            callee.entered_by = _entering(chain[-1], callee.body.function, bridge)
        spans[depth] = Span(bridge, callee, tuple(chain[:0:-1]))
    return spans


def _bridge(
    pair: list[Place],
    bridges: Bridges,
    evidence: _NotingEvidence | None,
    settled: dict[object, Bridge],
) -> Bridge:
    """A recursion repeats a call and its target, and then the search need not be repeated."""
    if evidence is None:
        return bridge_above(pair, 0, bridges)
    bridge = bridge_above(pair, 0, bridges.without_guesses())
    if not bridge.is_doubtful:
        return bridge
    call = evidence.call()
    # The program keeps `bridge` alive, and so its id stays its own.
    key = (bridges, id(bridge), call.destinations, call.likely, call.evidence)
    if key in settled:
        return settled[key]
    informed = bridge_above(pair, 0, bridges, evidence)
    if not evidence.has_met_indirect_jump:
        settled[key] = informed
    return informed


def bridge_with_callers(places: list[Place], bridges: Bridges) -> Bridge:
    """The gap above the first of a report's frames, given the constants that others pass down."""
    modules = list(dict.fromkeys(place.module for place in places if place.module is not None))
    isa = places[1].code.module.binary.isa if places[1].code else None
    assert isa is not None
    memory = ConstantMemory(AddressSpace(modules), isa.ABI)
    return span_stack(places, bridges, memory, wants_only_first=True)[0].bridge


def _physical(places: list[Place], depth: int, process: Process) -> Activation | None:
    place = places[depth]
    code, state = place.code, place.frame.state
    if code is None or code.function is None or place.module is None:
        return None
    call = (
        code.module.body(code.function).call_returning_to(code.address) if place.is_caller else None
    )
    if place.is_caller and call is None and state is not None:
        state = FrameState({}, {})  # Nothing is known of what the callee was free to change.
    address = (call and call.address) if place.is_caller else code.address
    activation = Activation(process, place.module, code.function, address, call, None)
    activation.walked = state
    if depth + 1 < len(places) and (above := places[depth + 1].frame.state):
        # A frame record gives the frame's address only where it gives the stack pointer.
        activation.cfa = above.inner_cfa if process.abi.stack_pointer in above.registers else None
    return activation


def _erased(erased: Erased, entered_by: Activation | None, process: Process) -> Activation | None:
    module = process.space.holding_binary(erased.function.binary)
    if module is None or erased.evidence != "proven":
        return None
    jump = erased.jump
    return Activation(
        process,
        module,
        erased.function,
        jump and jump.address,
        jump,
        entered_by,
    )


def _entering(caller: Activation | None, function: Function, bridge: Bridge) -> Activation | None:
    """The caller, if what it passed is what the function's last run was entered with."""
    if caller is None or function in bridge.looping or not caller.passes_arguments_to(function):
        return None
    return caller


def _reports_smashing(function: Function) -> bool:
    return any(symbol.name.startswith("__stack_chk_fail") for symbol in function.symbols)
