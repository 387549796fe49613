from callsites.index.symbolize import name_of_declaration
from callsites.verify.origins import is_another_function
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    code = routine.code
    for site in routine.sites:
        origin, branch = site.origin, site.branch
        if origin is None or branch is None or not origin.is_function:
            continue
        callee = code.callee(branch)
        if callee is None or not is_another_function(origin, callee, routine.unit, code.index):
            continue
        # The stub on the way may have the origin's name, as a sanitizer's interceptor does.
        stub = None if branch.target is None else code.index.binary.layout.piece_at(branch.target)
        if stub is None or not any(symbol.name == origin.symbol_name for symbol in stub.symbols):
            named = name_of_declaration(origin).function
            message = f"the origin is {named}, but the branch leads to {code.index.name_of(callee)}"
            violations.append(Violation(message, site))


RULE = Rule(
    check,
    name="wrong-origin",
    group="code",
    severity="error",
    clause="3.4.1",
    summary="The branch leads to another function than the origin.",
    reason="""
    A debugger follows the origin, and shows frames that did not run. Stubs, aliases, clones and
    folded functions count as the origin. The rule is silent where the binary's names cannot
    tell.
    """,
    example="""\
DW_AT_call_origin ("left")

1149: jmp right""",
    needs_code=True,
)
