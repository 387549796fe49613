from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    for site in routine.sites:
        address = site.address
        if site.branch is not None or address is None:
            continue
        start = routine.instruction_holding(address)
        if start is None or _was_removed_by_linker(routine, site, start):
            continue
        if site.call.call_pc is not None:
            stated, place = f"call pc {address:#x}", "is not at a call or tail call"
        else:
            address += 1
            stated, place = f"return pc {address:#x}", "does not follow a call or tail call"
        if routine.instruction_holding(address) not in (address, None):
            place = "is in the middle of an instruction"
        violations.append(Violation(f"{stated} {place}", site))


def _was_removed_by_linker(routine: Routine, site: AuditedSite, start: int) -> bool:
    """On Arm, a branch to a weak function that nothing defines becomes a step to the next one."""
    name = None if site.origin is None else site.origin.symbol_name
    if name is None or routine.code.index.binary.main.arch.startswith("x86"):
        return False
    is_idle = routine.code.instruction_at(start) in ("nop", f"b #{start + 4:#x}")
    return is_idle and not routine.code.index.has_function_named(name)


RULE = Rule(
    check,
    name="no-call-at-address",
    group="code",
    severity="error",
    clause="3.4.1",
    summary="No call or tail call is at the entry's address.",
    reason="""
    A return pc directly follows the branch, and a call pc is its first byte. A debugger never
    finds this entry, or finds it for another call.
    """,
    example="""\
DW_AT_call_return_pc (0x1150)

1149: call sink
114e: add eax, 1""",
    needs_code=True,
)
