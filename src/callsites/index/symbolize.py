"""From an address to names, lines and inlined calls."""

import os
import re
from functools import partial
from weakref import WeakKeyDictionary

from callsites.dwarf.declarations import Declaration
from callsites.dwarf.scopes import Children, scope_of
from callsites.index.binary import Binary
from callsites.index.functions import Function
from callsites.index.names import function_name, is_mangled, role_of
from callsites.model.frames import PART_ROLE
from callsites.model.report import Source
from callsites.objects.base import ObjectFile
from callsites.objects.symbols import Symbol

_children: WeakKeyDictionary[Binary, Children] = WeakKeyDictionary()


def _named(symbol: str | None, plain_name: str | None) -> Source:
    if symbol is not None and is_mangled(symbol):
        return Source(function_name(symbol), symbol=symbol)
    # A C function's linkage name is an assembler alias, such as glibc's `__GI_abort`.
    return Source(plain_name or symbol)


def name_of_declaration(declaration: Declaration | None) -> Source:
    return _named(declaration.linkage_name, declaration.name) if declaration else Source()


def name_of_symbol(symbol: str) -> Source:
    return _named(symbol, symbol)


def name_of_body(own: Symbol | None, declaration: Declaration | None) -> Source:
    """GCC gives internal C++ functions no linkage name; only their symbols have their scope."""
    name = name_of_declaration(declaration)
    symbol = own.name if own else None
    if symbol is not None and name.symbol is None and (is_mangled(symbol) or not name.function):
        return name_of_symbol(symbol)
    return name


def declaration_of(function: Function) -> Declaration | None:
    dwarf = function.binary.dwarf
    subprogram = function.subprogram or (dwarf and dwarf.subprogram_at(function.entry))
    if dwarf is None or subprogram is None or not _describes(subprogram.ranges, function):
        return None
    return dwarf.declaration(subprogram.entry)


def _describes(ranges: list[tuple[int, int]], function: Function) -> bool:
    """A range that starts in some other function only overlaps this one by a stale size."""
    return any(start in function for start, _ in ranges)


def describe_function(function: Function) -> Source:
    """Its name and file, for when no place within it is known."""
    declaration, dwarf = declaration_of(function), function.binary.dwarf
    file = dwarf.file_of(declaration) if dwarf and declaration else None
    return name_of_body(function.symbol, declaration)._replace(file=file)


def _inlined_name(binary: Binary, declaration: Declaration | None) -> Source:
    """An inlined call has no symbol, so without a linkage name DWARF's tree gives its scope."""
    name = name_of_declaration(declaration)
    if declaration is None or declaration.linkage_name or not name.function:
        return name
    read = partial(scope_of, declaration, _children.setdefault(binary, {}))
    return Source(binary.unless_damaged("its scopes", read, "") + name.function)


def describe_address(function: Function, address: int) -> list[Source]:
    """The calls inlined at `address`, innermost first, then the function itself."""
    dwarf = function.binary.dwarf
    subprogram = dwarf and dwarf.subprogram_at(address)
    if dwarf is None or (subprogram and not _describes(subprogram.ranges, function)):
        return [name_of_body(function.symbol, None)]
    scopes = dwarf.scopes_at(address)
    if not scopes:
        return [name_of_body(function.symbol, None)]
    names = [_inlined_name(function.binary, scope.function) for scope in scopes[:-1]]
    for depth in range(len(names)):
        if scopes[depth].is_second_half_of(scopes[depth + 1]):
            names[depth] = names[depth]._replace(role=PART_ROLE)
    names.append(name_of_body(function.symbol, scopes[-1].function))
    return [
        name._replace(file=scope.file, line=scope.line or None, column=scope.column or None)
        for name, scope in zip(names, scopes, strict=True)
    ]


def role_of_function(function: Function) -> str | None:
    """Its `Frame.role`, if the compiler made or split this function and all that share its code."""
    roles = [role_of(symbol.name) for symbol in function.symbols]
    return roles[0] if roles and None not in roles else None


def label(function: Function) -> str:
    """What to call a function in a message."""
    name = name_of_body(function.symbol, declaration_of(function)).function
    return name or f"{os.path.basename(function.binary.main.path)}+{function.entry:#x}"


def as_written(text: str, file: ObjectFile) -> str:
    """The text with offsets in place of the addresses that we gave to an object's sections."""
    return re.sub(r"0x[0-9a-f]{8}\b", lambda m: hex(file.as_written(int(m[0], 16))[0]), text)
