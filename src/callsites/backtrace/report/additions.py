"""The tail-call frames that a report lacks, and where among its own they go."""

from itertools import pairwise

from callsites.backtrace.gap.bridge import Bridges, Erased
from callsites.backtrace.gap.neighbours import bridge_above
from callsites.backtrace.places import Place
from callsites.index.names import function_name
from callsites.model.report import Addition, Additions, FoundBy, Module
from callsites.process.address_space import AddressSpace

_SHORTEST = {"arm64": 4, "arm": 2, "riscv64": 2}  # An instruction, in bytes.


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
            if not isinstance(item, Erased):
                continue
            addition = _addition(item, space)
            if present and _is_same(places[present[0]], item, addition):
                present.pop(0)
            else:
                new.setdefault([*present, caller][0], []).append(addition)
        if not present:  # Among frames that we cannot confirm, ours have no known place.
            additions |= new
    return additions


def _is_host(place: Place) -> bool:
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


def _addition(erased: Erased, space: AddressSpace) -> Addition:
    function, jump, address = erased.function, erased.jump, erased.address
    main, loaded = function.binary.main, space.holding_binary(function.binary)
    end = jump and jump.address == address and jump.return_address
    piece = function.binary.layout.piece_at(address)
    offset = address - main.base_address
    return Addition(
        erased.sources,
        loaded.module if loaded else Module(main.path, build_id=main.build_id.hex() or None),
        loaded.to_runtime(address) if loaded and loaded.is_placed else None,
        address,
        offset,
        end - address if end else _SHORTEST.get(main.arch, 1),
        function_name(piece.symbol.name) if piece and piece.symbol else f"sub_{function.entry:x}",
        address - (piece.start if piece else function.entry),
        erased.evidence,
    )
