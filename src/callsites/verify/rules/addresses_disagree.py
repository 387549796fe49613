from typing import Final

from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation

_LONGEST_CALL: Final = 16


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        call_pc, return_pc, branch = site.call.call_pc, site.call.return_pc, site.branch
        if call_pc is None or return_pc is None:
            continue
        agree = 0 < return_pc - call_pc <= _LONGEST_CALL
        if branch is not None and routine.account is not None:
            ending = routine.account.ending_at(return_pc, routine.code.index.binary)
            agree = call_pc in (branch.address, branch.lead) and ending is branch
        if not agree:
            message = (
                f"call pc {call_pc:#x} and return pc {return_pc:#x} are not the ends of one call"
            )
            violations.append(Violation(message, site))


RULE = Rule(
    check,
    name="addresses-disagree",
    group="addresses",
    severity="error",
    clause="3.4.1",
    summary="The return pc does not follow the call pc.",
    reason="""
    They are the two ends of one instruction. Without the code, they must be in order and no
    further apart than a call can be long.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_pc (0x1149)
  DW_AT_call_return_pc (0x1140)""",
)
