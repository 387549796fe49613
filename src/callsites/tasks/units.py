"""A pass over all of a module's units, on several cores."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from callsites.dwarf.units import Unit
from callsites.index.module import ModuleIndex

T = TypeVar("T")

_WORTH_SHARING_BYTES = 512 << 10
_BATCHES_PER_JOB = 8


class Share(NamedTuple):
    """A unit, or one of `parts` of a unit that would keep a single core busy for too long."""

    unit: Unit
    part: int = 0
    parts: int = 1

    @property
    def size(self) -> int:
        return (self.unit.end - self.unit.offset) // self.parts


def map_units(
    index: ModuleIndex,
    job: Callable[[Share], T],
    jobs: int,
    progress: Callable[[int, int], None] | None = None,
) -> list[T]:
    """The job's results, in the order of the units. `progress` is told bytes done and in all."""
    shares = [Share(unit) for unit in index.binary.load_units()]
    size = sum(share.size for share in shares)
    jobs = 1 if size < _WORTH_SHARING_BYTES else jobs
    shares = [part for share in shares for part in _divided(share, size, jobs)]
    batches = _batches(shares, size // (jobs * _BATCHES_PER_JOB))
    results: list[T] = []

    def collect(outcome: list[T]) -> None:
        results.extend(outcome)
        if progress is not None:
            progress(sum(share.size for share in shares[: len(results)]), size)

    if jobs == 1 or len(batches) == 1:
        for batch in batches:
            collect([job(share) for share in batch])
        return results

    from callsites.tasks.pool import CrashError, Pool

    # Forked workers inherit the units and their inflated sections, which are too large to send.
    with Pool(lambda number: [job(share) for share in batches[number]], jobs) as pool:
        try:
            for ticket in [pool.submit(number) for number in range(len(batches))]:
                collect(pool.result(ticket))
        except CrashError as crash:
            raise crash.for_input(index.binary.main.path) from None
    return results


def _divided(whole: Share, total: int, jobs: int) -> list[Share]:
    parts = max(1, round(jobs * whole.size / max(total, 1)))
    return [Share(whole.unit, part, parts) for part in range(parts)]


def _batches(shares: list[Share], size: int) -> list[list[Share]]:
    batches: list[list[Share]] = []
    filled = size
    for share in shares:
        if filled >= size:
            batches.append([])
            filled = 0
        batches[-1].append(share)
        filled += share.size
    return batches
