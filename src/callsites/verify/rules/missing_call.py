from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation, missing_entries


def check(routine: Routine, violations: list[Violation]) -> None:
    if routine.claims_calls:
        violations.extend(missing_entries(routine, is_call=True))


RULE = Rule(
    check,
    name="missing-call",
    group="completeness",
    severity="warning",
    clause="3.3.1.3",
    summary="A call has no entry, although the function claims that all have.",
    reason="""
    A debugger finds no tail calls and no argument values below this call. Calls that only the
    ABI or instrumentation makes, such as those for thread-local storage, `mcount` or a sanitizer,
    are exempt. So are calls from inline assembly, where the code shows them to be that.
    """,
    example="""\
DW_TAG_subprogram
  DW_AT_call_all_calls (true)

1149: call memset""",
    needs_code=True,
)
