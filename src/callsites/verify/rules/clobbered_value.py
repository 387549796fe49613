from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.reads import clobbered
from callsites.verify.values.wording import loss_violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        if site.parameters:
            for loss in clobbered(routine, site):
                violations.append(loss_violation(routine, loss, "the call destroys"))


RULE = Rule(
    check,
    name="clobbered-value",
    group="values",
    severity="error",
    clause="3.4.2",
    summary="A value uses a register or a slot that the call destroys.",
    reason="""
    A debugger evaluates the value while the callee runs, and prints whatever is there by then. A
    register is not blamed if the callee's code is seen to leave it alone, as GCC's -fipa-ra
    counts on. A slot is blamed if it lies below the stack pointer, or if the callee is given its
    address.
    """,
    example="""\
DW_AT_location (DW_OP_reg5 RDI)
DW_AT_call_value (DW_OP_breg3 RBX+0, DW_OP_breg0 RAX+0, DW_OP_plus)

1145: lea rdi, [rbx + rax]
1149: call take""",
)
