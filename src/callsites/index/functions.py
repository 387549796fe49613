"""Function bodies: which pieces of code belong together.

A compiler may split a function's rare paths off into a part of their own. A jump to that part
looks like a tail call and is none, so each source of knowledge gets its turn to tell them apart:
DWARF, then the symbol's name, then, in a stripped file, the unwind table and the code.
"""

from collections.abc import Callable
from functools import cached_property
from typing import final

from callsites.dwarf.ranges import contains
from callsites.dwarf.subprograms import Subprogram
from callsites.index.binary import Binary
from callsites.index.layout import Piece, owner_name
from callsites.isa.scan import CALLS, Branch
from callsites.model.addresses import AddressRange
from callsites.objects.symbols import Symbol

_ARM64_PATCH_AREA = (b"\x1f\x20\x03\xd5", b"\x5f\x24\x03\xd5")  # nop, and bti c


@final
class Function:
    """One body, identified by its module and entry address. Folded twins are one function."""

    __slots__ = (
        *("_find_subprogram", "_subprogram", "binary", "dead_ends", "entry", "is_described"),
        *("ranges", "symbol", "symbols"),
    )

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
        self._subprogram = subprogram
        self._find_subprogram: Callable[[int], Subprogram | None] | None = None
        self.is_described = subprogram is not None
        """Whether it has a `subprogram`. To ask this reads no DWARF."""
        self.dead_ends = subprogram.dead_ends if subprogram else []
        self.symbols: list[Symbol] = piece.symbols if piece else []
        self.symbol = piece.symbol if piece else None

    @property
    def subprogram(self) -> Subprogram | None:
        """Its DWARF, if a compiler and not an assembler wrote that."""
        if self._find_subprogram is not None:
            self._subprogram, self._find_subprogram = self._find_subprogram(self.entry), None
        return self._subprogram

    def describe_later(self, find: Callable[[int], Subprogram | None]) -> None:
        """`find` gives the DWARF for its entry, once something asks for that."""
        self._find_subprogram, self.is_described = find, True

    def __contains__(self, address: int) -> bool:
        return contains(self.ranges, address)

    def __repr__(self) -> str:
        return f"<Function {self.symbol.name if self.symbol else '?'} at {self.entry:#x}>"


class Functions:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._by_entry: dict[int, Function] = {}
        self._owners: dict[Piece, Piece | None] = {}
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

    def recall(
        self, entry: int, ranges: list[AddressRange], dead_ends: list[int], addresses: list[int]
    ) -> Function:
        """Takes a compiled function that an earlier run has found `at` each of the addresses."""
        if entry not in self._by_entry:
            function = self._by_entry[entry] = Function(self._binary, entry, ranges, None)
            function.dead_ends = dead_ends
            function.describe_later(self._compiled_at)
        for piece in filter(None, map(self._binary.layout.piece_at, addresses)):
            self._by_piece.setdefault(piece, self._by_entry[entry])
        return self._by_entry[entry]

    def _subprogram_at(self, address: int) -> Subprogram | None:
        dwarf = self._binary.dwarf
        return dwarf.subprogram_at(address) if dwarf else None

    def _compiled_at(self, start: int) -> Subprogram | None:
        """The compiled function that has a range from exactly `start`.

        One that merely spans it has a stale size, as a thunk has after identical code folding.
        """
        found = self._subprogram_at(start)
        if found is None and (described := self._after_patch_area(start)) != start:
            found, start = self._subprogram_at(described), described
        if found is None or found.owner.is_assembly:
            return None
        return found if any(start == low for low, _ in found.ranges) else None

    def _after_patch_area(self, entry: int) -> int:
        """On arm64, GCC 12 starts a function's DWARF after the nops that leave room for a patch."""
        if self._binary.main.arch == "arm64":
            while self._binary.read(entry, 4) in _ARM64_PATCH_AREA:
                entry += 4
        return entry

    def _with_patch_area(self, start: int) -> int:
        piece = self._binary.layout.piece_at(start)
        is_late = piece is not None and piece.start < start == self._after_patch_area(piece.start)
        return piece.start if piece is not None and is_late else start

    def _entry_of(self, subprogram: Subprogram) -> int:
        """A rewriter may sort the ranges, so a symbol that names no part knows better."""
        if len(subprogram.ranges) > 1:
            for start, _ in subprogram.ranges:
                piece = self._binary.layout.piece_at(start)
                if piece and piece.symbol and owner_name(piece.symbol.name) is None:
                    return self._with_patch_area(start)
        return self._with_patch_area(subprogram.ranges[0][0])

    def _entry_of_piece(self, piece: Piece) -> int:
        if self.is_shared_part(piece.start):
            return piece.start
        subprogram = self._compiled_at(piece.start)
        if subprogram is not None:
            return self._entry_of(subprogram)
        owner = self._owner_by_name(piece) if piece.symbols else self._unnamed_owner(piece)
        return (owner or piece).start

    def _entered_at(self, entry: int) -> Function:
        if entry not in self._by_entry:
            subprogram = self._compiled_at(entry)
            ranges = self._ranges(entry, subprogram)
            if len(ranges) > 1:
                is_part = self.is_shared_part(entry)
                ranges = [
                    (start, end)
                    for start, end in ranges
                    if start == entry or not (is_part or self.is_shared_part(start))
                ]
            self._by_entry[entry] = Function(self._binary, entry, ranges, subprogram)
        return self._by_entry[entry]

    def _ranges(self, entry: int, subprogram: Subprogram | None) -> list[AddressRange]:
        layout = self._binary.layout
        piece = layout.piece_at(entry)
        if piece is not None and subprogram is None:
            parts = [
                *filter(self._owner_by_name, layout.named_parts(piece)),
                *self._unnamed_parts(piece),
            ]
            return [(part.start, part.end) for part in [piece, *parts]]
        subprogram = subprogram or self._subprogram_at(entry)
        ranges = []
        for start, end in subprogram.ranges if subprogram else []:
            start = self._with_patch_area(start)
            following = layout.pieces_in(start + 1, end)
            piece = layout.piece_at(start)
            ranges.append((start, piece.end if piece else following[0].start if following else end))
        return ranges

    @cached_property
    def _linker_may_fold(self) -> bool:
        return self._binary.main.may_fold_functions()

    def is_shared_part(self, start: int) -> bool:
        """Whether the linker folded the split-off parts of several functions into the code here.

        It counts as a function of its own, and a jump to it as no tail call.
        """
        piece, dwarf = self._binary.layout.piece_at(start), self._binary.dwarf
        if piece is None or not self._linker_may_fold:
            return False
        owner = self._binary.layout.named_owner(piece)
        if owner is not None:
            siblings = {symbol.name for symbol in owner.symbols}
            if any(owner_name(symbol.name) not in siblings for symbol in piece.symbols):
                return True
        entries = (
            {self._entry_of(each) for each in dwarf.subprograms_from(start)} if dwarf else set()
        )
        if entries or piece.symbols or not self.is_fragment(start):
            return len(entries) > 1
        references = self._binary.references
        return (
            references is not None
            and len(references.jumpers(piece, falling_through=False) or []) > 1
        )

    def _branches(self, piece: Piece) -> list[Branch]:
        return self._binary.scan(piece.start, piece.end).branches

    def _owner_by_name(self, part: Piece) -> Piece | None:
        owner = self._binary.layout.named_owner(part)
        # LLVM also outlines cold code into real functions, and names those `f.cold.1`.
        is_function = owner and part.symbols[0].name[-1].isdigit() and self._calls(owner, part)
        return None if is_function else owner

    def _calls(self, caller: Piece, callee: Piece) -> bool:
        return any(b.is_call and b.target == callee.start for b in self._branches(caller))

    def _unnamed_parts(self, piece: Piece) -> list[Piece]:
        if self._subprogram_at(piece.start) is not None:  # It is assembly, which no compiler split.
            return []
        layout, fde = self._binary.layout, self._binary.unwind.fde_after(piece.start)
        starts = [fde.start] if fde else []
        if self._is_stripped:
            starts += [b.target for b in self._branches(piece) if b.target and not b.is_call]
        near = dict.fromkeys(filter(None, map(layout.piece_at, starts)))
        return [part for part in near if not part.symbols and self._unnamed_owner(part) is piece]

    @cached_property
    def _is_stripped(self) -> bool:
        return not any(
            file and file.has_section(".symtab")
            for file in (self._binary.files.code, self._binary.files.debug)
        )

    @cached_property
    def _has_ordered_tables(self) -> bool:
        """Whether a part's FDE follows its owner's, as the compiler wrote them. mold sorts them."""
        return not self._binary.main.may_come_from(b"mold")

    def may_lack_parts(self, function: Function) -> bool:
        """Whether a part that only a jump table leads to would not be among its ranges."""
        return not function.is_described and self._is_stripped and not self._has_ordered_tables

    def is_fragment(self, address: int) -> bool:
        """Whether the code that starts here is entered with a frame already set up."""
        isa, row = self._binary.isa, self._binary.unwind.row_at(address)
        return bool(isa and row and (row.register, row.offset) != isa.ABI.frame_at_entry)

    def _unnamed_owner(self, part: Piece) -> Piece | None:
        if part not in self._owners:
            is_described = self._binary.isa is None or self._subprogram_at(part.start)
            self._owners[part] = None if is_described else self._find_owner(part)
        return self._owners[part]

    def _find_owner(self, part: Piece) -> Piece | None:
        """Only a part is entered with a frame set up, or by nothing but its owner's jumps."""
        before = self._described_before(part)
        if self.is_fragment(part.start):
            if before is not None and self._has_ordered_tables:
                return before
            owner = self._only_jumper(part)
            return None if owner is None or self.is_fragment(owner.start) else owner
        if self._has_ordered_tables:
            is_entered = before is not None and self._jumps(before, part)
            return before if is_entered and self._only_jumper(part) is before else None
        owner = self._only_jumper(part)
        if owner is None:
            return None
        # No function jumps into another's middle, and no compiler makes a conditional tail call
        # to one that never returns.
        crossing = [*self._jumps(owner, part), *self._jumps(part, owner)]
        is_inward = any(jump.target not in (owner.start, part.start) for jump in crossing)
        ends_in_call = self._binary.scan(part.start, part.end).ending == CALLS
        return owner if is_inward or (ends_in_call and crossing[0].is_conditional) else None

    def may_be_part_of(self, function: Function, jumper: Function) -> bool:
        """Whether what looks like a tail call between them may be a jump within one function."""
        layout = self._binary.layout
        if function.symbols or function.subprogram or self._has_ordered_tables:
            return False
        part = layout.piece_at(function.entry)
        return part is not None and self._only_jumper(part) is layout.piece_at(jumper.entry)

    def _described_before(self, part: Piece) -> Piece | None:
        """The piece whose FDE comes just before this one's, though its code lies elsewhere."""
        layout, fde = self._binary.layout, self._binary.unwind.fde_before(part.start)
        owner = fde and layout.piece_at(fde.start)
        if owner is None or (
            owner.end <= part.start and not layout.pieces_in(owner.end, part.start)
        ):
            return None
        return owner

    def _jumps(self, source: Piece, target: Piece) -> list[Branch]:
        jumps = (branch for branch in self._branches(source) if not branch.is_call)
        return [jump for jump in jumps if target.start <= (jump.target or 0) < target.end]

    def _only_jumper(self, piece: Piece) -> Piece | None:
        found = self._binary.references
        is_function = found and (found.is_taken(piece.start) or found.is_called(piece.start))
        if found is None or (is_function and not self.is_fragment(piece.start)):
            return None
        # The part before it in the cold section may end in a call that does not return.
        jumpers = found.jumpers(piece, falling_through=False) or []
        return jumpers[0] if len(jumpers) == 1 else None
