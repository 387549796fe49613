from callsites.verify.routines import Routine
from callsites.verify.rule import Fault, Rule


def check(routine: Routine, faults: list[Fault]) -> None:
    if routine.claims_tail_calls:
        for branch in routine.lacking_entries(is_call=False):
            callee = routine.code.callee_name(branch)
            what = f"the tail call to {callee}" if callee else "an indirect tail call"
            faults.append(Fault(f"{what} has no entry", branch=branch))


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
