"""Seeks the targets of a graph's indirect calls: only of those that are shown, on several cores."""

from collections.abc import Iterable
from functools import partial

from callsites.graph.sites import CallEdge
from callsites.graph.targets import Targets, targets_of
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.notices import limitations
from callsites.model.frames import Evidence
from callsites.tasks.units import map_batches

_BATCH_FUNCTIONS = 100

_SentTargets = tuple[list[int | str], Evidence]
"""`Targets` with entries in place of functions, which cannot pass between processes."""


def resolve_targets(
    path: str, index: ModuleIndex, sites: Iterable[CallEdge], jobs: int
) -> list[str]:
    """Fills in those of the module's sites that await them, and gives what was found amiss."""
    by_caller: dict[Function, list[CallEdge]] = {}
    for site in sites:
        if site.awaits_targets and site.caller.binary is index.binary:
            by_caller.setdefault(site.caller, []).append(site)
    groups = list(by_caller.values())
    batches = [groups[at : at + _BATCH_FUNCTIONS] for at in range(0, len(groups), _BATCH_FUNCTIONS)]
    notices: list[str] = []
    outcomes = map_batches(index, partial(_sought, path, index), batches, jobs)
    for batch, (found, amiss) in zip(batches, outcomes, strict=True):
        notices += amiss
        for site, sent in zip((site for group in batch for site in group), found, strict=True):
            site.targets, site.awaits_targets = sent and _received(index, sent), False
    return notices


def _sought(
    path: str, index: ModuleIndex, groups: list[list[CallEdge]]
) -> tuple[list[_SentTargets | None], list[str]]:
    """Each group has the sites of one function."""
    found: list[_SentTargets | None] = []
    for group in groups:
        body = index.new_body(group[0].caller)
        branches = {(branch.address, branch.is_call): branch for branch in body.branches}
        for site in group:
            targets = targets_of(body, branches[site.address or 0, not site.is_tail])
            found.append(targets and _sent(targets))
    return found, limitations(path, index.binary)


def _sent(targets: Targets) -> _SentTargets:
    named = [each if isinstance(each, str) else each.entry for each in targets.functions]
    return named, targets.evidence


def _received(index: ModuleIndex, sent: _SentTargets) -> Targets:
    found = [each if isinstance(each, str) else index.functions.at(each) for each in sent[0]]
    return Targets([each for each in found if each is not None], sent[1])
