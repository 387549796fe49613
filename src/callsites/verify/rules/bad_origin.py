from typing import Final

from callsites.dwarf import constants as dw
from callsites.dwarf.descriptions import tag_name
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation

_KINDS: Final = (dw.TAG_subprogram, dw.TAG_variable, dw.TAG_formal_parameter, dw.TAG_member)


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        if site.origin_damage is not None:
            violations.append(Violation(f"the origin does not resolve: {site.origin_damage}", site))
        elif site.origin is not None and site.origin.entry.tag not in _KINDS:
            entry = site.origin.entry
            message = f"the origin at {entry.offset:#x} cannot be called ({tag_name(entry.tag)})"
            violations.append(Violation(message, site))


RULE = Rule(
    check,
    name="bad-origin",
    group="structure",
    severity="error",
    clause="3.4.1",
    summary="An origin does not resolve, or cannot be called.",
    reason="""
    An origin refers to the subprogram called or, for an indirect call, to the variable,
    parameter or member that points to it.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_origin (0x0000004b "int")""",
)
