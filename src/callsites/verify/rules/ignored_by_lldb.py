from callsites.dwarf import constants as dw
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.targets import lacks_dereference


def check(routine: Routine, violations: list[Violation]) -> None:
    depths = routine.unit.outline.depths
    for site in routine.sites if routine.ranges else []:
        if not routine.has_flag(dw.AT_call_all_calls, dw.AT_GNU_all_call_sites):
            what = "in a function without DW_AT_call_all_calls"
        elif site.is_adopted or depths[site.call.row] != depths[routine.row] + 1:
            what = "that is not directly under its subprogram"
        elif site.origin is None and site.call.target is None:
            what = "without an origin or a target"
        elif lacks_dereference(routine, site):
            what = "whose target names the slot, and not the callee that is stored there"
        else:
            continue
        violations.append(Violation(f"LLDB ignores an entry {what}", site))


RULE = Rule(
    check,
    name="ignored-by-lldb",
    group="portability",
    severity="warning",
    clause="3.4.1",
    summary="LLDB will not use this entry.",
    reason="""
    LLDB reads only the direct children of a subprogram that has DW_AT_call_all_calls, and only
    those with an origin or a target. DW_AT_call_all_source_calls does not count. The target of a
    call through memory needs DW_OP_deref, which LLVM leaves out.
    """,
    example="""\
DW_TAG_subprogram
  DW_TAG_lexical_block
    DW_TAG_call_site""",
)
