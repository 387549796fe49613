from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import CallParameter
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        for index, parameter in enumerate(site.parameters):
            entry = parameter.entry
            names_formal = entry.has(dw.AT_call_parameter) or entry.has(dw.AT_abstract_origin)
            if not (entry.has(dw.AT_location) or names_formal):
                violations.append(
                    Violation(f"the parameter at {entry.offset:#x} has no location", site)
                )
            elif parameter.location and _is_contradicted(parameter, site, index):
                message = f"the parameter at {entry.offset:#x} gives a second value to one location"
                violations.append(Violation(message, site))


def _is_contradicted(parameter: CallParameter, site: AuditedSite, count: int) -> bool:
    for index in range(count):
        earlier = site.parameters[index]
        if earlier.location == parameter.location and earlier.value != parameter.value:
            return True
    return False


RULE = Rule(
    check,
    name="bad-parameter",
    group="structure",
    severity="error",
    clause="3.4.2",
    summary="A parameter does not say which argument it is, or repeats one.",
    reason="""
    A debugger finds an argument's value by its location, or by the formal parameter that it
    names. Two values for one location cannot both be right.
    """,
    example="""\
DW_TAG_call_site_parameter
  DW_AT_call_value (DW_OP_lit1)""",
)
