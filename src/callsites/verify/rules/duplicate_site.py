from callsites.dwarf.ranges import contains
from callsites.verify.routines import AuditedSite, Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    claims: dict[int, AuditedSite] = {}
    for site in routine.sites:
        address = site.address if site.branch is None else site.branch.address
        if address is not None and contains(routine.ranges, address):
            first = claims.setdefault(address, site)
            if first is not site:
                violations.append(
                    Violation(f"the entry at {first.entry.offset:#x} claims the same call", site)
                )


RULE = Rule(
    check,
    name="duplicate-site",
    group="structure",
    severity="error",
    clause="3.4.1",
    summary="Two entries claim one call.",
    reason="""
    A debugger keeps one of them, and which is chance.
    """,
    example="""\
DW_TAG_call_site
  DW_AT_call_return_pc (0x114e)
DW_TAG_call_site
  DW_AT_call_return_pc (0x114e)""",
)
