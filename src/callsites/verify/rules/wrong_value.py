from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.judging import judge_of
from callsites.verify.values.reads import clobbered, popped
from callsites.verify.values.trial import FALSE_IN_HIGH_BITS
from callsites.verify.values.wording import contradiction_violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for found in judge_of(routine).contradictions() if routine.sites else []:
        losses = clobbered(routine, found.site)
        losses += popped(routine, found.site) if found.site.call.is_tail else []
        is_reported = any(loss.parameter is found.parameter for loss in losses)
        if found.verdict != FALSE_IN_HIGH_BITS and not is_reported:
            violations.append(contradiction_violation(routine, found))


RULE = Rule(
    check,
    name="wrong-value",
    group="values",
    severity="error",
    clause="3.4.2",
    summary="The instructions pass another value than the entry gives.",
    reason="""
    A debugger prints a wrong argument, with no sign of doubt. The rule traces one path to the
    call, on x86-64 and arm64. It is silent where two things that look different may be equal.
    """,
    example="""\
DW_AT_location (DW_OP_reg5 RDI)
DW_AT_call_value (DW_OP_lit7)

1144: mov edi, 9
1149: call take""",
    needs_code=True,
)
