"""Whether a call or jump stands for several in the source, so that its line may not have run.

GCC merges the like ends of several statements, and keeps the line of one. Each statement's own
start stays where it was, before the place at which their paths join. LLVM gives such code line 0.
"""

from callsites.dwarf import constants as dw
from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.ranges import entry_ranges
from callsites.dwarf.subprograms import Subprogram
from callsites.dwarf.units import Entry
from callsites.index.transfers import Body
from callsites.model.addresses import AddressRange

_LONGEST_STATEMENT = 3  # In lines. The call in a statement may stand below its start.


def is_merged(body: Body, branch: int) -> bool:
    subprogram, dwarf = body.function.subprogram, body.function.binary.dwarf
    if subprogram is None or dwarf is None or not subprogram.owner.is_from_gcc:
        return False
    shared, sources = _last_join(body, branch)
    return bool(sources) and _joins_statements(dwarf, subprogram, shared, sources)


def _joins_statements(
    dwarf: DebugInfo, subprogram: Subprogram, shared: list[AddressRange], sources: list[int]
) -> bool:
    """Whether the code from a join to a branch is the end of several statements."""
    place = _place(dwarf, shared[0][1])
    if not place:
        return False
    unit = subprogram.entry.unit
    statements = [line for first, last in shared for line in dwarf.statements_in(unit, first, last)]
    if any(0 <= place[-1] - line <= _LONGEST_STATEMENT for line in statements):
        return False
    # The paths of one statement join too, as those of `f(a ? b : c)` do.
    return any(_place(dwarf, source)[: len(place)] != place for source in sources)


def shared_depth(body: Body, call: int) -> int | None:
    """How many of a branch's scopes, from the outermost, hold on every path. None if all do.

    The line of the last of them does not hold.
    """
    subprogram, dwarf = body.function.subprogram, body.function.binary.dwarf
    if subprogram is None or dwarf is None or not subprogram.owner.is_from_gcc:
        return None
    shared, sources = _last_join(body, call)
    if not sources:
        return None
    inlined = dwarf.inlined_calls(subprogram, call)
    for depth, entry in enumerate(sorted(inlined, key=lambda each: each.offset), 1):
        if _is_bypassed(body, entry, shared, sources):
            return depth
    if not _joins_statements(dwarf, subprogram, shared, sources):
        return None
    # A call's line is worth more than a jump's, so its own statement must be seen before the join.
    place = _place(dwarf, call)
    if all(_place(dwarf, each) != place for each in sources):
        return None
    offsets = [entry.offset for entry in inlined]
    depths = [
        sum(entry.offset in offsets for entry in dwarf.inlined_calls(subprogram, source))
        for source in sources
    ]
    return 1 + (min(depths) if max(depths) == len(inlined) else len(inlined))


def _is_bypassed(
    body: Body, inlined: Entry, shared: list[AddressRange], sources: list[int]
) -> bool:
    """Whether a path comes to the shared end of an inlined call without having entered it."""
    entered, (start, end) = inlined.address(dw.AT_entry_pc), body.function.ranges[0]
    if entered is None or not start <= shared[0][0] < end:
        return False
    if any(first <= entered <= last for first, last in shared):
        return False
    own = [(entered, entered + 1), *entry_ranges(inlined)]
    avoided = [(low - start, high - start) for low, high in own]
    return any(body.scans[0].is_reached_around(each - start, avoided) for each in sources)


def _place(dwarf: DebugInfo, address: int) -> list[int]:
    """The lines of the calls that are inlined at an address, outermost first, then its own."""
    return [scope.line for scope in reversed(dwarf.scopes_at(address))]


def _last_join(body: Body, branch: int) -> tuple[list[AddressRange], list[int]]:
    """The blocks back from the branch to where paths join, and the instructions leading there."""
    for (start, end), scan in zip(body.function.ranges, body.scans, strict=True):
        if start <= branch < end:
            blocks, sources = scan.last_join(branch - start)
            shared = [(start + first, start + last) for first, last in blocks]
            return shared, [start + source for source in sources]
    return [], []
