"""The work of `callsites backtrace`, cut into tasks that any process or machine can do."""

import gc
import io
import json
from collections.abc import Callable, Iterator, Sequence
from threading import Lock
from typing import Any, BinaryIO, NamedTuple

from callsites.backtrace.inputs import Request, merged
from callsites.cli import common
from callsites.model.errors import InputError, as_input_error
from callsites.model.frames import Backtrace
from callsites.render.backtrace_json import backtrace_line, failure_to_json
from callsites.render.backtrace_text import TextStyle, backtrace_lines, folded_lines
from callsites.render.terminal import printable
from callsites.session import Session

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


class Outcome(NamedTuple):
    """What to write for a stretch of an input, and what to say about it."""

    output: bytes = b""
    messages: Sequence[tuple[str, str]] = ()
    status: int = common.DONE
    is_pause: bool = False
    """Nothing more is known for now, so all that came before should go out."""


class Work(NamedTuple):
    """All that a process needs to know to do the tasks of one run."""

    settings: dict[str, Any]
    run_id: bytes
    request: Request
    format: str
    style: TextStyle
    has_headings: bool

    def session(self) -> Session:
        """One for each process and run, so that modules are loaded once."""
        if self.run_id not in _sessions:
            while _sessions:  # A Dask worker outlives its runs.
                _sessions.popitem()[1].close()
            _sessions[self.run_id] = Session(**self.settings)
        return _sessions[self.run_id]

    def finish(self) -> None:
        # Closing looks for garbage, which takes a tenth of a short run. The exit frees it anyway.
        gc.freeze()
        while _sessions:
            _sessions.popitem()[1].close()
        gc.unfreeze()

    def do(self, task: Task) -> list[Outcome]:
        name, content = task.name, task.content
        try:
            with (
                _one_at_a_time,
                open(name, "rb") if content is None else io.BytesIO(content) as file,
            ):
                steps = self.steps(name, file, task.first_line, defers=False)
                return _joined([step for step in steps if isinstance(step, Outcome)])
        except Exception as error:
            return [self.failure(as_input_error(name, error), content or b"")]

    def divide(self, task: Task) -> list[Task]:
        lines = io.BytesIO(task.content).readlines() if task.is_lines and task.content else []
        return [Task(task.name, line, at, True) for at, line in enumerate(lines, task.first_line)]

    def give_up(self, task: Task, error: Callable[[str], InputError]) -> list[Outcome]:
        name = f"{task.name}:{task.first_line}" if task.is_lines else task.name
        return [self.failure(error(name), task.content or b"")]

    def steps(
        self, name: str, stream: BinaryIO, first_line: int, defers: bool
    ) -> Iterator[Outcome | Task]:
        """The outcomes for an input as it arrives. If it `defers`, tasks stand for some of them."""
        request = self.request._replace(defers=defers)
        in_log: list[Backtrace] = []  # The stacks of one log are shown as the threads of one input.
        for part in self.session().parts(name, stream, request, first_line):
            if in_log and (
                part.is_separate or part.deferred or (part.pause and part.pause.is_quiet)
            ):
                yield self._success(merged(in_log), b"")
                in_log = []
            if part.error is not None:
                yield self.failure(part.error, part.output)
            elif part.backtrace is None:
                if part.deferred is not None:
                    yield Task(name, *part.deferred, is_lines=True)
                elif part.output or part.pause:
                    yield Outcome(part.output, is_pause=part.pause is not None)
            elif part.is_separate or self.format in ("same", "folded"):
                yield self._success(part.backtrace, part.output)
            else:
                in_log.append(part.backtrace)
        if in_log:
            yield self._success(merged(in_log), b"")

    def failure(self, error: InputError, unchanged: bytes) -> Outcome:
        output = unchanged if self.format == "same" else b""
        if self.format == "json":
            output = f"{json.dumps(failure_to_json(error.path, error))}\n".encode()
        return Outcome(output, [("error", str(error))], common.FAILED)

    def _success(self, backtrace: Backtrace, output: bytes) -> Outcome:
        if self.format != "same":
            try:
                output = "\n".join([*self._lines(backtrace), ""]).encode(errors="backslashreplace")
            except Exception as error:
                return self.failure(as_input_error(backtrace.input, error), b"")
        is_doubted = any(thread.check and thread.check.reason for thread in backtrace.threads)
        messages = [("notice", notice) for notice in backtrace.notices]
        return Outcome(output, messages, common.FINDINGS if is_doubted else common.DONE)

    def _lines(self, backtrace: Backtrace) -> Iterator[str]:
        if self.format == "json":
            yield backtrace_line(backtrace)
        elif self.format == "folded":
            yield from folded_lines(backtrace)
        else:
            if self.has_headings or backtrace.input.rpartition(":")[2].isdigit():
                yield "\n" + self.style.palette.strong(printable(f"{backtrace.input}:"))
            yield from backtrace_lines(backtrace, self.style)


def _joined(outcomes: list[Outcome]) -> list[Outcome]:
    """The same in as few as keep each new message after its output, since each costs to send."""
    joined: list[Outcome] = []
    outputs: list[bytes] = []
    told: set[tuple[str, str]] = set()
    status = common.DONE
    for outcome in outcomes:
        outputs.append(outcome.output)
        status = max(status, outcome.status)
        if not told.issuperset(outcome.messages):
            told.update(outcome.messages)
            joined.append(Outcome(b"".join(outputs), outcome.messages, status))
            outputs = []
    return [*joined, Outcome(b"".join(outputs), (), status)]
