"""What a function is called, gathered along its chain of abstract origins and specifications."""

from typing import final

from callsites.dwarf import constants as dw
from callsites.dwarf.units import Entry, Unit
from callsites.model import limits
from callsites.model.errors import DamagedDataError


@final
class Declaration:
    def __init__(self, entry: Entry, inherited: "Declaration | None") -> None:
        self.entry = entry
        self.name: str | None = entry.string(dw.AT_name)
        linkage_name = entry.either(dw.AT_linkage_name, dw.AT_MIPS_linkage_name)
        self.linkage_name: str | None = entry.string(linkage_name)
        self.is_external: bool = entry.flag(dw.AT_external)
        self.placed_by: Entry | None = entry if entry.has(dw.AT_decl_file) else None
        """The entry that names the source file, by an index into its own unit's table."""
        self._is_declaration: bool = entry.flag(dw.AT_declaration)
        if inherited is not None:
            # With LTO, GCC refers to a declaration through an entry that has only its origin.
            if entry.names == [dw.AT_abstract_origin] and inherited._is_declaration:
                self._is_declaration = True
            self.name = self.name or inherited.name
            self.linkage_name = self.linkage_name or inherited.linkage_name
            self.is_external = self.is_external or inherited.is_external
            self.placed_by = self.placed_by or inherited.placed_by

    @property
    def symbol_name(self) -> str | None:
        return self.linkage_name or self.name

    @property
    def is_function(self) -> bool:
        return self.entry.tag == dw.TAG_subprogram

    @property
    def is_definition(self) -> bool:
        return self.is_function and not self._is_declaration


@final
class Declarations:
    """A memo: thousands of call sites and inlined calls share one origin."""

    def __init__(self) -> None:
        self._known: dict[Unit, dict[int, Declaration]] = {}

    def at(self, unit: Unit, offset: int, depth: int = 0) -> Declaration:
        known = self._known.get(unit)
        if known is None:
            known = self._known[unit] = {}
        declaration = known.get(offset)
        if declaration is None:
            declaration = known[offset] = self.of(Entry(unit, offset), depth)
        return declaration

    def forget(self, unit: Unit) -> None:
        self._known.pop(unit, None)

    def of(self, entry: Entry, depth: int = 0) -> Declaration:
        if depth > limits.REFERENCE_DEPTH:
            raise DamagedDataError(f"the origins of the entry at {entry.offset:#x} do not end")
        origin = entry.reference(entry.either(dw.AT_abstract_origin, dw.AT_specification))
        inherited = None if origin is None else self.at(origin[0], origin[1], depth + 1)
        return Declaration(entry, inherited)


def described_by(entry: Entry, attribute: int) -> Entry:
    """The first entry, along a chain of origins and specifications, that has the attribute."""
    for _ in range(limits.REFERENCE_DEPTH):
        origin = entry.referred(entry.either(dw.AT_abstract_origin, dw.AT_specification))
        if entry.has(attribute) or origin is None:
            break
        entry = origin
    return entry
