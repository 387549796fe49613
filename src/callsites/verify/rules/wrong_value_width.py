from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.judging import judge_of
from callsites.verify.values.trial import FALSE_IN_HIGH_BITS
from callsites.verify.values.wording import contradiction_violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for found in judge_of(routine).contradictions() if routine.sites else []:
        if found.verdict == FALSE_IN_HIGH_BITS:
            violations.append(contradiction_violation(routine, found))


RULE = Rule(
    check,
    name="wrong-value-width",
    group="values",
    severity="error",
    clause="3.4.2",
    summary="A value is right in its low bits, but has the wrong width or sign.",
    reason="""
    The instructions cut or extend the argument, and the expression does not do the same. This
    counts only if the callee's declaration shows that the parameter is wide enough to have those
    bits.
    """,
    example="""\
DW_AT_call_origin ("take", whose parameter is a long)
  DW_AT_call_value (DW_OP_breg3 RBX+0)

1147: mov edi, ebx
1149: call take""",
    needs_code=True,
)
