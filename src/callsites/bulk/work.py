"""Inputs cut into tasks that any process or machine can do, each with a session of its own."""

import gc
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from threading import Lock
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

from callsites.backtrace.unpacking import Content
from callsites.model.errors import InputError, as_input_error
from callsites.session import Session

Result = TypeVar("Result")

_LARGEST_SENT = 4 << 20
_LARGEST_SENT_PACKED = 64 << 10
_one_at_a_time = Lock()  # A Dask worker has several threads, and a session serves one.
_sessions: dict[bytes, Session] = {}


class Task(NamedTuple):
    """A whole input, or some lines of one."""

    name: str
    content: bytes | None = None
    """None for a dump, which whoever does the task opens by its name."""
    first_line: int = 1
    is_lines: bool = False
    """Each of its lines is a report."""


def whole_task(name: str, stream: BinaryIO, size: int, content: Content) -> Task | None:
    """The task for a file, unless it is too large to send. The stream is at its start."""
    if content.is_dump:
        return Task(name)
    is_small = size <= (_LARGEST_SENT_PACKED if content.packing else _LARGEST_SENT)
    return Task(name, stream.read()) if is_small else None


class InputWork(ABC, Generic[Result]):
    """All that a process needs to know to do the tasks of one run."""

    def __init__(self, settings: dict[str, Any]) -> None:
        """`settings` are the arguments of each process's session."""
        self._settings = settings
        self._run_id = os.urandom(8)

    @abstractmethod
    def steps(
        self, name: str, stream: BinaryIO, first_line: int, defers: bool
    ) -> Iterator[Result | Task]:
        """The results for an input as it arrives. If it `defers`, tasks stand for some of them."""

    @abstractmethod
    def failure(self, error: InputError, unchanged: bytes) -> Result:
        """The result for an input that could not be read."""

    @abstractmethod
    def joined(self, results: list[Result]) -> list[Result]:
        """The same in fewer pieces, since each costs to send."""

    def session(self) -> Session:
        """One for each process and run, so that modules are loaded once."""
        if self._run_id not in _sessions:
            self.close()  # A Dask worker outlives its runs.
            _sessions[self._run_id] = Session(**self._settings)
        return _sessions[self._run_id]

    def close(self) -> None:
        while _sessions:
            _sessions.popitem()[1].close()

    def finish(self) -> None:
        # Closing looks for garbage, which takes a tenth of a short run. The exit frees it anyway.
        gc.freeze()
        self.close()
        gc.unfreeze()

    def do(self, task: Task) -> list[Result]:
        name, content = task.name, task.content
        try:
            with (
                _one_at_a_time,
                open(name, "rb") if content is None else io.BytesIO(content) as file,
            ):
                steps = self.steps(name, file, task.first_line, defers=False)
                return self.joined([step for step in steps if not isinstance(step, Task)])
        except Exception as error:
            return [self.failure(as_input_error(name, error), content or b"")]
        finally:
            if content is None:  # A dump leaves few objects, but large ones, in cycles.
                gc.collect(0)

    def divide(self, task: Task) -> list[Task]:
        lines = io.BytesIO(task.content).readlines() if task.is_lines and task.content else []
        return [Task(task.name, line, at, True) for at, line in enumerate(lines, task.first_line)]

    def give_up(self, task: Task, error: Callable[[str], InputError]) -> list[Result]:
        name = f"{task.name}:{task.first_line}" if task.is_lines else task.name
        return [self.failure(error(name), task.content or b"")]
