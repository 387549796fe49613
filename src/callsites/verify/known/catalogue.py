"""The catalogue in faults.toml, and the search for a fault in it."""

import os
from functools import cache, lru_cache
from typing import NamedTuple

from callsites.verify.known import shapes
from callsites.verify.producers import compiler_of
from callsites.verify.routines import Routine
from callsites.verify.rule import Rule, Violation


class KnownFault(NamedTuple):
    """faults.toml explains the fields."""

    id: str
    summary: str
    seen: str
    rules: list[str]
    """Rules or groups."""
    shape: str
    effect: str
    advice: str
    producers: dict[str, dict[str, int]] | None = None
    upstream: str | None = None

    def can_come_from(self, producer: str) -> bool:
        if self.producers is None:
            return True
        family, version = compiler_of(producer)
        bounds = self.producers.get(family or "")
        if bounds is None or version is None:
            return bounds is not None
        return bounds.get("first", version) <= version <= bounds.get("last", version)


@cache
def known_faults() -> dict[str, KnownFault]:
    import tomllib

    with open(os.path.join(os.path.dirname(__file__), "faults.toml"), "rb") as file:
        return {name: KnownFault(name, **fields) for name, fields in tomllib.load(file).items()}


@lru_cache(maxsize=1024)
def _candidates(rule: Rule, producer: str) -> list[KnownFault]:
    faults = [each for each in known_faults().values() if {rule.name, rule.group} & {*each.rules}]
    return [each for each in faults if each.can_come_from(producer)]


def identify(violation: Violation, rule: Rule, routine: Routine) -> str | None:
    """The id of the known fault that this is a case of."""
    for known in _candidates(rule, routine.unit.producer):
        if getattr(shapes, known.shape)(violation, routine):
            return known.id
    return None
