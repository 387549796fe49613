from callsites.dwarf.ranges import contains
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        branch = site.branch
        if branch is None or site.call.is_tail != branch.is_call:
            continue
        if not branch.is_call:
            violations.append(
                Violation("the instruction is a jump, but the entry is not a tail call", site)
            )
        elif branch.target is None or not _is_own_label(routine, branch.target):
            violations.append(
                Violation("the entry is a tail call, but the instruction is a call", site)
            )


def _is_own_label(routine: Routine, address: int) -> bool:
    """An inline retpoline jumps by calling one."""
    return address != routine.ranges[0][0] and contains(routine.ranges, address)


RULE = Rule(
    check,
    name="wrong-tail-flag",
    group="code",
    severity="error",
    clause="3.4.1",
    summary="The tail flag does not match the instruction.",
    reason="""
    A call marked as a tail call makes a debugger invent frames, and a jump that is not marked
    makes it lose them.
    """,
    example="""\
DW_AT_call_return_pc (0x114e)
DW_AT_call_tail_call (true)

1149: call sink""",
    needs_code=True,
)
