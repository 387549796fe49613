"""What a callee really overwrites. With -fipa-ra, GCC counts on the registers that it leaves."""

from typing import Final, final

from callsites.dwarf.frame_rows import UNDEFINED
from callsites.index.layout import Piece
from callsites.index.module import ModuleIndex
from callsites.verify.values.steps import STACK, Steps

_MOST_FUNCTIONS: Final = 200


def saves(index: ModuleIndex, function: int, register: int) -> bool:
    """Whether the unwind table of the function at an address says that it keeps a register."""
    for row in index.binary.unwind.rows(function):
        rule = row.saved.get(register)
        if rule is not None and rule.kind != UNDEFINED:
            return True
    return False


@final
class Damage:
    def __init__(self, index: ModuleIndex, steps: Steps) -> None:
        self._index = index
        self._steps = steps
        self._known: dict[tuple[int, int], bool] = {}

    def overwrites(self, function: int, place: int) -> bool:
        """Whether it, or what it calls, is seen to write a register, STACK or OTHER_MEMORY.

        Code that is not in the module counts as writing everything.
        """
        if (function, place) not in self._known:
            self._known[function, place] = self._search(function, place)
        return self._known[function, place]

    def _search(self, function: int, place: int) -> bool:
        binary, pending = self._index.binary, [function]
        seen: set[Piece] = set()
        while pending and len(seen) < _MOST_FUNCTIONS:
            piece = binary.layout.piece_at(pending.pop())
            if piece is None or piece in seen or saves(self._index, piece.start, place):
                continue
            seen.add(piece)
            scan = binary.scan(piece.start, piece.end)
            code = binary.read(piece.start, piece.end - piece.start)
            starts = [int(start) for start in scan.starts]
            for start, end in zip(starts, [*starts[1:], len(code)], strict=False):
                if self._steps.at(code, start, end, piece.start + start).writes >> place & 1:
                    return True
            for branch in scan.branches:
                if branch.is_call and place == STACK:
                    return True
                callee = self._index.callees.of(branch)
                target = branch.target if callee is None else callee.address
                if target is not None:
                    pending.append(target)
                elif branch.is_call or callee is not None:  # Any other may be a switch.
                    return True
        return False
