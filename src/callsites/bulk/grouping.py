"""Sorts many crashes into groups by their signatures, and keeps one sample of each."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

from callsites.backtrace.inputs import Request
from callsites.backtrace.unpacking import Content
from callsites.bulk.inputs import list_inputs, opened, status_of
from callsites.bulk.work import InputWork, Task, whole_task
from callsites.diagnosis.causes import diagnose
from callsites.diagnosis.naming import plain_name
from callsites.diagnosis.scene import Scene
from callsites.model.crash import Fault
from callsites.model.errors import InputError, as_input_error
from callsites.model.frames import Backtrace, Frame
from callsites.model.groups import Group, Grouping
from callsites.model.report import Module
from callsites.render.selection import first_frames
from callsites.tasks.batches import Batch

_SAMPLE_FRAMES = 12
_MOST_NOTICES = 1_000
_one_run = threading.Lock()  # A process has one session for its tasks.


def group_crashes(
    inputs: Iterable[str | os.PathLike[str]],
    search_paths: Iterable[str | os.PathLike[str]] = (),
    *,
    executable: Module | None = None,
    input_format: str | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Any,
) -> Grouping:
    """Group the crashes in these files and folders by their signatures.

    The work is done in `jobs` processes, or on the Dask cluster at `scheduler`. `progress`
    is told how many inputs are done, and how many there are. The other options are `Session`'s.
    """
    if jobs < 1:
        raise ValueError(f"jobs must be at least 1, not {jobs!r}")
    names = [each.name for each in list_inputs(_paths(inputs))]
    request = Request(executable, input_format, heeds_pauses=False)
    work = _GroupingWork({"search_paths": _paths(search_paths), **options}, request)
    tally, done = _GroupCounter(), 0

    def collect(waits: bool) -> None:
        nonlocal done
        for result in batch.results(waits):
            if result is None:
                done += 1
            else:
                tally.add(result)
            if progress is not None:
                progress(done, len(names))

    with _one_run:
        try:
            if scheduler is None:
                work.session()  # A wrong option is one error, not one for each input.
            with Batch[Task, Grouping | None](work, jobs, scheduler, is_guest=True) as batch:
                for name in names:
                    for step in _steps(work, name, len(names) > 1 or scheduler is not None):
                        if isinstance(step, Task):
                            batch.submit(step)
                        else:
                            batch.append(step)
                        collect(waits=False)
                    batch.append(None)
                collect(waits=True)
        finally:
            work.close()
    if batch.has_lost_cluster:
        tally.add(Grouping([], [], ["the Dask scheduler went away, so the rest was done here"]))
    grouping = tally.result()
    grouping.groups.sort(key=lambda group: -group.count)
    return grouping


def _paths(given: Iterable[str | os.PathLike[str]]) -> list[str]:
    return [
        os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)
    ]


def _steps(work: "_GroupingWork", name: str, may_send: bool) -> Iterator[Grouping | Task]:
    """A large file or a pipe is read here, and only its JSON Lines become tasks."""
    try:
        status = status_of(name)
        with opened(name) as stream:
            task = None
            if may_send and status is not None and name != "-":
                task = whole_task(name, stream, status.st_size, Content.peek(name, stream))
            yield from [task] if task else work.steps(name, stream, 1, defers=True)
    except Exception as error:
        yield work.failure(as_input_error(name, error), b"")


class _GroupCounter:
    def __init__(self) -> None:
        self._groups: dict[str, Group] = {}
        self._errors: list[InputError] = []
        self._notices: dict[str, None] = {}

    def add(self, part: Grouping) -> None:
        for group in part.groups:
            known = self._groups.setdefault(group.signature, group)
            if known is not group:
                known.inputs.extend(group.inputs)
        self._errors += part.errors
        self._note(part.notices)

    def count(self, backtrace: Backtrace) -> None:
        self._note(backtrace.notices)
        for crash in _crashes(backtrace):
            if (signature := crash.signature) is not None:
                if signature not in self._groups:
                    self._groups[signature] = _new_group(signature, crash)
                self._groups[signature].inputs.append(crash.input)

    def _note(self, notices: list[str]) -> None:
        if notices and len(self._notices) < _MOST_NOTICES:
            self._notices.update(dict.fromkeys(notices))

    def result(self) -> Grouping:
        return Grouping(list(self._groups.values()), self._errors, list(self._notices))


def _crashes(backtrace: Backtrace) -> Iterator[Backtrace]:
    """Each stack of a leak report is a bug of its own."""
    kind = None if backtrace.crash is None else backtrace.crash.kind
    if kind != "memory-leak" or len(backtrace.threads) == 1:
        yield backtrace
        return
    for thread in backtrace.threads:
        crash, signature = diagnose(Scene(Fault(kind=kind), thread.frames, 0, None), thread, False)
        yield Backtrace(backtrace.input, [thread], [], crash, signature)


def _new_group(signature: str, backtrace: Backtrace) -> Group:
    crash, threads = backtrace.crash, backtrace.threads
    thread = next((each for each in threads if crash and each.id == crash.thread), threads[0])
    blamed = Scene(Fault(), thread.frames, 0, None).blamed
    if crash is not None and crash.frame is not None:
        blamed = crash.frame
    frames = thread.frames[blamed:] or thread.frames
    top = next((frame for frame in frames if isinstance(frame, Frame)), Frame("physical", None))
    function = (crash and crash.function) or top.function
    place = plain_name(function) if function else top.module or "unknown code"
    title = f"{crash.summary if crash else 'stack'} in {place}"
    if crash is not None and crash.thread is None:  # Any thread may have had it.
        title = crash.summary
    elif crash is not None and (crash.sender is not None or crash.kind == "deadlock"):
        title = f"{'deadlock' if crash.kind == 'deadlock' else f'{crash.signal} sent'} in {place}"
    shown = first_frames(thread, len(thread.frames) - len(frames) + _SAMPLE_FRAMES)
    return Group(signature, title, [], Backtrace(backtrace.input, [shown], [], crash, signature))


class _GroupingWork(InputWork[Grouping]):
    def __init__(self, settings: dict[str, Any], request: Request) -> None:
        super().__init__(settings)
        self._request = request

    def steps(
        self, name: str, stream: BinaryIO, first_line: int, defers: bool
    ) -> Iterator[Grouping | Task]:
        tally, request = _GroupCounter(), self._request._replace(defers=defers)
        for part in self.session().parts(name, stream, request, first_line):
            if part.error is not None:
                tally.add(self.failure(part.error, b""))
            elif part.backtrace is not None:
                tally.count(part.backtrace)
            elif part.deferred is not None:
                yield tally.result()  # Keeps the inputs in their order.
                tally = _GroupCounter()
                yield Task(name, *part.deferred, is_lines=True)
        yield tally.result()

    def failure(self, error: InputError, unchanged: bytes) -> Grouping:
        # A traceback would keep the whole report alive.
        return Grouping([], [InputError(error.path, error.cause, error.remedy)], [])

    def joined(self, results: list[Grouping]) -> list[Grouping]:
        return results
