"""Runs tasks here, on several cores or on a Dask cluster, and gives their results in order."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Generic, TypeVar

from callsites.model.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Task = TypeVar("Task")
Result = TypeVar("Result")

# Workers fork once this process has read the binaries, and only for a batch that is worth it.
_ALONE_SECONDS = 0.15
_IN_FLIGHT_PER_WORKER = 4
_CONNECT_SECONDS = 10


def _collect(work: Callable[[Task], Iterable[Result]], task: Task) -> list[Result]:
    return list(work(task))


class Batch(Generic[Task, Result]):
    """`work` and the tasks are pickled. One that `is_local` runs here, and streams its results."""

    def __init__(
        self,
        work: Callable[[Task], Iterable[Result]],
        jobs: int,
        scheduler: str | None,
        is_local: Callable[[Task], bool] = lambda _: False,
    ) -> None:
        self._work = work
        self._jobs = jobs
        self._scheduler = scheduler
        self._is_local = is_local
        self._pending: deque[tuple[Task, Future[list[Result]]]] = deque()

    def run(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Iterable[Result]]]:
        started, done = time.monotonic(), 0
        with ExitStack() as stack:
            executor = self._connect(stack, self._scheduler) if self._scheduler else None
            for task in tasks:
                is_long = done > 1 and time.monotonic() - started > _ALONE_SECONDS
                if executor is None and self._jobs > 1 and is_long and not self._is_local(task):
                    executor = self._fork(stack)
                future = (
                    None
                    if executor is None or self._is_local(task)
                    else self._submit(executor, task)
                )
                if future is None:
                    yield from self._drain(0)
                    yield task, self._work(task)
                else:
                    self._pending.append((task, future))
                    yield from self._drain(self._jobs * _IN_FLIGHT_PER_WORKER)
                done += 1
            yield from self._drain(0)

    def _submit(self, executor: "Executor", task: Task) -> "Future[list[Result]] | None":
        from concurrent.futures import BrokenExecutor

        try:
            return executor.submit(_collect, self._work, task)
        except BrokenExecutor:
            return None

    def _drain(self, keep: int) -> Iterator[tuple[Task, Iterable[Result]]]:
        while self._pending and (len(self._pending) > keep or self._pending[0][1].done()):
            task, future = self._pending.popleft()
            # If its worker died, or the cluster did, the task is not lost.
            has_failed = future.cancelled() or future.exception() is not None
            yield task, self._work(task) if has_failed else future.result()

    def _fork(self, stack: ExitStack) -> "Executor":
        from callsites.tasks.units import forked_pool

        pool = forked_pool(self._jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        return pool

    def _connect(self, stack: ExitStack, address: str) -> "Executor":
        try:
            from distributed import Client
        except ImportError as error:
            remedy = "install callsites with its extra `dask`"
            raise InputError("--scheduler", "Dask is not installed", remedy) from error
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, ValueError) as error:
            raise InputError(
                address, "no Dask scheduler answers", "start `dask scheduler`"
            ) from error
        self._jobs = max(self._jobs, sum(client.nthreads().values()))
        executor: Executor = client.get_executor(pure=False)
        return executor
