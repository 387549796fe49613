"""Whether a jump stands for several in the source, so that its line may not be the one that ran.

GCC merges the like ends of several statements, and keeps the line of one. Each statement's own
start stays where it was, before the place at which their paths join. LLVM gives such code line 0.
"""

from callsites.index.transfers import Body


def is_merged(body: Body, jump: int) -> bool:
    subprogram, dwarf = body.function.subprogram, body.function.binary.dwarf
    if subprogram is None or dwarf is None or not subprogram.owner.is_from_gcc:
        return False
    unit = subprogram.entry.unit
    statement = dwarf.statement_before(unit, jump)
    if statement is None:
        return False
    return any(statement[0] < join <= jump for join in _joins(body))


def _joins(body: Body) -> list[int]:
    """The instructions that can be reached in more than one way."""
    ways: dict[int, int] = {}
    for (start, _), scan in zip(body.function.ranges, body.scans, strict=True):
        resumed = {int(offset) for offset in scan.resumptions}
        for offset in map(int, scan.labels):
            ways[start + offset] = ways.get(start + offset, int(offset not in resumed)) + 1
    for branch in body.branches:
        if not branch.is_call and branch.target is not None and body.is_inside(branch.target):
            ways[branch.target] = 2
    return [address for address, count in ways.items() if count > 1]
