from callsites.verify.routines import Routine
from callsites.verify.rule import Fault, Rule


def check(routine: Routine, faults: list[Fault]) -> None:
    depths = routine.unit.outline.depths
    for site in routine.sites if routine.ranges else []:
        if not routine.claims_calls:
            what = "in a function without DW_AT_call_all_calls"
        elif site.is_adopted or depths[site.call.row] != depths[routine.row] + 1:
            what = "that is not directly under its subprogram"
        elif site.origin is None and site.call.target is None:
            what = "without an origin or a target"
        else:
            continue
        faults.append(Fault(f"LLDB ignores an entry {what}", site))


RULE = Rule(
    check,
    name="ignored-by-lldb",
    group="portability",
    severity="warning",
    clause="3.4.1",
    summary="LLDB will not use this entry.",
    reason="""
    LLDB reads only the direct children of a subprogram that has DW_AT_call_all_calls, and only
    those with an origin or a target.
    """,
    example="""\
DW_TAG_subprogram
  DW_TAG_lexical_block
    DW_TAG_call_site""",
)
