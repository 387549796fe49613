"""The registers and slots that a site's expressions read, and that are gone by then.

A debugger evaluates them while the callee runs, with the registers that unwinding recovers.
"""

from typing import Final, final

from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import CallParameter
from callsites.dwarf.parameters import CANONICAL
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.values.formulas import FRAME_BASE, Formula
from callsites.verify.values.judging import judge_of, register_of
from callsites.verify.values.steps import OTHER_MEMORY, STACK

_DATA_ATTRIBUTES: Final = (
    dw.AT_call_data_value,
    dw.AT_call_data_location,
    dw.AT_GNU_call_site_data_value,
)
_USUAL_ATTRIBUTES: Final = 2  # A location and a value.


@final
class Loss:
    """An expression reads a register, or else a slot, that no longer holds what it did."""

    def __init__(
        self, site: AuditedSite, parameter: CallParameter | None, expression: bytes, register: int
    ) -> None:
        self.site = site
        self.parameter = parameter
        """None for the target."""
        self.expression = expression
        self.register = register
        """-1 for a slot."""


def _expressions(parameter: CallParameter) -> list[bytes]:
    found = [] if parameter.value is None else [parameter.value]
    if parameter.value is None or len(parameter.entry.names) > _USUAL_ATTRIBUTES:
        for attribute in _DATA_ATTRIBUTES:
            expression = parameter.entry.block(attribute)
            if expression is not None:
                found.append(expression)
    return found


def clobbered(routine: Routine, site: AuditedSite) -> list[Loss]:
    """What the callee overwrites."""
    losses: list[Loss] = []
    judge = judge_of(routine)
    for parameter in site.parameters:
        for expression in _expressions(parameter):
            formula = judge.formula(expression)
            for register in formula.registers:
                if routine.code.is_volatile(register) and judge.destroys(site, register):
                    losses.append(Loss(site, parameter, expression, register))
                    break
            else:
                if (
                    formula.slots
                    and not site.call.is_tail
                    and _is_overwritten(routine, site, formula)
                ):
                    losses.append(Loss(site, parameter, expression, -1))
    return losses


def _is_overwritten(routine: Routine, site: AuditedSite, formula: Formula) -> bool:
    """The callee can write below the stack pointer, and to a slot whose address it gets."""
    judge, abi, branch = judge_of(routine), routine.code.abi, site.branch
    if abi is None or branch is None:
        return False
    for base, offset in formula.slots:
        if base not in (FRAME_BASE, abi.stack_pointer):
            continue
        start = judge.frame_base(branch.address) if base == FRAME_BASE else (base, 0)
        if start is not None and start[0] == abi.stack_pointer and start[1] + offset < 0:
            is_return_address = abi.link_register is None and start[1] + offset >= -abi.word
            if is_return_address or judge.destroys(site, STACK):
                return True
        for other in site.parameters:
            passed = None if other.value is None else judge.formula(other.value)
            if passed and not passed.slots and (passed.base, passed.offset) == (base, offset):
                is_passed = judge.agreed_bits(site, register_of(other), passed) > 0
                return is_passed and judge.destroys(site, OTHER_MEMORY)
    return False


def popped(routine: Routine, site: AuditedSite) -> list[Loss]:
    """What the epilogue before a tail call has freed, or given back to the caller's caller."""
    target = site.call.target
    losses = [] if target is None else _popped_in(routine, site, None, target)
    for parameter in site.parameters:
        for expression in _expressions(parameter):
            losses += _popped_in(routine, site, parameter, expression)
    return losses


def _popped_in(
    routine: Routine, site: AuditedSite, parameter: CallParameter | None, expression: bytes
) -> list[Loss]:
    judge, abi, branch = judge_of(routine), routine.code.abi, site.branch
    formula = judge.formula(expression)
    if abi is None or not (formula.registers or formula.slots):
        return []
    registers = list(formula.registers)
    for base, offset in formula.slots:
        register = judge.frame_register() if base == FRAME_BASE else base
        lowest = -abi.frame_at_entry[1] if register == CANONICAL else 0
        if register in (CANONICAL, abi.stack_pointer):
            if offset < lowest and judge.destroys(site, STACK):
                return [Loss(site, parameter, expression, -1)]
        elif register is not None:
            registers.append(register)
    # An unusual convention or a global register variable passes on a register that is not restored.
    for register in registers:
        is_preserved = register in abi.preserved and register != abi.stack_pointer
        if is_preserved and branch is not None and judge.restores(register):
            passed_in = -1 if parameter is None else register_of(parameter)
            if judge.agreed_bits(site, passed_in, formula) <= 0:
                return [Loss(site, parameter, expression, register)]
    return []
