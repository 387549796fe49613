"""Whether a branch's target is the function that an entry names, under any of its names."""

import re
from typing import Final

from callsites.dwarf.declarations import Declaration
from callsites.dwarf.subprograms import UnitFunctions
from callsites.index.callees import Callee
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name, is_mangled, symbol_stem

# DWARF names a constructor or destructor by one of its variants, and the code calls another.
_VARIANT: Final = re.compile(r"(?<=[CD])[0-5](?=[EIB])|(?<=CI)[1-5]")


def is_another_function(
    origin: Declaration, callee: Callee, unit: UnitFunctions, index: ModuleIndex
) -> bool:
    """True only if both are known, and differ. The cheap tests come first."""
    name, dwarf = origin.symbol_name, index.binary.dwarf
    if name is None or dwarf is None or name in callee.names:
        return False
    address = dwarf.address_of(origin)
    if address is not None and address == callee.address:
        return False
    if any(_is_spelling_of(origin, symbol_stem(symbol)) for symbol in callee.names):
        return False
    described = None
    if callee.address is not None:
        nearby = unit.by_address.covering(callee.address)
        subprogram = nearby[0] if nearby else dwarf.subprogram_at(callee.address)
        described = None if subprogram is None else dwarf.declaration(subprogram.entry)
    if described is not None and _are_one(origin, described):
        return False
    may_be_folded = index.binary.main.may_fold_functions()
    if not callee.names:  # Only a symbol would show that the origin is an alias of it.
        return address is not None and described is not None and not may_be_folded
    if address is not None or index.has_function_named(name):
        return True
    # No symbol has the origin's name. A C declaration may be redirected to any other, as glibc's
    # headers do, and the symbol of a folded function may have been stripped.
    return not may_be_folded and (origin.is_definition or is_mangled(name))


def _is_spelling_of(origin: Declaration, symbol: str) -> bool:
    linkage_name, name = origin.linkage_name, origin.name or ""
    if linkage_name is not None and is_mangled(linkage_name):
        return _VARIANT.sub("", symbol_stem(linkage_name)) == _VARIANT.sub("", symbol)
    if is_mangled(symbol):  # GCC gives internal C++ functions no linkage name.
        return _unqualified(function_name(symbol)) == _unqualified(name)
    plain = name.removeprefix("__builtin_")
    symbol = re.sub(r"^_+interceptor_(trampoline_)?", "", symbol)
    spellings = (linkage_name, plain, f"__wrap_{plain}", plain.removeprefix("__real_"))
    return symbol in spellings or symbol == symbol_stem((linkage_name or "").lstrip("*\x01"))


def _unqualified(name: str) -> str:
    """The last part of a C++ name. Template arguments go, since tools spell them differently."""
    head, operator, _ = name.rpartition("operator")
    if operator and head[-1:] in ("", ":"):
        return operator
    while (shorter := re.sub(r"<[^<>]*>|\[abi:\w+\]", "", name)) != name:
        name = shorter
    return name.rpartition("::")[2]


def _are_one(origin: Declaration, described: Declaration) -> bool:
    if origin.linkage_name is not None and described.linkage_name is not None:
        return _is_spelling_of(origin, symbol_stem(described.linkage_name))
    return origin.name == described.name
