"""Whether a call or jump stands for several in the source, so that its line may not have run.

GCC merges the like ends of several statements, and keeps the line of one. Each statement's own
start stays where it was, before the place at which their paths join. LLVM gives such code line 0.
"""

from callsites.dwarf.debug_info import DebugInfo
from callsites.index.transfers import Body

_LONGEST_STATEMENT = 3  # In lines. The call in a statement may stand below its start.


def is_merged(body: Body, branch: int) -> bool:
    subprogram, dwarf = body.function.subprogram, body.function.binary.dwarf
    if subprogram is None or dwarf is None or not subprogram.owner.is_from_gcc:
        return False
    join, sources = _last_join(body, branch)
    place = _place(dwarf, branch)
    if not sources or not place:
        return False
    statements = dwarf.statements_in(subprogram.entry.unit, join, branch)
    if any(0 <= place[-1] - line <= _LONGEST_STATEMENT for line in statements):
        return False
    # The paths of one statement join too, as those of `f(a ? b : c)` do.
    return any(_place(dwarf, source)[: len(place)] != place for source in sources)


def shared_depth(body: Body, call: int) -> int | None:
    """How many of a call's scopes, from the outermost, hold on every path. None if all do.

    A call that was merged with one outside its inlined function is entered in that one's middle.
    """
    subprogram, dwarf = body.function.subprogram, body.function.binary.dwarf
    if subprogram is None or dwarf is None or not subprogram.owner.is_from_gcc:
        return None
    inlined = [entry.offset for entry in dwarf.inlined_calls(subprogram, call)]
    if not inlined or not is_merged(body, call):
        return None
    depths = [
        sum(entry.offset in inlined for entry in dwarf.inlined_calls(subprogram, source))
        for source in _last_join(body, call)[1]
    ]
    return min(depths) + 1 if min(depths) < len(inlined) == max(depths) else None


def _place(dwarf: DebugInfo, address: int) -> list[int]:
    """The lines of the calls that are inlined at an address, outermost first, then its own."""
    return [scope.line for scope in reversed(dwarf.scopes_at(address))]


def _last_join(body: Body, branch: int) -> tuple[int, list[int]]:
    """The nearest place before the branch where paths join, and the instructions leading there."""
    for (start, end), scan in zip(body.function.ranges, body.scans, strict=True):
        if start <= branch < end:
            label, sources = scan.last_join(branch - start)
            return start + label, [start + source for source in sources]
    return branch, []
