from callsites.dwarf import constants as dw
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    entry = routine.entry
    if entry is not None and entry.flag(dw.AT_declaration) and routine.claims_tail_calls:
        violations.append(Violation("a declaration claims that all its calls are described"))


RULE = Rule(
    check,
    name="flag-on-declaration",
    group="structure",
    severity="error",
    clause="3.3.1.3",
    summary="A completeness flag stands on a declaration.",
    reason="""
    The flag is a promise about a function's code, and a declaration has none. A debugger may
    conclude that the function makes no calls.
    """,
    example="""\
DW_TAG_subprogram
  DW_AT_declaration (true)
  DW_AT_call_all_calls (true)""",
)
