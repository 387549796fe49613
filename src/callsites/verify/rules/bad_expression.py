from callsites.dwarf import constants as dw
from callsites.dwarf.call_sites import EXPRESSIONS
from callsites.dwarf.expressions import validate
from callsites.dwarf.units import Entry
from callsites.model.errors import DamagedDataError
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Rule, Violation
from callsites.verify.values.formulas import is_one_address


def _check_entry(entry: Entry, site: AuditedSite, violations: list[Violation]) -> None:
    unit = entry.unit
    valid = unit.valid_expressions
    for attribute in entry.names:
        name = "DW_AT_location" if attribute == dw.AT_location else EXPRESSIONS.get(attribute)
        expression = None if name is None else entry.block(attribute)
        # Most are one register or one small number.
        if expression is None or (
            len(expression) == 1 and dw.OP_lit0 <= expression[0] < dw.OP_breg0
        ):
            continue
        try:
            if not is_one_address(expression, unit) and expression not in valid:
                validate(expression, unit.encoding, unit.file.big_endian)
                valid.add(expression)
        except DamagedDataError as error:
            violations.append(
                Violation(
                    f"{name} of the entry at {entry.offset:#x} is not valid: {error}",
                    site,
                    expression=expression,
                )
            )


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        _check_entry(site.entry, site, violations)
        for parameter in site.parameters:
            _check_entry(parameter.entry, site, violations)


RULE = Rule(
    check,
    name="bad-expression",
    group="structure",
    severity="error",
    clause="2.5",
    summary="An expression does not decode, or gives no value.",
    reason="""
    It holds an unknown operation, ends early, or takes more from the stack than is there.
    """,
    example="""\
DW_TAG_call_site_parameter
  DW_AT_location (DW_OP_reg5)
  DW_AT_call_value (DW_OP_plus)""",
)
