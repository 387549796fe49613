from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.reads import popped
from callsites.verify.values.wording import loss_violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        if site.call.is_tail:
            for loss in popped(routine, site):
                fate = (
                    "the epilogue has freed" if loss.register < 0 else "the epilogue has restored"
                )
                violations.append(loss_violation(routine, loss, fate))


RULE = Rule(
    check,
    name="popped-value",
    group="values",
    severity="error",
    clause="3.4.2",
    summary="A tail call's value or target uses a freed slot or a restored register.",
    reason="""
    The function's frame is gone before the jump. The callee overwrites its slots, and the
    preserved registers hold what they held in the function's caller.
    """,
    example="""\
DW_AT_call_tail_call (true)
  DW_AT_call_value (DW_OP_fbreg -24, DW_OP_deref)

1160: mov rdi, qword ptr [rsp + 8]
1165: add rsp, 24
1169: jmp take""",
)
