from callsites.dwarf.ranges import contains
from callsites.model.addresses import within_call
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


def check(routine: Routine, violations: list[Violation]) -> None:
    ranges = routine.ranges
    for site in routine.sites if ranges else []:
        call_pc, return_pc = site.call.call_pc, site.call.return_pc
        if return_pc is not None and not contains(ranges, within_call(return_pc)):
            stray = f"return pc {return_pc:#x}"
        elif call_pc is not None and not contains(ranges, call_pc):
            stray = f"call pc {call_pc:#x}"
        else:
            continue
        spans = " and ".join([f"{start:#x}..{end:#x}" for start, end in ranges[:3]])
        violations.append(
            Violation(f"{stray} lies outside the function, which is at {spans}", site)
        )


RULE = Rule(
    check,
    name="address-outside-function",
    group="addresses",
    severity="error",
    clause="3.4.1",
    summary="A return pc or call pc lies outside its function.",
    reason="""
    The entry matches no call, or another function's. A return pc may equal the function's end,
    after a call that does not return.
    """,
    example="""\
DW_TAG_subprogram
  DW_AT_low_pc (0x600140)
  DW_AT_high_pc (0x600151)
  DW_TAG_call_site
    DW_AT_call_return_pc (0x401161)""",
)
