from callsites.verify.routines import Routine
from callsites.verify.rule import Fault, Rule


def check(routine: Routine, faults: list[Fault]) -> None:
    for site in routine.sites:
        for operation in site.call.decoded(site.call.target):
            register = operation.register
            if register is not None and routine.code.is_clobbered(register):
                name = routine.code.register_name(register)
                faults.append(Fault(f"the target uses {name}, which the call destroys", site))
                break


RULE = Rule(
    check,
    name="clobbered-target",
    group="code",
    severity="error",
    clause="3.4.1",
    summary="A target expression uses a register that the call destroys.",
    reason="""
    A debugger evaluates the expression after the call, when the register holds something else.
    Such an expression belongs in DW_AT_call_target_clobbered.
    """,
    example="""\
DW_AT_call_target (DW_OP_reg0 RAX)

1149: call rax""",
)
