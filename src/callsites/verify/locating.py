"""From a rule's violation to a finding that names its function, line and instruction."""

import posixpath
import re
from functools import lru_cache
from typing import Final

from callsites.dwarf.debug_info import DebugInfo
from callsites.dwarf.ranges import contains
from callsites.index.symbolize import as_written, name_of_body, name_of_declaration
from callsites.model.findings import Finding
from callsites.verify.known.catalogue import identify
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation

_SYSTEM_HEADERS: Final = (
    r"^/usr/(local/|[\w-]+-linux-\w+/)?include/|/include/([\w-]+/)?c\+\+/|/lib(64)?/(gcc|clang)/"
    r"|(\.sdk|/sysroot)/(usr|System)/|^/rustc/"
)


def name_routine(routine: Routine, dwarf: DebugInfo) -> tuple[str | None, str | None]:
    """Its name, and the name of the file that defines it."""
    if routine.naming is None:
        routine.naming = _naming(routine, dwarf)
    return routine.naming


def _naming(routine: Routine, dwarf: DebugInfo) -> tuple[str | None, str | None]:
    declaration = None if routine.entry is None else dwarf.declaration(routine.entry)
    layout = routine.code.index.binary.layout
    piece = layout.piece_at(routine.ranges[0][0]) if routine.ranges else None
    # Of folded functions, the symbol may be another's.
    symbol = piece.symbol if piece is not None and len(piece.symbols) == 1 else None
    file = None if declaration is None else dwarf.file_of(declaration)
    return name_of_body(symbol, declaration).function, file and posixpath.basename(file)


def _users_place(address: int, dwarf: DebugInfo) -> tuple[str | None, int | None]:
    """The innermost of the inlined calls at an address that lies in no system header."""
    for scope in dwarf.scopes_at(address):
        if scope.file is not None and not _is_system_header(scope.file):
            return scope.file, scope.line or None
    return None, None


@lru_cache(maxsize=1024)
def _is_system_header(path: str) -> bool:
    return re.search(_SYSTEM_HEADERS, posixpath.normpath(path)) is not None


def locate(
    violation: Violation, rule: Rule, routine: Routine, dwarf: DebugInfo, places_known: bool
) -> Finding:
    """Unless it `places_known`, a known fault gets no line or instruction, which take long."""
    known = identify(violation, rule, routine)
    is_placed = places_known or known is None
    site, branch, code = violation.site, violation.branch, routine.code
    entry = routine.entry if site is None else site.entry
    callee = None if site is None else name_of_declaration(site.origin).function
    callee = callee and callee.removeprefix("__builtin_")
    instruction: str | None = None
    if branch is not None:
        address: int | None = branch.address
        within: int | None = branch.address
        target = code.callee_name(branch)
        if is_placed:
            instruction = code.instruction_at(branch.address, branch.end - branch.address)
        if instruction is not None and target is not None:
            instruction += f" <{target}>"
        callee = callee or target
    elif site is not None:
        address = site.call.return_pc if site.call.call_pc is None else site.call.call_pc
        within = site.address
        start = None if within is None else routine.instruction_holding(within)
        instruction = None if start is None else code.instruction_at(start)
    else:
        address = within = routine.ranges[0][0] if routine.ranges else None
    if routine.ranges and (within is None or not contains(routine.ranges, within)):
        within = routine.ranges[0][0]
    place: tuple[str | None, int, int] = (None, 0, 0)
    if within is not None and is_placed:
        place = dwarf.line_at(routine.unit.unit, within)
    inlined_at: tuple[str | None, int | None] = (None, None)
    if within is not None and place[0] is not None and _is_system_header(place[0]):
        inlined_at = _users_place(within, dwarf)
    function, defined_in = name_routine(routine, dwarf)
    main = code.index.binary.main
    message, section = violation.message, None
    if main.is_relocatable:
        message, instruction = (
            as_written(message, main),
            instruction and as_written(instruction, main),
        )
        address, section = (None, None) if address is None else main.as_written(address)
    return Finding(
        rule=rule.name,
        severity=rule.severity,
        message=message,
        section=section,
        function=function,
        address=address,
        file=place[0],
        line=place[1] or None,
        column=place[2] or None,
        die_offset=None if entry is None else entry.offset,
        instruction=instruction,
        callee=callee,
        defined_in=defined_in,
        known=known,
        producer=routine.unit.producer or None,
        inlined_at_file=inlined_at[0],
        inlined_at_line=inlined_at[1],
    )
