from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation, missing_entries


def check(routine: Routine, violations: list[Violation]) -> None:
    if routine.claims_tail_calls:
        violations.extend(missing_entries(routine, is_call=False))


RULE = Rule(
    check,
    name="missing-tail-call",
    group="completeness",
    severity="warning",
    clause="3.3.1.3",
    summary="A tail call has no entry, although the function claims that all have.",
    reason="""
    A debugger takes the paths that it knows for the only ones, and so can show a frame that did
    not run.
    """,
    example="""\
DW_TAG_subprogram
  DW_AT_call_all_calls (true)

1165: jmp memcpy""",
    needs_code=True,
)
