"""A pool of workers that outlives their deaths, and leaves none running.

The standard library's pool cannot tell which task killed a worker, and fails them all.
"""

import select
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from callsites.model.errors import InputError
from callsites.tasks.workers import Work, Worker

_ATTEMPTS = 2  # The first death may have had nothing to do with the task.


class CrashError(Exception):
    """Every worker that tried a task died of it."""

    def for_input(self, name: str) -> InputError:
        cause = "the process that worked on it crashed or was killed, twice"
        return InputError(name, cause, "if memory did not run out, please report it")


class Ticket:
    """A task that a pool has been given, and in time its result."""

    def __init__(self, task: object) -> None:
        self.task = task
        self.attempts = 0
        self.answer: tuple[Any, Exception | None] | None = None


class Pool:
    """Does `work` on tasks in up to `size` processes. Only tasks and results are pickled.

    With `alone_seconds`, one worker starts alone, and the others are cloned from it after that
    time: a short job needs no more, and in a long one they share what the first has read.
    `finish` runs in each worker at its end. `start` makes a worker that is no clone.
    """

    def __init__(
        self,
        work: Work,
        size: int,
        alone_seconds: float | None = None,
        finish: Callable[[], None] = lambda: None,
        start: Callable[[Work, Callable[[], None]], Worker] = Worker.fork,
    ) -> None:
        self._work = work
        self._size = size
        self._clones_from = None if alone_seconds is None else time.monotonic() + alone_seconds
        self._finish = finish
        self._start = start
        self._waiting: deque[Ticket] = deque()
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Ticket] = {}

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *failure: object) -> None:
        workers = [*self._idle, *self._busy]
        for worker in workers:
            worker.dismiss(at_once=worker in self._busy)
        for worker in workers:
            worker.wait()

    def submit(self, task: object) -> Ticket:
        ticket = Ticket(task)
        self._waiting.append(ticket)
        self._advance(may_wait=False)
        return ticket

    def result(self, ticket: Ticket) -> Any:
        """Waits for it. Raises what the work raised, or CrashError."""
        while ticket.answer is None:
            self._advance(may_wait=True)
        result, error = ticket.answer
        if error is not None:
            raise error
        return result

    def _advance(self, may_wait: bool) -> None:
        poll = select.poll()
        for worker in self._busy:
            poll.register(worker, select.POLLIN)
        ready = dict(poll.poll(None if may_wait and self._busy else 0))
        for worker in [worker for worker in self._busy if worker.fileno() in ready]:
            self._collect(worker)
        self._hand_out()

    def _collect(self, worker: Worker) -> None:
        ticket = self._busy[worker]
        try:
            ticket.answer = worker.answer()
            self._idle.append(worker)
        except (EOFError, OSError):
            worker.dismiss(at_once=False)
            worker.wait()
            if ticket.attempts < _ATTEMPTS:
                self._waiting.appendleft(ticket)
            else:
                ticket.answer = None, CrashError()
        del self._busy[worker]

    def _hand_out(self) -> None:
        while len(self._idle) < len(self._waiting) and self._grow():
            pass
        while self._waiting and self._idle:
            # The newest worker has idled least, and so is the least likely to have been killed.
            worker, ticket = self._idle.pop(), self._waiting.popleft()
            ticket.attempts += 1
            self._busy[worker] = ticket
            worker.start(ticket.task)
        if self._waiting and not self._busy:  # No process can be started.
            ticket = self._waiting.popleft()
            ticket.answer = self._work(ticket.task), None

    def _grow(self) -> bool:
        count = len(self._idle) + len(self._busy)
        if count >= self._size:
            return False
        try:
            if self._clones_from is None or count == 0:
                self._idle.append(self._start(self._work, self._finish))
            elif self._idle and time.monotonic() >= self._clones_from:
                self._idle.append(self._idle[0].clone() or self._start(self._work, self._finish))
            else:
                return False
        except (EOFError, OSError):
            return False
        return True
