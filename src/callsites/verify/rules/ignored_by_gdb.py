from callsites.verify.routines import Routine
from callsites.verify.rule import Fault, Rule


def check(routine: Routine, faults: list[Fault]) -> None:
    for site in routine.sites:
        if site.call.return_pc is None:
            faults.append(Fault("GDB ignores an entry without a return pc", site))
        elif site.call.is_tail and not routine.claims_tail_calls:
            faults.append(
                Fault("GDB ignores a tail call in a function without a completeness flag", site)
            )


RULE = Rule(
    check,
    name="ignored-by-gdb",
    group="portability",
    severity="warning",
    clause="3.4.1",
    summary="GDB will not use this entry.",
    reason="""
    GDB needs a return pc, also for a tail call, and follows a function's tail calls only if it
    has a completeness flag.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_tail_call (true)
  DW_AT_call_pc (0x1149)""",
)
