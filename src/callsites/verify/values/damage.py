"""What a callee really overwrites. With -fipa-ra, GCC counts on the registers that it leaves."""

from typing import Final, final

from callsites.dwarf.frame_rows import UNDEFINED
from callsites.index.binary import Binary
from callsites.index.layout import Piece
from callsites.index.module import ModuleIndex
from callsites.isa.scan import Branch
from callsites.verify.values.steps import STACK, Steps

_MOST_FUNCTIONS: Final = 200
_TLS_SEQUENCE_BYTES: Final = 32
_RETURN_THUNK: Final = "__x86_return_thunk"  # A jump to it stands for `ret`.


def saves(index: ModuleIndex, function: int, register: int) -> bool:
    """Whether the unwind table of the function at an address says that it keeps a register."""
    for row in index.binary.unwind.rows(function):
        rule = row.saved.get(register)
        if rule is not None and rule.kind != UNDEFINED:
            return True
    return False


def calls_tls_descriptor(binary: Binary, call: Branch, first: int) -> bool:
    """Whether a call, in code that starts at `first`, only finds a thread's variable.

    It keeps every register but that for the result, and compilers do not count it as a call.
    """
    start = max(first, call.end - _TLS_SEQUENCE_BYTES)
    code = binary.read(start, call.end - start)
    return binary.isa is not None and binary.isa.calls_tls_descriptor(code)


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
                if callee is not None and _RETURN_THUNK in callee.names:
                    continue
                target = branch.target if callee is None else callee.address
                if target is not None:
                    pending.append(target)
                elif branch.is_call and calls_tls_descriptor(binary, branch, piece.start):
                    continue
                elif branch.is_call or callee is not None:  # Any other may be a switch.
                    return True
        return False
