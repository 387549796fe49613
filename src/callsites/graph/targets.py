"""The functions to which an indirect call site can lead, within its own module, and how surely."""

from typing import NamedTuple

from callsites.index.destinations import Destinations, Tagged
from callsites.index.functions import Function
from callsites.index.indirect import entries_of
from callsites.index.module import ModuleIndex
from callsites.index.transfers import Body
from callsites.isa.scan import Branch
from callsites.model import limits
from callsites.model.frames import Evidence
from callsites.objects.base import Import
from callsites.tailcall.candidates import Candidate, fitting


class Targets(NamedTuple):
    functions: list[Function | str]
    """Those of the same module, and the symbols of others."""
    evidence: Evidence


def targets_of(body: Body, branch: Branch) -> Targets | None:
    """None if nothing is known, or more functions fit than are worth listing."""
    transfer, index = body.transfer(branch), body.module
    if transfer.owner is None:
        return None
    transfer = body.refined(transfer)
    if transfer.owner is None and not any(isinstance(d, Tagged) for d in transfer.destinations):
        return Targets(_named(transfer.destinations), "proven")
    fit = fitting(_taken(index), body, branch, frozenset())
    found = [*(transfer.likely or ()), *entries_of(index, body.origin_of_target(branch))]
    found += [each for candidate in fit for each in index.resolver.of_address(candidate.entry)]
    functions = _named(tuple(found))
    return Targets(functions, "likely") if 0 < len(functions) <= limits.LISTED_TARGETS else None


def _named(destinations: Destinations) -> list[Function | str]:
    known = (each for each in destinations if isinstance(each, Function | Import))
    return list(dict.fromkeys(each.name if isinstance(each, Import) else each for each in known))


def _taken(index: ModuleIndex) -> list[Candidate]:
    """Every function whose address the module uses. Empty for a large one, where too many fit."""
    if _taken not in index.memos:
        references, starts = index.binary.references, index.binary.layout.starts
        is_small = references is not None and len(starts) <= limits.MATCHED_FUNCTIONS
        candidates = []
        for start in starts if is_small else ():
            names = index.binary.export_names.get(start, ())
            uses = [use for key in (start, *names) for use in index.pointers.of(key).uses]
            if uses:
                candidates.append(Candidate(index, start, [(index, use) for use in uses]))
        index.memos[_taken] = candidates
    taken: list[Candidate] = index.memos[_taken]
    return taken
