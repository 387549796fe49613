"""The namespaces, classes and functions within which an entry is declared."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from typing import Final

from callsites.dwarf import constants as dw
from callsites.dwarf.declarations import Declaration
from callsites.dwarf.units import Entry
from callsites.model import limits

Children = dict[tuple[int, int], Sequence[int]]
"""A memo of the offsets of entries, by the file and offset of their parent."""

_CPLUSPLUS: Final = (0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B)
_NAMESPACE: Final = 0x39
_CLASSES: Final = (0x02, 0x13, 0x17)


def scope_of(function: Declaration, memo: Children) -> str:
    """What stands before a C++ function's name, such as `shop::Cart::`."""
    entry = function.entry
    for _ in range(limits.REFERENCE_DEPTH):
        origin = entry.referred(entry.either(dw.AT_abstract_origin, dw.AT_specification))
        if origin is None:
            break
        entry = origin
    if entry.unit.root().number(dw.AT_language) not in _CPLUSPLUS:
        return ""
    parents = _parents(entry, memo)
    if function.is_external and all(parent.tag == _NAMESPACE for parent in parents):
        return ""  # It has C's linkage.
    scope = ""
    for parent in parents:
        name = parent.string(dw.AT_name)
        if parent.tag == _NAMESPACE:
            scope += f"{name or '(anonymous namespace)'}::"
        elif parent.tag in _CLASSES:
            is_closure = name is None or name.startswith("<lambda")
            scope += "{lambda}::" if is_closure else f"{name}::"
        elif parent.tag == dw.TAG_subprogram and parent.offset != entry.offset:
            declared = parent.referred(parent.either(dw.AT_abstract_origin, dw.AT_specification))
            if declared is not None and declared.offset < parent.offset:
                scope = scope_of(Declaration(declared, None), memo)
                name = name or declared.string(dw.AT_name)
            scope += f"{name}::" if name else ""
    return scope


def _parents(entry: Entry, memo: Children) -> list[Entry]:
    """Outermost first, without the unit."""
    unit, parents = entry.unit, list[Entry]()
    parent = unit.root()
    while len(parents) < limits.REFERENCE_DEPTH:
        key = (id(unit.file), parent.offset)
        if key not in memo:
            memo[key] = array("Q", [child.offset for child in parent.children()])
        offsets = memo[key]
        position = bisect_right(offsets, entry.offset)
        if not position or offsets[position - 1] == entry.offset:
            break
        parent = Entry(unit, offsets[position - 1])
        parents.append(parent)
    return parents
