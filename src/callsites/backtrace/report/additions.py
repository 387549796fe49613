"""The tail-call frames that a report lacks, and where among its own they go."""

from itertools import pairwise

from callsites.backtrace.code_points import shortest_instruction
from callsites.backtrace.gap.bridge import Bridges, Erased
from callsites.backtrace.gap.neighbours import bridge_above
from callsites.backtrace.places import Place
from callsites.index.names import function_name
from callsites.index.symbolize import role_of_function
from callsites.model.frames import OUTLINED_ROLE
from callsites.model.report import Addition, Additions, FoundBy
from callsites.process.address_space import AddressSpace, LoadedModule

_MOST_DISTANT = 64  # Frames, so that the time is linear in the depth of a stack.


def additions_to(places: list[Place], space: AddressSpace, bridges: Bridges) -> Additions:
    physical = [depth for depth, place in enumerate(places) if place.is_physical]
    stack = [places[depth] for depth in physical]
    additions: Additions = {}
    for depth, (callee, caller) in enumerate(pairwise(physical)):
        items = bridge_above(stack, depth, bridges).items
        if not items:
            continue
        present = [d for d in range(callee + 1, caller) if not _is_host(places[d])]
        new: Additions = {}
        for item in items:
            if not isinstance(item, Erased) or role_of_function(item.function) == OUTLINED_ROLE:
                continue
            addition = _addition(item, space, bridges, places, caller)
            if present and _is_same(places[present[0]], item, addition):
                present.pop(0)
            else:
                new.setdefault(present[0] if present else caller, []).append(addition)
        if not present:  # Among frames that we cannot confirm, ours have no known place.
            additions |= new
    return additions


def _is_host(place: Place) -> bool:
    """It is no frame of its own, but more rows of the one below."""
    return not place.is_caller and place.frame.found_by is not FoundBy.SYNTHESIS


def _is_same(place: Place, erased: Erased, addition: Addition) -> bool:
    names = {source.function for source in place.frame.sources[-1:]}
    if addition.name in names or addition.symbol in names:
        return True
    code = place.code
    return code is not None and erased.function in (
        code.function,
        code.module.functions.at(code.address),
    )


def _nearest_in(module: LoadedModule, places: list[Place], caller: int) -> int | None:
    for distance in range(min(len(places), _MOST_DISTANT)):
        for depth in (caller + distance, caller - 1 - distance):
            place = places[depth] if 0 <= depth < len(places) else None
            if place is not None and place.module is module and place.is_physical:
                return depth
    return None


def _addition(
    erased: Erased, space: AddressSpace, bridges: Bridges, places: list[Place], caller: int
) -> Addition:
    function, jump, address = erased.function, erased.jump, erased.address
    index, listed = bridges.program.module_of(function), space.holding_binary(function.binary)
    loaded = listed or LoadedModule.unlisted(index)
    end = jump.return_address if jump is not None and jump.address == address else None
    piece = function.binary.layout.piece_at(address)
    start, stop = (piece.start, piece.end) if piece else function.ranges[0]
    patches = function.binary.patches
    return Addition(
        sources=erased.sources,
        module=listed.module if listed else loaded.module._replace(size=loaded.size),
        module_index=space.modules.index(listed) if listed else None,
        nearest_in_module=_nearest_in(loaded, places, caller),
        address=listed.to_runtime(address) if listed and listed.is_placed else None,
        file_address=address,
        module_offset=loaded.offset_of(address),
        size=end - address if end else shortest_instruction(index),
        symbol=(
            function_name(piece.symbol.name)
            if piece and piece.symbol
            else f"sub_{function.entry:x}"
        ),
        symbol_offset=address - (start if piece else function.entry),
        symbol_size=(patches.stated_size(start) if patches else None) or stop - start,
        evidence=erased.evidence,
    )
