from callsites.dwarf import constants as dw
from callsites.dwarf.expressions import Operation
from callsites.isa.scan import NO_REGISTER, Operand
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def _as_operand(operations: list[Operation], may_be_location: bool) -> Operand | None:
    """What the expression says, if it is as simple as an operand."""
    register = operations[0].register if operations else None
    rest = [operation.opcode for operation in operations[1:]]
    if register is None or rest not in ([], [dw.OP_deref]):
        return None
    operand = Operand(register, bool(rest) or (may_be_location and operations[0].is_based))
    operand.displacement = operations[0].register_offset
    return operand


def _contradicts(said: Operand, real: Operand, is_from_gcc: bool) -> bool:
    has_same_base = said.base == real.base and real.index == NO_REGISTER
    if said.is_memory != real.is_memory:
        return not is_from_gcc or (has_same_base and said.displacement in (0, real.displacement))
    return not is_from_gcc and not (has_same_base and said.displacement == real.displacement)


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        branch = site.branch
        if branch is None or (branch.operand is None and branch.slot is None):
            continue
        real = branch.operand or Operand(NO_REGISTER, True)
        # LLVM writes where the target is: `reg3` for a register, and `breg3 8` for memory.
        may_be_location = real.is_memory and not routine.unit.is_from_gcc
        expression = site.call.target or site.call.clobbered_target
        said = _as_operand(site.call.decoded(expression), may_be_location)
        if said is not None and _contradicts(said, real, routine.unit.is_from_gcc):
            place = routine.code.register_name(said.base)
            place += f" + {said.displacement}" if said.displacement else ""
            place = f"the pointer at {place}" if said.is_memory else place
            message = f"the target is given as {place}, which is not the operand"
            violations.append(Violation(message, site, expression=expression))


RULE = Rule(
    check,
    name="wrong-target",
    group="code",
    severity="error",
    clause="3.4.1",
    summary="A target expression does not match the instruction's operand.",
    reason="""
    A debugger computes a wrong callee. LLVM describes the operand itself, so any difference is
    a fault. GCC may name another place that holds the same value, so in its units only a
    missing or an extra load counts.
    """,
    example="""\
DW_AT_call_target (DW_OP_reg3 RBX)

1149: call qword ptr [rbx + 8]""",
    needs_code=True,
)
