"""Functions that a compiler or linker has folded into one body, told apart from mere aliases."""

import re
from functools import cached_property

from callsites.dwarf.declarations import Declaration
from callsites.index.binary import Binary
from callsites.index.functions import Function
from callsites.index.names import function_name, is_mangled, symbol_stem
from callsites.objects.symbols import Symbol

# What C libraries put around a function's name to make an alias of it.
_DECORATION = re.compile(r"^_*(GI_+)?((libc|IO|new|interceptor|isoc\d\d)_+)*|(64|_2|_internal)$")


def _source_name(symbol: str) -> str:
    """Equal for the variants of a constructor, and for a function's clones and versions."""
    if is_mangled(symbol):
        return function_name(symbol)
    return _DECORATION.sub("", symbol_stem(symbol) if symbol[:1] != "." else symbol)


class Twins:
    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._known: dict[Function, list[str]] = {}

    @cached_property
    def _linker_may_fold(self) -> bool:
        return self._binary.main.may_fold_functions()

    def of(self, function: Function) -> list[str]:
        """The symbols of the source functions that may share this body, if there are several."""
        if len(function.symbols) < 2:
            return []
        if function not in self._known:
            distinct: dict[str, str] = {}
            for symbol in [function.symbol, *function.symbols]:
                if symbol and not symbol.is_label and not self._is_alias(symbol, function):
                    distinct.setdefault(_source_name(symbol.name), symbol.name)
            self._known[function] = sorted(distinct.values()) if len(distinct) > 1 else []
        return self._known[function]

    def _is_alias(self, symbol: Symbol, function: Function) -> bool:
        """True only where something shows that the source has no body of this name."""
        dwarf, subprogram = self._binary.dwarf, function.subprogram
        if is_mangled(symbol.name) or self._linker_may_fold:
            return False
        if dwarf is None or subprogram is None:
            # A compiler must keep apart two functions whose addresses other files can compare.
            return (
                symbol.is_global and symbol is not function.symbol and not self._has_local(function)
            )
        if subprogram.owner.producer.startswith("GNU GIMPLE"):
            return False
        # A compiler folds within one unit.
        return symbol_stem(symbol.name) not in dwarf.defined_names(subprogram.owner.unit)

    @staticmethod
    def _has_local(function: Function) -> bool:
        return any(not symbol.is_global for symbol in function.symbols)

    def named_by(self, function: Function, origin: Declaration) -> str | None:
        """The one twin that a call's origin stands for."""
        name = origin.symbol_name or ""
        # GCC gives internal C++ functions no linkage name.
        found = [
            twin
            for twin in self.of(function)
            if _source_name(twin) == _source_name(name)
            or (not is_mangled(name) and function_name(twin).endswith(f"::{name}"))
        ]
        return found[0] if len(found) == 1 else None
