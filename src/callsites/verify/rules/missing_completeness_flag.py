from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    is_held_to_it = routine.ranges and routine.sites and not routine.unit.is_from_gcc
    if is_held_to_it and not routine.claims_tail_calls:
        violations.append(Violation("the function has call sites, but no DW_AT_call_all_* flag"))


RULE = Rule(
    check,
    name="missing-completeness-flag",
    group="structure",
    severity="error",
    clause="3.3.1.3",
    summary="A subprogram has call sites but no completeness flag.",
    reason="""
    This is LLVM's rule: it always sets a flag, and LLDB reads no sites without one. GCC rightly
    leaves the flag out when it cannot describe every call, so its units are exempt.
    """,
    example="""\
DW_TAG_subprogram
  DW_AT_name ("relay")
  DW_TAG_call_site""",
)
