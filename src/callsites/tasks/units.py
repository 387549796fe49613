"""A pass over all of a module's units, on several cores."""

from collections.abc import Callable
from typing import TypeVar

from callsites.dwarf.units import Unit
from callsites.index.module import ModuleIndex

T = TypeVar("T")

_WORTH_SHARING_BYTES = 2 << 20
_BATCHES_PER_JOB = 8


def map_units(
    index: ModuleIndex,
    job: Callable[[Unit], T],
    jobs: int,
    progress: Callable[[int, int], None] | None = None,
) -> list[T]:
    """The job's results, in the order of the units. `progress` is told bytes done and in all."""
    units = index.binary.load_units()
    size = sum(unit.end - unit.offset for unit in units)
    batches = _batches(units, size // (jobs * _BATCHES_PER_JOB))
    results: list[T] = []

    def collect(outcome: list[T]) -> None:
        results.extend(outcome)
        if progress is not None:
            progress(sum(unit.end - unit.offset for unit in units[: len(results)]), size)

    if jobs == 1 or size < _WORTH_SHARING_BYTES or len(batches) == 1:
        for batch in batches:
            collect([job(unit) for unit in batch])
        return results

    from callsites.tasks.pool import CrashError, Pool

    # Forked workers inherit the units and their inflated sections, which are too large to send.
    with Pool(lambda number: [job(unit) for unit in batches[number]], jobs) as pool:
        try:
            for ticket in [pool.submit(number) for number in range(len(batches))]:
                collect(pool.result(ticket))
        except CrashError as crash:
            raise crash.for_input(index.binary.main.path) from None
    return results


def _batches(units: list[Unit], size: int) -> list[list[Unit]]:
    batches: list[list[Unit]] = []
    filled = size
    for unit in units:
        if filled >= size:
            batches.append([])
            filled = 0
        batches[-1].append(unit)
        filled += unit.end - unit.offset
    return batches
