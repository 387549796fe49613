from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    is_abstract = routine.entry is not None and not routine.ranges
    for site in routine.sites:
        if is_abstract or site.is_adopted:
            violations.append(Violation("the entry stands in a subprogram that has no code", site))


RULE = Rule(
    check,
    name="site-in-abstract-function",
    group="structure",
    severity="warning",
    clause="3.3.8.1",
    summary="A call site lies in a subprogram that has no code.",
    reason="""
    An abstract instance describes what all copies of a function share, so it holds no
    addresses. A debugger that reads the sites of the function that really makes the call misses
    this one.
    """,
    example="""\
DW_TAG_subprogram
  DW_AT_inline (DW_INL_inlined)
  DW_TAG_call_site
    DW_AT_call_return_pc (0x40834)""",
)
