"""Functions that a compiler or linker has folded into one body, told apart from mere aliases."""

import re
from functools import cached_property

from callsites.dwarf import constants as dw
from callsites.dwarf.declarations import Declaration
from callsites.dwarf.parameters import signature_of
from callsites.index.binary import Binary
from callsites.index.functions import Function, Functions
from callsites.index.layout import owner_name
from callsites.index.names import function_name, is_mangled, symbol_stem
from callsites.objects.symbols import Symbol

# What C libraries put around a function's name to make an alias of it.
_DECORATION = re.compile(r"^_*(GI_+)?((libc|IO|new|interceptor|isoc\d\d)_+)*|(64|_2|_internal)$")


_CLONE = re.compile(r"\.(constprop|isra)\.")
_DERIVED = re.compile(r"\.(constprop|isra|part)\.")


def _source_name(symbol: str) -> str:
    """Equal for the variants of a constructor, and for a function's clones and versions."""
    if is_mangled(symbol):
        return function_name(symbol)
    return _DECORATION.sub("", symbol_stem(symbol) if symbol[:1] != "." else symbol)


def _without_suffix(symbol: str) -> str:
    """The symbol of the function from which a part or a clone was made."""
    return _DERIVED.split(owner_name(symbol) or symbol)[0]


def _is_spelling(name: str, symbol: str) -> bool:
    """Whether a name in DWARF is the symbol's. GCC gives internal C++ functions no linkage name."""
    if is_mangled(symbol) and not is_mangled(name):
        return f"::{function_name(symbol)}".partition("<")[0].endswith(
            f"::{name.partition('<')[0]}"
        )
    return _source_name(name) == _source_name(symbol)


class Twins:
    def __init__(self, binary: Binary, functions: Functions) -> None:
        self._binary = binary
        self._functions = functions
        self._known: dict[Function, list[str]] = {}

    @cached_property
    def _linker_may_fold(self) -> bool:
        return self._binary.main.may_fold_functions()

    def of(self, function: Function) -> list[str]:
        """The symbols or names of the functions that may share this body, if there are several."""
        if function not in self._known:
            self._known[function] = []  # A clone and its original may have been folded in turn.
            symbols = [each for each in (function.symbol, *function.symbols) if each]
            names = [s.name for s in symbols if not s.is_label and not self._is_alias(s, function)]
            none: list[Declaration] = []
            described = self._binary.unless_damaged(
                "its DWARF", lambda: self._described(function), none
            )
            distinct = {_source_name(name): _without_suffix(name) for name in reversed(names)}
            for name in [
                *(each.symbol_name or "" for each in described),
                *self._of_original(function),
            ]:
                if not any(_is_spelling(name, known) for known in distinct.values()):
                    distinct[_source_name(name)] = name
            self._known[function] = sorted(distinct.values()) if len(distinct) > 1 else []
        return self._known[function]

    def is_shared(self, function: Function) -> bool:
        """Whether it has twins, or was folded with a clone of itself that takes other arguments."""
        dwarf = self._binary.dwarf
        is_clone = {bool(_CLONE.search(symbol.name)) for symbol in function.symbols}
        if len(is_clone) > 1 or self.of(function):
            return True
        if dwarf is None or not self._linker_may_fold:
            return False
        return len(dwarf.subprograms_from(function.entry)) > 1

    def _of_original(self, function: Function) -> list[str]:
        """GCC folds before it clones or splits, so a clone serves all twins of its original."""
        derived = [each.name for each in function.symbols if _DERIVED.search(each.name)]
        if not derived:
            return []
        layout, name = self._binary.layout, symbol_stem(derived[0])
        starts = [start for found, start in layout.names_containing(name) if found == name]
        original = self._functions.at(starts[0]) if len(starts) == 1 else None
        return [] if original is None else self.of(original)

    def _is_alias(self, symbol: Symbol, function: Function) -> bool:
        """True only where something shows that the source has no body of this name."""
        dwarf, subprogram = self._binary.dwarf, function.subprogram
        if len(function.symbols) < 2 or is_mangled(symbol.name) or self._linker_may_fold:
            return False
        if dwarf is None or subprogram is None:
            if dwarf is not None and dwarf.subprogram_at(function.entry):  # It is assembly.
                return True
            # A compiler must keep apart two functions whose addresses other files can compare.
            return symbol is not function.symbol and all(
                each.is_global for each in function.symbols
            )
        if subprogram.owner.producer.startswith("GNU GIMPLE"):
            return False
        # Without link-time optimisation, a compiler folds within one unit.
        name, defined = symbol_stem(symbol.name), dwarf.definitions_in(subprogram.owner)
        return all(name not in (each.name, each.linkage_name) for each in defined)

    def _described(self, function: Function) -> list[Declaration]:
        """The twins that may have no symbol left, and that only DWARF still names."""
        dwarf, own = self._binary.dwarf, function.subprogram
        if dwarf is None or own is None:
            return []
        found: list[Declaration | None] = []
        if self._linker_may_fold:
            found += [dwarf.declaration(s.entry) for s in dwarf.subprograms_from(function.entry)]
        lost: list[Declaration | None] = []
        if self._linker_drops_symbols:
            rows = own.owner.discarded.get(own.ranges[0][1] - own.ranges[0][0], [])
            alike = [row for row in rows if own.owner.calls_alike(row, own.row)]
            lost += [dwarf.declaration(own.owner.entry(row)) for row in alike]
        # GCC makes a twin an alias, and drops the alias once all its callers use a clone.
        if own.owner.is_from_gcc and function.symbol and _CLONE.search(function.symbol.name):
            signature = signature_of(own.entry)
            lost += [
                each
                for each in dwarf.definitions_in(own.owner)
                if not any(map(each.entry.has, (dw.AT_low_pc, dw.AT_ranges, dw.AT_inline)))
                and signature_of(each.entry) == signature
            ]
        found += [each for each in lost if each and not self._has_code(each.symbol_name or "")]
        return [each for each in found if each and each.symbol_name]

    @cached_property
    def _linker_drops_symbols(self) -> bool:
        return self._binary.main.may_come_from(b"mold")

    def _has_code(self, name: str) -> bool:
        symbols = self._binary.layout.names_containing(name)
        return any(_is_spelling(name, symbol) for symbol, _ in symbols)

    def named_by(self, function: Function, origin: Declaration) -> str | None:
        """The one twin that a call's origin stands for."""
        if function.symbol and _DERIVED.search(function.symbol.name):
            return None  # Every call names the clone, whichever twin the source called.
        name = origin.symbol_name or ""
        found = [twin for twin in self.of(function) if _is_spelling(name, twin)]
        return found[0] if len(found) == 1 else None
