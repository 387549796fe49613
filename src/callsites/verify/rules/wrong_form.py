from typing import Final

from callsites.dwarf import constants as dw
from callsites.dwarf import forms
from callsites.dwarf.call_sites import EXPRESSIONS
from callsites.dwarf.descriptions import form_name
from callsites.dwarf.units import Entry
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Rule, Violation

_ADDRESS: Final = "an address"
_FLAG: Final = "a flag"
_REFERENCE: Final = "a reference"
_EXPRESSION: Final = "an expression"
_CLASSES: Final = {
    dw.AT_call_return_pc: ("DW_AT_call_return_pc", _ADDRESS),
    dw.AT_call_pc: ("DW_AT_call_pc", _ADDRESS),
    dw.AT_low_pc: ("DW_AT_low_pc", _ADDRESS),
    dw.AT_call_tail_call: ("DW_AT_call_tail_call", _FLAG),
    dw.AT_GNU_tail_call: ("DW_AT_GNU_tail_call", _FLAG),
    dw.AT_call_all_calls: ("DW_AT_call_all_calls", _FLAG),
    dw.AT_call_all_tail_calls: ("DW_AT_call_all_tail_calls", _FLAG),
    dw.AT_call_all_source_calls: ("DW_AT_call_all_source_calls", _FLAG),
    # The standard's table of encodings says exprloc, by a known mistake; its text says reference.
    dw.AT_call_origin: ("DW_AT_call_origin", _REFERENCE),
    dw.AT_abstract_origin: ("DW_AT_abstract_origin", _REFERENCE),
    dw.AT_call_parameter: ("DW_AT_call_parameter", _REFERENCE),
    dw.AT_location: ("DW_AT_location", _EXPRESSION),
    **{attribute: (name, _EXPRESSION) for attribute, name in EXPRESSIONS.items()},
}


def _class_of(form: int) -> str | None:
    if forms.is_address(form):
        return _ADDRESS
    if forms.is_reference(form):
        return _REFERENCE
    if forms.is_block(form):
        return _EXPRESSION
    return _FLAG if form in (dw.FORM_flag, dw.FORM_flag_present) else None


def _check_entry(entry: Entry, site: AuditedSite | None, violations: list[Violation]) -> None:
    for index, attribute in enumerate(entry.names):
        expected = _CLASSES.get(attribute)
        if expected is not None and _class_of(entry.forms[index]) != expected[1]:
            message = (
                f"{expected[0]} is {form_name(entry.forms[index])}, which is not {expected[1]}"
            )
            violations.append(Violation(message, site))


def check(routine: Routine, violations: list[Violation]) -> None:
    if routine.entry is not None:
        _check_entry(routine.entry, None, violations)
    for site in routine.sites:
        _check_entry(site.entry, site, violations)
        for parameter in site.parameters:
            _check_entry(parameter.entry, site, violations)


RULE = Rule(
    check,
    name="wrong-form",
    group="structure",
    severity="error",
    clause="7.5.4",
    summary="An attribute has a form of the wrong class.",
    reason="""
    A reader takes the value for something else, or ignores it.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_return_pc [DW_FORM_data4] (0x1e)""",
)
