"""One run of `callsites backtrace`: who handles each input, and where its outcomes go."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import BinaryIO

from callsites.backtrace.sources import LiveStream
from callsites.backtrace.unpacking import Content
from callsites.bulk.inputs import Input, opened, status_of
from callsites.bulk.work import Task, whole_task
from callsites.cli import common
from callsites.cli.backtrace_tasks import BacktraceWork, Outcome
from callsites.cli.output import Destination, Output, OutputFolder
from callsites.cli.progress import Progress
from callsites.model.errors import InputError, as_input_error
from callsites.tasks.batches import Batch
from callsites.tasks.signals import stopping

_MOST_NOTICES_REMEMBERED = 10_000


class _Printer:
    """Writes outcomes to the current destination, says their messages, and keeps the status."""

    def __init__(self, output_format: str, input_count: int) -> None:
        self.status = common.DONE
        self._format = output_format
        self._output: Output | None = Output(None, output_format)
        self._destination: Destination | None = None
        self.unwritable: Destination | None = None
        self._is_first = output_format == "text"
        self._told: set[str] = set()
        self._progress = Progress(" inputs")
        self._started, self._input_count = 0, input_count
        self._shares_terminal = sys.stdout.isatty()

    def start_input(self, destination: Destination | None) -> None:
        if destination is not None:
            self.finish_output()
            self._output, self._destination = Output(destination, self._format), destination
        self._progress.show("backtrace", self._started, self._input_count)
        self._started += 1

    def show(self, outcome: Outcome) -> None:
        self.status = max(self.status, outcome.status)
        if outcome.output and self._output is not None:
            if self._shares_terminal:
                self._progress.clear()
            try:
                self._output.write(
                    outcome.output.lstrip(b"\n") if self._is_first else outcome.output
                )
            except InputError as error:
                self.abandon(error)
                self._fail(error)
            self._is_first = False
        for kind, message in outcome.messages:
            if message not in self._told:
                if kind == "notice" and len(self._told) < _MOST_NOTICES_REMEMBERED:
                    self._told.add(message)
                self._progress.clear()
                common.tell(kind, message)

    def finish_output(self) -> None:
        output, self._output = self._output, None
        try:
            if output is not None:
                output.finish()
        except InputError as error:
            if output is not None:
                output.abandon(error)
            self._fail(error)

    def abandon(self, reason: BaseException) -> None:
        if self._output is not None:
            self._output.abandon(reason)
        self._output = None

    def clear_progress(self) -> None:
        self._progress.clear()

    def _fail(self, error: InputError) -> None:
        self.unwritable = self._destination
        self.show(Outcome(b"", [("error", str(error))], common.FAILED))


class Run:
    """Small files and dumps are tasks for other processes, so that a crash costs only one.

    A sole input, a large one and a pipe are read here, and only their JSON Lines become tasks.
    """

    def __init__(
        self,
        inputs: Sequence[Input],
        work: BacktraceWork,
        folder: str | None,
        jobs: int,
        scheduler: str | None,
    ) -> None:
        self._inputs = inputs
        self._work = work
        self._sends_inputs = len(inputs) > 1 or scheduler is not None
        self._folder = None
        if folder is not None:
            self._folder = OutputFolder(folder, work.format, (status_of(i.name) for i in inputs))
        self._destination: Destination | None = None
        self._printer = _Printer(work.format, len(inputs))
        self._batch: Batch[Task, Outcome | Destination | None] = Batch(work, jobs, scheduler)

    def run(self) -> int:
        """Gives the exit status."""
        try:
            with self._batch:
                for source in self._inputs:
                    self._handle(source)
                self._print(waits=True)
                self._printer.finish_output()
        except BaseException as reason:
            self._printer.abandon(reason)
            raise
        finally:
            self._printer.clear_progress()
        if self._batch.has_lost_cluster:
            common.tell("notice", "the Dask scheduler went away, so the rest was done here")
        return self._printer.status

    def _handle(self, source: Input) -> None:
        status = status_of(source.name)
        if status is None:  # To open it may block.
            self._print(waits=True)
        with contextlib.ExitStack() as exits:
            try:
                stream = exits.enter_context(opened(source.name))
                content, task = self._look_at(source.name, stream, status)
            except Exception as error:
                self._start(source, status, None)
                self._batch.append(self._work.failure(as_input_error(source.name, error), b""))
                return
            self._start(source, status, content)
            if task is not None:
                self._batch.submit(task)
                self._print(waits=False)
            elif isinstance(stream, LiveStream):
                self._read_live(source.name, stream)
            else:
                self._read(source.name, stream)

    def _look_at(
        self, name: str, stream: BinaryIO, status: os.stat_result | None
    ) -> tuple[Content | None, Task | None]:
        """What a file holds, if that matters yet, and the task that it makes, if any."""
        if status is None or name == "-" or not (self._sends_inputs or self._folder):
            return None, None
        content = Content.peek(name, stream)
        if not self._sends_inputs or (not content.is_text and self._work.request.rewrite):
            return content, None
        return content, whole_task(name, stream, status.st_size, content)

    def _start(self, source: Input, status: os.stat_result | None, content: Content | None) -> None:
        if self._folder is not None:
            name, may_replace = source.output_name, self._work.format == "same"
            if may_replace and content is not None and content.packing and content.is_text:
                name, may_replace = name.removesuffix(content.packing.suffix) or name, False
            self._destination = self._folder.claim(name, status, may_replace)
        self._batch.append(self._destination)

    def _read_live(self, name: str, stream: BinaryIO) -> None:
        """A signal ends the input, and the run ends once all that had come in is out."""
        assert isinstance(stream, LiveStream)
        with stopping(stream.wind_down):
            self._read(name, stream)
            self._print(waits=True)
            if stream.is_winding_down:
                self._printer.finish_output()
                sys.stdout.flush()

    def _read(self, name: str, stream: BinaryIO) -> None:
        for step in self._work.steps(name, stream, 1, defers=True):
            if isinstance(step, Task):
                self._batch.submit(step)
                self._print(waits=False)
            else:
                self._batch.append(step)
                self._print(waits=step.is_pause)
            if self._destination is not None and self._destination == self._printer.unwritable:
                return

    def _print(self, waits: bool) -> None:
        for result in self._batch.results(waits):
            if isinstance(result, Outcome):
                self._printer.show(result)
            else:
                self._printer.start_input(result)
        sys.stdout.flush()
