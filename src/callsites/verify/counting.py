"""The figures behind `stats`, `diff` and `--min-coverage`."""

from callsites.index.symbolize import name_of_declaration
from callsites.model.findings import Tally
from callsites.verify.routines import Routine


def count(routines: list[Routine]) -> Tally:
    functions = flagged = sites = tail_sites = with_origin = with_target = parameters = size = 0
    calls = described_calls = jumps = described_jumps = 0
    for routine in routines:
        if routine.ranges:
            functions += 1
            flagged += routine.claims_tail_calls
        for site in routine.sites:
            sites += 1
            tail_sites += site.call.is_tail
            if site.origin is not None:
                with_origin += 1
            elif site.call.target or site.call.clobbered_target:
                with_target += 1
            parameters += len(site.parameters)
            size += site.entry.size + site.entry.has_children  # A null entry ends the children.
            for parameter in site.parameters:
                size += parameter.entry.size
        for branch in routine.described:
            described_calls += branch.is_call
            described_jumps += not branch.is_call
        for branch in routine.undescribed:
            calls += branch.is_call
            jumps += not branch.is_call
    return Tally(
        functions=functions,
        flagged_complete=flagged,
        call_sites=sites,
        tail_call_sites=tail_sites,
        with_origin=with_origin,
        with_target=with_target,
        parameters=parameters,
        entry_bytes=size,
        calls_in_code=calls + described_calls,
        calls_described=described_calls,
        tail_calls_in_code=jumps + described_jumps,
        tail_calls_described=described_jumps,
    )


def tail_callees(routine: Routine) -> list[str]:
    """From the code where there is any, so that a change in the DWARF alone shows no change."""
    if routine.account is not None:
        jumps = [b for b in [*routine.described, *routine.undescribed] if not b.is_call]
        names = [routine.code.callee_name(jump) for jump in jumps]
    else:
        names = [name_of_declaration(s.origin).function for s in routine.sites if s.call.is_tail]
    return [name or "(indirect)" for name in names]
