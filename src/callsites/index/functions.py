"""Function bodies: which pieces of code belong together.

A compiler may split a function's rare paths off into a part of their own. A jump to that part
looks like a tail call and is none, so each source of knowledge gets its turn to tell them apart:
DWARF, then the symbol's name, then, in a stripped file, the order of the unwind table.
"""

from typing import final

from callsites.dwarf.ranges import contains
from callsites.dwarf.subprograms import Subprogram
from callsites.index.binary import Binary
from callsites.index.layout import Piece, owner_name
from callsites.isa.scan import Branch
from callsites.model.addresses import AddressRange
from callsites.objects.symbols import Symbol


@final
class Function:
    """One body, identified by its module and entry address. Folded twins are one function."""

    __slots__ = ("binary", "entry", "ranges", "subprogram", "symbol", "symbols")

    def __init__(
        self,
        binary: Binary,
        entry: int,
        ranges: list[AddressRange],
        subprogram: Subprogram | None,
    ) -> None:
        piece = binary.layout.piece_at(entry)
        self.binary = binary
        self.entry = entry
        self.ranges = ranges
        self.subprogram = subprogram
        """Its DWARF, if a compiler and not an assembler wrote that."""
        self.symbols: list[Symbol] = piece.symbols if piece else []
        self.symbol = piece.symbol if piece else None

    def __contains__(self, address: int) -> bool:
        return contains(self.ranges, address)

    def __repr__(self) -> str:
        return f"<Function {self.symbol.name if self.symbol else '?'} at {self.entry:#x}>"


class Functions:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._by_entry: dict[int, Function] = {}
        self._by_piece: dict[Piece, Function] = {}

    def at(self, address: int) -> Function | None:
        piece = self._binary.layout.piece_at(address)
        if piece is None:
            subprogram = self._subprogram_at(address)
            function = subprogram and self._entered_at(self._entry_of(subprogram))
            return function if function and address in function else None
        if piece not in self._by_piece:
            function = self._entered_at(self._entry_of_piece(piece))
            owned = piece.start in function
            self._by_piece[piece] = function if owned else self._entered_at(piece.start)
        return self._by_piece[piece]

    def _subprogram_at(self, address: int) -> Subprogram | None:
        dwarf = self._binary.dwarf
        return dwarf.subprogram_at(address) if dwarf else None

    def _compiled_at(self, start: int) -> Subprogram | None:
        """The compiled function that has a range from exactly `start`.

        One that merely spans it has a stale size, as a thunk has after identical code folding.
        """
        found = self._subprogram_at(start)
        if found is None or found.owner.is_assembly:
            return None
        return found if any(start == low for low, _ in found.ranges) else None

    def _entry_of(self, subprogram: Subprogram) -> int:
        """A rewriter may sort the ranges, so a symbol that names no part knows better."""
        if len(subprogram.ranges) > 1:
            for start, _ in subprogram.ranges:
                piece = self._binary.layout.piece_at(start)
                if piece and piece.symbol and owner_name(piece.symbol.name) is None:
                    return start
        return subprogram.ranges[0][0]

    def _entry_of_piece(self, piece: Piece) -> int:
        subprogram = self._compiled_at(piece.start)
        if subprogram is not None:
            return self._entry_of(subprogram)
        owner = self._owner_by_name(piece) if piece.symbols else self._owner_by_order(piece)
        return (owner or piece).start

    def _entered_at(self, entry: int) -> Function:
        if entry not in self._by_entry:
            subprogram = self._compiled_at(entry)
            self._by_entry[entry] = Function(
                self._binary, entry, self._ranges(entry, subprogram), subprogram
            )
        return self._by_entry[entry]

    def _ranges(self, entry: int, subprogram: Subprogram | None) -> list[AddressRange]:
        layout = self._binary.layout
        piece = layout.piece_at(entry)
        if piece is not None and subprogram is None:
            parts = [
                *filter(self._owner_by_name, layout.named_parts(piece)),
                *self._parts_by_order(piece),
            ]
            return [(part.start, part.end) for part in [piece, *parts]]
        subprogram = subprogram or self._subprogram_at(entry)
        ranges = []
        for start, end in subprogram.ranges if subprogram else []:
            following = layout.pieces_in(start + 1, end)
            piece = layout.piece_at(start)
            ranges.append((start, piece.end if piece else following[0].start if following else end))
        return ranges

    def _branches(self, piece: Piece) -> list[Branch]:
        return self._binary.scan(piece.start, piece.end).branches

    def _owner_by_name(self, part: Piece) -> Piece | None:
        owner = self._binary.layout.named_owner(part)
        # LLVM also outlines cold code into real functions, and names those `f.cold.1`.
        is_function = owner and part.symbols[0].name[-1].isdigit() and self._calls(owner, part)
        return None if is_function else owner

    def _calls(self, caller: Piece, callee: Piece) -> bool:
        return any(b.is_call and b.target == callee.start for b in self._branches(caller))

    def _parts_by_order(self, piece: Piece) -> list[Piece]:
        if self._subprogram_at(piece.start) is not None:  # It is assembly, which no compiler split.
            return []
        fde = self._binary.unwind.fde_after(piece.start)
        part = fde and self._binary.layout.piece_at(fde.start)
        return [part] if part and not part.symbols and self._owner_by_order(part) is piece else []

    def _owner_by_order(self, piece: Piece) -> Piece | None:
        """A part's FDE follows its owner's, while its code is in another section.

        So it is for a function that was declared cold, but only a part is entered with a frame
        already set up, or by nothing else than its owner's jumps.
        """
        binary = self._binary
        fde = binary.unwind.fde_before(piece.start)
        owner = fde and binary.layout.piece_at(fde.start)
        if owner is None or binary.isa is None or self._subprogram_at(piece.start):
            return None
        if owner.end <= piece.start and not binary.layout.pieces_in(owner.end, piece.start):
            return None
        rows = [row for row in binary.unwind.rows(piece.start) if row.address == piece.start]
        if rows and (rows[-1].register, rows[-1].offset) != binary.isa.ABI.frame_at_entry:
            return owner
        jumps = (b.target for b in self._branches(owner) if not b.is_call and b.target)
        if not any(piece.start <= target < piece.end for target in jumps):
            return None
        found = binary.references
        if found is None or found.is_taken(piece) or found.is_called(piece):
            return None
        # The part before it in the cold section may end in a call that does not return.
        jumpers = found.jumpers(piece, falling_through=False)
        return owner if jumpers == [owner] else None
