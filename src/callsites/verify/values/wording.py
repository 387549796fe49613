"""Violations of the rules about values, put into words."""

from callsites.dwarf.call_sites import CallParameter
from callsites.dwarf.printing import expression_text
from callsites.verify.routines import Routine
from callsites.verify.rule import Violation
from callsites.verify.values.judging import Contradiction
from callsites.verify.values.reads import Loss


def _statement(routine: Routine, parameter: CallParameter | None, expression: bytes) -> str:
    unit, name = routine.unit.unit, routine.code.register_name
    subject = "the target" if parameter is None else "an argument"
    if parameter is not None and parameter.location:
        subject = expression_text(parameter.location, unit, name)
    if parameter is not None and expression != parameter.value:
        subject = f"the data behind {subject}"
    return f"{subject} is given as {expression_text(expression, unit, name)}"


def loss_violation(routine: Routine, loss: Loss, fate: str) -> Violation:
    place = "that slot" if loss.register < 0 else routine.code.register_name(loss.register)
    message = f"{_statement(routine, loss.parameter, loss.expression)}, but {fate} {place}"
    return Violation(message, loss.site, None, loss.expression, loss.register, loss.parameter)


def contradiction_violation(routine: Routine, found: Contradiction) -> Violation:
    expression = found.parameter.value or b""
    statement = _statement(routine, found.parameter, expression)
    message = f"{statement}, but the code passes {found.passed}"
    return Violation(message, found.site, expression=expression, parameter=found.parameter)
