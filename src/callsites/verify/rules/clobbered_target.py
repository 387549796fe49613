from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.judging import judge_of


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        target = site.call.target
        for register in [] if target is None else judge_of(routine).formula(target).registers:
            if routine.code.is_volatile(register) and judge_of(routine).destroys(site, register):
                name = routine.code.register_name(register)
                message = f"the target uses {name}, which the call destroys"
                violations.append(Violation(message, site, expression=target, register=register))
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
    Such an expression belongs in DW_AT_call_target_clobbered. A register that another calling
    convention keeps, as `ms_abi` keeps rsi, is not blamed.
    """,
    example="""\
DW_AT_call_target (DW_OP_reg0 RAX)

1149: call rax""",
)
