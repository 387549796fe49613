"""Calls that inline assembly makes. The compiler does not know of them, so it owes no entry."""

import re

from callsites.dwarf import constants as dw
from callsites.dwarf.subprograms import UnitFunctions
from callsites.index.callees import Callee
from callsites.index.names import is_mangled, symbol_stem
from callsites.isa.scan import Branch
from callsites.verify.code import MachineCode

# Further calls, and moves between registers that pass their arguments.
_CALLS_THEN_POP_RSP = rb"(?:\xe8....|[\x48\x4c]\x89[\xc0-\xff])*\x5c"
_MOST_BYTES_ON_STACK = 24


def is_from_assembly(branch: Branch, unit: UnitFunctions, code: MachineCode) -> bool:
    """DWARF does not mark inline assembly, so this goes by what no compiler would have done."""
    callee = code.callee(branch)
    if branch.is_call and code.arch == "x86_64" and _is_on_another_stack(branch, code):
        return True
    # GCC declares every function that it calls, though with LTO in another unit.
    if unit.is_from_gcc and not unit.producer.startswith("GNU GIMPLE") and callee is not None:
        is_plain_name = bool(callee.names) and not any(is_mangled(name) for name in callee.names)
        return is_plain_name and not is_declared(callee, unit, code)
    # GCC counts its own calls. The ones that it misses in a kernel go through tables to be patched.
    if unit.is_from_gcc and branch.slot is not None and callee is None:
        return branch.is_call
    is_near = callee is not None and callee.address is not None and unit.is_from_gcc
    return branch.is_call and not is_near and _is_in_leaf_frame(branch, code)


def _is_on_another_stack(call: Branch, code: MachineCode) -> bool:
    """The stack pointer is popped after it, as when Linux leaves the stack for interrupts."""
    following = code.index.binary.read(call.end, _MOST_BYTES_ON_STACK)
    return re.match(_CALLS_THEN_POP_RSP, following, re.S) is not None


def _is_in_leaf_frame(call: Branch, code: MachineCode) -> bool:
    """The compiler has made no frame, as it must before a call of its own."""
    abi, row = code.abi, code.index.binary.unwind.row_at(call.address)
    return abi is not None and row is not None and (row.register, row.offset) == abi.frame_at_entry


def is_declared(callee: Callee, unit: UnitFunctions, code: MachineCode) -> bool:
    """Whether a unit defines the function, or declares it outside any class or namespace."""
    if callee.address is not None and unit.by_address.covering(callee.address):
        return True
    names = [symbol_stem(name) for name in callee.names if not name.startswith(("_ZN", "_ZS"))]
    if not names:  # To search every class and namespace would take longer than the whole audit.
        return False
    if code.declared is None or code.declared[0] is not unit:
        code.declared = (unit, _declared_names(unit, code))
    return any(name in code.declared[1] for name in names)


def _declared_names(unit: UnitFunctions, code: MachineCode) -> set[str]:
    dwarf, names = code.index.binary.dwarf, set[str]()
    for entry in unit.unit.root().children():
        is_function = entry.tag == dw.TAG_subprogram
        declaration = dwarf.declaration(entry) if dwarf is not None and is_function else None
        if declaration is not None:
            names.add((declaration.name or "").removeprefix("__builtin_"))
            names.add((declaration.linkage_name or "").lstrip("*\x01"))
    return names
