"""What a bug report needs beside a finding's message: the entry itself, and the instructions."""

from collections.abc import Iterator

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.descriptions import attribute_name, form_name, tag_name
from callsites.dwarf.printing import operations_text
from callsites.dwarf.units import Entry
from callsites.index.symbolize import as_written
from callsites.model.errors import DamagedDataError
from callsites.model.findings import Finding
from callsites.verify.code import MachineCode
from callsites.verify.routines import Routine
from callsites.verify.rule import Violation
from callsites.verify.values.judging import judge_of

_SHOWN_INSTRUCTIONS = 12
_DECLARATION = (dw.AT_sibling, dw.AT_decl_file, dw.AT_type)


def with_details(finding: Finding, violation: Violation, routine: Routine) -> Finding:
    site, code = violation.site, routine.code
    entry = routine.entry if site is None else site.entry
    entry_lines = [] if entry is None else list(_entry_lines(entry, code, ""))
    for parameter in site.parameters if site else ():
        entry_lines += _entry_lines(parameter.entry, code, "  ")
    code_lines = [f"{at:#x}: {code.instruction_at(at)}" for at in _addresses(violation, routine)]
    if violation.branch is not None and (callee := code.callee_name(violation.branch)):
        code_lines[-1] += f" <{callee}>"
    main = code.index.binary.main
    if main.is_relocatable:
        entry_lines = [as_written(line, main) for line in entry_lines]
        code_lines = [as_written(line, main) for line in code_lines]
    return finding._replace(entry=tuple(entry_lines) or None, code=tuple(code_lines) or None)


def _addresses(violation: Violation, routine: Routine) -> list[int]:
    if violation.branch is not None:
        return judge_of(routine).lead_up(violation.branch, _SHOWN_INSTRUCTIONS)
    address = violation.site and violation.site.address
    start = None if address is None else routine.instruction_holding(address)
    return [] if start is None else [start]


def _entry_lines(entry: Entry, code: MachineCode, indent: str) -> Iterator[str]:
    yield f"{indent}{tag_name(entry.tag)} at {entry.offset:#x}"
    for name, form in zip(entry.names, entry.forms, strict=True):
        if name not in _DECLARATION:
            try:
                value = _value_text(entry, name, form, code)
            except DamagedDataError as error:
                value = str(error)
            yield f"{indent}  {attribute_name(name)} [{form_name(form)}] ({value})"


def _value_text(entry: Entry, name: int, form: int, code: MachineCode) -> str:
    dwarf = code.index.binary.dwarf
    if forms.is_address(form):
        return hex(entry.address(name) or 0)
    if forms.is_block(form):
        return operations_text(entry.block(name) or b"", entry.unit, code.register_name)
    if forms.is_reference(form) and dwarf is not None and (place := entry.reference(name)):
        referred = dwarf.declarations.at(*place).symbol_name
        return f'{place[1]:#x} "{referred}"' if referred else hex(place[1])
    if form in (dw.FORM_flag, dw.FORM_flag_present):
        return str(entry.flag(name)).lower()
    text = entry.string(name)
    return str(entry.number(name)) if text is None else f'"{text}"'
