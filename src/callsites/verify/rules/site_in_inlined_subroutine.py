from callsites.dwarf.abbreviations import INLINED_CALL
from callsites.verify.producers import is_from_llvm
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    if not is_from_llvm(routine.unit.producer):
        return
    outline = routine.unit.outline
    for site in routine.sites:
        parent = outline.parents[site.call.row]
        if parent >= 0 and outline.roles[parent] == INLINED_CALL:
            violations.append(Violation("the entry lies in an inlined subroutine", site))


RULE = Rule(
    check,
    name="site-in-inlined-subroutine",
    group="structure",
    severity="error",
    clause="3.4.1",
    summary="A call site lies in an inlined subroutine.",
    reason="""
    This is LLVM's rule: it puts every site directly under the subprogram, and its tools look
    nowhere else. The standard allows the nesting and GCC uses it, so only LLVM's units are held
    to it.
    """,
    example="""\
DW_TAG_subprogram
  DW_TAG_inlined_subroutine
    DW_TAG_call_site""",
)
