from callsites.dwarf import constants as dw
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        call, entry = site.call, site.entry
        if entry.has(dw.AT_call_return_pc) or entry.has(dw.AT_low_pc):
            continue
        if not entry.has(dw.AT_call_pc):
            if not routine.claims_source_calls:
                violations.append(Violation("the entry has no address", site))
        elif not call.is_tail:
            violations.append(Violation("the entry is not a tail call, and has no return pc", site))


RULE = Rule(
    check,
    name="missing-address",
    group="structure",
    severity="warning",
    clause="3.4.1",
    summary="A call has no return pc, or a tail call no address at all.",
    reason="""
    A debugger finds a call's entry by the return address on the stack, and places a tail-call
    frame by the jump's address. Under DW_AT_call_all_source_calls, an entry without addresses
    stands for a call that was optimised out.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_origin ("sink")
  DW_AT_call_pc (0x1149)""",
)
