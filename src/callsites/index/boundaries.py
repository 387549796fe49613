"""Where functions start within code that no table divides, worked out from its branches."""

from bisect import bisect_right
from typing import Final

from callsites.isa.scan import Scan

_NOT_YET: Final = -1


def call_targets(scan: Scan) -> list[int]:
    """32-bit x86 code calls the next instruction to learn its own address. That is left out."""
    targets: list[int] = []
    for branch in scan.branches:
        target = branch.target
        if branch.is_call and target is not None and target != branch.end:
            targets.append(target)
    return targets


def jump_targets(scan: Scan) -> list[int]:
    """Of the jumps that leave the scanned code."""
    targets: list[int] = []
    for branch in scan.branches:
        target = branch.target
        if not branch.is_call and target is not None:
            targets.append(target)
    return targets


def function_starts(scan: Scan, start: int, is_strict: bool) -> list[int]:
    """The starts of the functions in code that begins with one, as far as its jumps part them.

    A function ends where its code stops and no jump leads past that place, either way. An indirect
    jump could lead anywhere, so if `is_strict`, nothing is parted after one.
    """
    jumps = [(int(scan.label_sources[n]), int(scan.labels[n])) for n in range(len(scan.labels))]
    unparted = [b.address - start for b in scan.branches if not b.is_call and b.target is None]
    starts = [0]
    reach, next_jump = _NOT_YET, 0
    for each in scan.resumptions:
        place = int(each)
        if is_strict and unparted and unparted[0] < place:
            break
        while next_jump < len(jumps) and jumps[next_jump][0] < place:
            reach = max(reach, jumps[next_jump][1])
            next_jump += 1
        if reach < place:
            starts.append(place)
    # Only a function's own code jumps back into its middle. A jump to its start is a tail call.
    kept: list[int] = []
    next_start = 0
    for source, target in jumps:
        while next_start < len(starts) and starts[next_start] <= source:
            kept.append(starts[next_start])
            next_start += 1
        owner = bisect_right(kept, target) - 1
        if kept[owner] != target:
            del kept[owner + 1 :]
    return [start + offset for offset in kept + starts[next_start:]]
