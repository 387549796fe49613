"""The work of `callsites backtrace`, cut into tasks that any process or machine can do."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from callsites.backtrace.inputs import Request, merged
from callsites.bulk.work import InputWork, Task
from callsites.cli import common
from callsites.model.errors import InputError, as_input_error
from callsites.model.frames import Backtrace
from callsites.render.backtrace_json import backtrace_line, failure_to_json
from callsites.render.backtrace_text import TextStyle, backtrace_lines, folded_lines
from callsites.render.selection import Selection
from callsites.render.terminal import printable


class Outcome(NamedTuple):
    """What to write for a stretch of an input, and what to say about it."""

    output: bytes = b""
    messages: Sequence[tuple[str, str]] = ()
    status: int = common.DONE
    is_pause: bool = False
    """Nothing more is known for now, so all that came before should go out."""


class BacktraceWork(InputWork[Outcome]):
    """Turns inputs into the bytes to write for them."""

    def __init__(
        self,
        settings: dict[str, Any],
        request: Request,
        output_format: str,
        style: TextStyle,
        selection: Selection,
        has_headings: bool,
    ) -> None:
        super().__init__(settings)
        self.request = request
        self.format = output_format
        self.style = style
        self.selection = selection
        self.has_headings = has_headings

    def steps(
        self, name: str, stream: BinaryIO, first_line: int, defers: bool
    ) -> Iterator[Outcome | Task]:
        request = self.request._replace(defers=defers)
        in_log: list[Backtrace] = []  # The stacks of one log are shown as the threads of one input.
        for part in self.session().parts(name, stream, request, first_line):
            if in_log and (
                part.is_separate or part.deferred or (part.pause and part.pause.is_quiet)
            ):
                yield self.success(merged(in_log), b"")
                in_log = []
            if part.error is not None:
                yield self.failure(part.error, part.output)
            elif part.backtrace is None:
                if part.deferred is not None:
                    yield Task(name, *part.deferred, is_lines=self.format != "folded")
                elif part.output or part.pause:
                    yield Outcome(part.output, is_pause=part.pause is not None)
            elif part.is_separate or self.format in ("same", "folded"):
                yield self.success(part.backtrace, part.output)
            else:
                in_log.append(part.backtrace)
        if in_log:
            yield self.success(merged(in_log), b"")

    def failure(self, error: InputError, unchanged: bytes) -> Outcome:
        output = unchanged if self.format == "same" else b""
        if self.format == "json":
            output = f"{json.dumps(failure_to_json(error.path, error))}\n".encode()
        return Outcome(output, [("error", str(error))], common.FAILED)

    def success(self, backtrace: Backtrace, output: bytes) -> Outcome:
        is_doubted = any(thread.check and thread.check.reason for thread in backtrace.threads)
        if self.format != "same":
            try:
                backtrace = self.selection.of(backtrace)
                output = "\n".join([*self._lines(backtrace), ""]).encode(errors="backslashreplace")
            except Exception as error:
                return self.failure(as_input_error(backtrace.input, error), b"")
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

    def joined(self, results: list[Outcome]) -> list[Outcome]:
        """As few as keep each new message after its output."""
        joined: list[Outcome] = []
        outputs: list[bytes] = []
        told: set[tuple[str, str]] = set()
        status = common.DONE
        for outcome in results:
            outputs.append(outcome.output)
            status = max(status, outcome.status)
            if not told.issuperset(outcome.messages):
                told.update(outcome.messages)
                joined.append(Outcome(b"".join(outputs), outcome.messages, status))
                outputs = []
        return [*joined, Outcome(b"".join(outputs), (), status)]
