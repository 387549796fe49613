"""How a site's target expression stands to the operand of its instruction."""

from callsites.verify.routines import AuditedSite, Routine


def lacks_dereference(routine: Routine, site: AuditedSite) -> bool:
    """Whether the call goes through memory, and the target gives the address of that memory."""
    operand, target = None if site.branch is None else site.branch.operand, site.call.target
    if operand is None or not operand.is_memory or target is None or site.origin is not None:
        return False
    formula = routine.code.formulas.of(target, routine.unit.unit)
    is_same_place = (formula.base, formula.offset) == (operand.base, operand.displacement)
    return is_same_place and not formula.loaded_bits and not formula.is_at_entry
