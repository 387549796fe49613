"""A pass over all of a module's units, on several cores."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from callsites.dwarf.units import Unit
from callsites.index.module import ModuleIndex

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

_WORTH_SHARING_BYTES = 2 << 20
_BATCHES_PER_JOB = 8

# Forked workers inherit this, and with it the inflated sections, which are too large to send.
_shared: list[Any] = []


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

    _shared[:] = job, batches
    try:
        with forked_pool(jobs) as pool:
            for outcome in pool.map(_run, range(len(batches))):
                collect(outcome)
    finally:
        _shared.clear()
    return results


def forked_pool(jobs: int) -> "Executor":
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    return ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _start_worker)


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


def _start_worker() -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback.


def _run(number: int) -> list[Any]:
    job, batches = _shared
    return [job(unit) for unit in batches[number]]
