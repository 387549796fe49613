from callsites.dwarf import constants as dw
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        origin = site.origin
        if origin is not None and origin.is_function and origin.symbol_name is None:
            entry = origin.entry
            if not (entry.has(dw.AT_low_pc) or entry.has(dw.AT_ranges)):
                violations.append(
                    Violation(f"the origin at {entry.offset:#x} has no name and no address", site)
                )


RULE = Rule(
    check,
    name="anonymous-origin",
    group="structure",
    severity="warning",
    clause="3.4.1",
    summary="An origin has neither a name nor an address.",
    reason="""
    A debugger cannot tell which function is called, so every chain of tail calls that starts
    here is lost.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_origin (0x000000c6)
0x000000c6: DW_TAG_subprogram""",
)
