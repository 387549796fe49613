"""Runs tasks in other processes or on a Dask cluster, and gives their results in order."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from callsites.model.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from callsites.tasks.cluster import Cluster
    from callsites.tasks.pool import Pool, Ticket

Task = TypeVar("Task")
Result = TypeVar("Result")
Result_co = TypeVar("Result_co", covariant=True)

_ALONE_SECONDS = 0.15
_IN_FLIGHT_PER_WORKER = 4


class Work(Protocol[Task, Result_co]):
    """What a batch does. It may be pickled."""

    def do(self, task: Task) -> Sequence[Result_co]:
        """The results for a task, with its failures among them."""

    def divide(self, task: Task) -> Sequence[Task]:
        """The parts of a task that crashed, so that only the one at fault is lost."""

    def give_up(self, task: Task, error: Callable[[str], InputError]) -> Sequence[Result_co]:
        """The results for a task that crashed. `error` takes the name of its input."""

    def finish(self) -> None:
        """Releases what this process has opened for the tasks."""


class _Turn(Generic[Result]):
    """A place in the order of results: how to tell that they are ready, and how to get them."""

    def __init__(self, is_ready: Callable[[], bool], results: Callable[[], Iterable[Result]]):
        self.is_ready = is_ready
        self.results = results


class Batch(Generic[Task, Result]):
    """No task runs in this process, so a crash costs one task at most. Use it in a `with`."""

    def __init__(
        self, work: Work[Task, Result], jobs: int, scheduler: str | None, is_guest: bool = False
    ) -> None:
        """If it `is_guest` in another program's process, that may have threads of its own."""
        self._work = work
        self._is_guest = is_guest
        self._jobs = jobs
        self._turns: deque[_Turn[Result]] = deque()
        self._exits = contextlib.ExitStack()
        self._pool: Pool | None = None
        self._cluster: Cluster | None = None
        if scheduler is not None:
            from callsites.tasks import cluster

            self._cluster = cluster.Cluster(scheduler, work.do)
            self._exits.callback(self._cluster.close)
        self._most_turns = _IN_FLIGHT_PER_WORKER * max(
            jobs, self._cluster.size if self._cluster else 0
        )

    def __enter__(self) -> "Batch[Task, Result]":
        return self

    def __exit__(self, *failure: object) -> None:
        self._exits.close()

    @property
    def has_lost_cluster(self) -> bool:
        return self._cluster is not None and self._cluster.is_lost

    def submit(self, task: Task) -> None:
        future = self._cluster.submit(task) if self._cluster else None
        if future is not None:
            self._turns.append(_Turn(future.done, lambda: self._from_cluster(task, future)))
            return
        ticket = self._workers().submit(task)
        self._turns.append(
            _Turn(lambda: ticket.answer is not None, lambda: self._from_pool(task, ticket))
        )

    def append(self, result: Result) -> None:
        """Gives a result that needed no task its place in the order."""
        self._turns.append(_Turn(lambda: True, lambda: [result]))

    def results(self, waits: bool) -> Iterator[Result]:
        """The results so far: all if it `waits`, else those that are ready or must make room."""
        turns = self._turns
        while turns and (waits or len(turns) > self._most_turns or turns[0].is_ready()):
            yield from turns.popleft().results()

    def _workers(self) -> "Pool":
        if self._pool is None:
            from callsites.tasks.pool import Pool
            from callsites.tasks.workers import Worker

            start = Worker.fork_or_spawn if self._is_guest else Worker.fork
            workers = Pool(self._work.do, self._jobs, _ALONE_SECONDS, self._work.finish, start)
            self._pool = self._exits.enter_context(workers)
        return self._pool

    def _from_cluster(self, task: Task, future: "Future[Sequence[Result]]") -> Iterable[Result]:
        if self._cluster is not None and self._cluster.has_done(future):
            return future.result()
        return self._from_pool(task, self._workers().submit(task))

    def _from_pool(self, task: Task, ticket: "Ticket") -> Iterator[Result]:
        from callsites.tasks.pool import CrashError

        try:
            results = self._workers().result(ticket)
        except CrashError as crash:
            parts = self._work.divide(task)
            if len(parts) < 2:
                yield from self._work.give_up(task, crash.for_input)
                return
            for part in parts:
                yield from self._from_pool(part, self._workers().submit(part))
        else:
            yield from results
