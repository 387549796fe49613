"""What a branch's target is called, from symbols alone, so that whole binaries can be asked."""

from typing import final

from callsites.index.binary import Binary
from callsites.index.destinations import BranchTargets
from callsites.isa.scan import Branch
from callsites.model import limits
from callsites.objects.base import Import


@final
class Callee:
    def __init__(self, address: int | None, names: list[str], version: str | None = None) -> None:
        self.address = address
        """None if it is imported. For an IFUNC, its resolver."""
        self.names = names
        """Every symbol that it has, the best known first."""
        self.version = version
        """That of the symbol, if it is imported."""


@final
class Callees:
    def __init__(self, binary: Binary, resolver: BranchTargets) -> None:
        self._binary = binary
        self._resolver = resolver
        self._by_target: dict[int, Callee | None] = {}
        self._by_slot: dict[int, Callee | None] = {}

    def of(self, branch: Branch, depth: int = 0) -> Callee | None:
        """Seen through stubs. None if it is not known, or is no function's start."""
        target, slot = branch.target, branch.slot
        if target is not None:
            if target not in self._by_target:
                self._by_target[target] = self._at(target, depth)
            return self._by_target[target]
        if slot is not None and slot not in self._by_slot:
            self._by_slot[slot] = self._through(slot, depth)
        return None if slot is None else self._by_slot[slot]

    def _at(self, address: int, depth: int) -> Callee | None:
        jump = self._resolver.stub_jump(address)
        if jump is not None:
            return self.of(jump, depth + 1) if depth < limits.STUB_DEPTH else None
        piece = self._binary.layout.piece_at(address)
        if piece is None or piece.start != address:
            return None
        best = piece.symbol
        others = [symbol.name for symbol in piece.symbols if symbol is not best]
        return Callee(address, [] if best is None else [best.name, *others])

    def _through(self, slot: int, depth: int) -> Callee | None:
        section = self._binary.main.section_at(slot)
        value = self._binary.slot_value(slot) if section is not None and section.constant else None
        if value is None or depth >= limits.STUB_DEPTH:
            return None
        if isinstance(value, Import):
            return Callee(None, [value.name], value.version)
        return self._at(value.address, depth + 1)
