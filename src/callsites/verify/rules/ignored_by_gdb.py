from callsites.dwarf import constants as dw
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.targets import lacks_dereference


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        if site.call.return_pc is None:
            violations.append(Violation("GDB ignores an entry without a return pc", site))
        elif site.call.is_tail and not _has_accepted_flag(routine):
            flags = "DW_AT_call_all_calls or DW_AT_call_all_tail_calls"
            violations.append(
                Violation(f"GDB ignores a tail call in a function without {flags}", site)
            )
        elif site.origin is None and site.call.target is None:
            violations.append(
                Violation("GDB cannot use an entry without an origin or a target", site)
            )
        elif lacks_dereference(routine, site):
            violations.append(
                Violation("GDB takes the slot that the target names for the callee", site)
            )


def _has_accepted_flag(routine: Routine) -> bool:
    return routine.has_flag(dw.AT_call_all_calls, dw.AT_GNU_all_call_sites) or routine.has_flag(
        dw.AT_call_all_tail_calls, dw.AT_GNU_all_tail_call_sites
    )


RULE = Rule(
    check,
    name="ignored-by-gdb",
    group="portability",
    severity="warning",
    clause="3.4.1",
    summary="GDB will not use this entry.",
    reason="""
    GDB needs a return pc, also for a tail call, and an origin or a target. It takes a target for
    the callee's address, so a call through memory needs DW_OP_deref, which LLVM leaves out. It
    follows a function's tail calls only under DW_AT_call_all_calls or DW_AT_call_all_tail_calls:
    DW_AT_call_all_source_calls does not count.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_tail_call (true)
  DW_AT_call_pc (0x1149)""",
)
