"""Keeps in the cache what a search needs of the functions behind one that jumps to very many.

A search through such a dispatcher, as a kernel has for its system calls, meets all of them. To
learn their bounds again would mean reading the DWARF of hundreds of units, and most lead nowhere.
"""

from array import array
from collections.abc import Iterator
from itertools import chain, islice

from callsites.index.functions import Function
from callsites.index.transfers import Body

_FEWEST_TARGETS = 64
_MOST_FUNCTIONS = 4096


def recall_functions_behind(body: Body) -> list[Function]:
    """Makes them known to the module, if the body is a dispatcher's. Gives those without exits."""
    function, functions = body.function, body.module.functions
    is_large = function.is_described and len(body.branches) >= _FEWEST_TARGETS
    if not is_large or len(_jump_targets(body)) < _FEWEST_TARGETS:
        return []
    (table,) = function.binary.tables(f"behind {function.entry:x}", lambda: [_flattened(body)])
    numbers, without_exits = iter(memoryview(table).cast("Q")), []
    for entry in numbers:
        has_exits = next(numbers)
        bounds, dead_ends, targets = _counted(numbers), _counted(numbers), _counted(numbers)
        ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
        recalled = functions.recall(entry, ranges, dead_ends, targets)
        if not has_exits:
            without_exits.append(recalled)
    return without_exits


def _jump_targets(body: Body) -> set[int]:
    jumps = (branch for branch in body.branches if not branch.is_call)
    return {jump.target for jump in jumps if jump.target is not None and body.account.leaves(jump)}


def _flattened(dispatcher: Body) -> bytes:
    """For each function: its entry, whether it has exits, and three lists after their lengths.

    The lists are its ranges' bounds, its dead ends, and the addresses at which jumps enter it.
    """
    module, pending = dispatcher.module, [dispatcher.function]
    entered_at: dict[Function, set[int]] = {}
    for jumper in islice(pending, _MOST_FUNCTIONS):
        for target in sorted(_jump_targets(module.body(jumper))):
            function = module.functions.at(target)
            # What has no DWARF today may have some once a missing file has turned up.
            if function is not None and function.is_described:
                if function not in entered_at:
                    pending.append(function)
                entered_at.setdefault(function, set()).add(target)
    numbers = array("Q")
    for function, targets in entered_at.items():
        numbers.extend([function.entry, bool(module.body(function).exits)])
        for values in ([*chain(*function.ranges)], function.dead_ends, sorted(targets)):
            numbers.extend([len(values), *values])
    return numbers.tobytes()


def _counted(numbers: Iterator[int]) -> list[int]:
    return list(islice(numbers, next(numbers)))
