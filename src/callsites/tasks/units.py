"""A pass over all of a module's units or functions, on several cores."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from callsites.dwarf.units import Unit
from callsites.index.module import ModuleIndex

B = TypeVar("B")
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
    for outcome in map_batches(index, lambda batch: [job(each) for each in batch], batches, jobs):
        results.extend(outcome)
        if progress is not None:
            progress(sum(share.size for share in shares[: len(results)]), size)
    return results


def map_batches(
    index: ModuleIndex, job: Callable[[B], T], batches: Sequence[B], jobs: int
) -> Iterator[T]:
    """The job's result for each batch of a module's parts, in order."""
    if jobs == 1 or len(batches) <= 1:
        yield from map(job, batches)
        return

    from callsites.tasks.pool import CrashError, Pool

    # Forked workers inherit the module and its inflated sections, which are too large to send.
    with Pool(lambda number: job(batches[number]), jobs) as pool:
        try:
            for ticket in [pool.submit(number) for number in range(len(batches))]:
                yield pool.result(ticket)
        except CrashError as crash:
            raise crash.for_input(index.binary.main.path) from None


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
