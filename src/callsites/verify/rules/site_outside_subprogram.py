from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    if routine.entry is None:
        violations += [Violation("the entry lies in no subprogram", site) for site in routine.sites]


RULE = Rule(
    check,
    name="site-outside-subprogram",
    group="structure",
    severity="error",
    clause="3.4.1",
    summary="A call site lies in no subprogram.",
    reason="""
    A site belongs to the scope that makes the call. Outside a subprogram, no debugger can tell
    whose frame it describes.
    """,
    example="""\
DW_TAG_compile_unit
  DW_TAG_call_site""",
)
