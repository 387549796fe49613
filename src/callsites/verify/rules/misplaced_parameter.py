from typing import Final

from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.judging import judge_of, register_of
from callsites.verify.values.widths import has_usual_convention

# Masks of the registers that can pass something. Beside the arguments, those are a count of vector
# arguments, a static chain, and the address for a result.
_PASSING: Final = {
    "x86_64": sum(1 << number for number in (0, 1, 2, 4, 5, 8, 9, 10, *range(17, 32))),
    "arm64": sum(1 << number for number in (*range(10), 15, 18)),
}


def check(routine: Routine, violations: list[Violation]) -> None:
    passing = _PASSING.get(routine.code.arch, -1)
    for site in routine.sites:
        for parameter in site.parameters:
            register = register_of(parameter)
            passes_none = register >= 0 and not passing >> register & 1
            if passes_none and not _may_be_unusual(routine, site, register):
                name = routine.code.register_name(register)
                message = f"a parameter is said to be in {name}, which passes none"
                violations.append(Violation(message, site, register=register))


def _may_be_unusual(routine: Routine, site: AuditedSite, register: int) -> bool:
    """Whether the call may follow a convention with other registers, such as `preserve_none`."""
    index, origin = routine.code.index, site.origin
    if site.branch is None or (origin is not None and not has_usual_convention(origin)):
        return True
    function = index.functions.at(site.branch.address)
    if function is None or not index.conventions.may_call_unusual(function):
        return False
    # Only LLVM says what convention a function has, and nothing does for a call through a pointer.
    is_declared_usual = origin is not None and origin.is_function and not routine.unit.is_from_gcc
    return not is_declared_usual or judge_of(routine).is_set_for_call(site, register)


RULE = Rule(
    check,
    name="misplaced-parameter",
    group="values",
    severity="error",
    clause="3.4.2",
    summary="A parameter is in a register that passes none.",
    reason="""
    A debugger finds an argument by the register in which the callee received it, so it loses this
    one. Calls that may follow another convention than the platform's are exempt.
    """,
    example="""\
DW_TAG_call_site_parameter
  DW_AT_location (DW_OP_reg3 RBX)""",
    needs_code=True,
)
