"""The work of `callsites backtrace`, cut into tasks that any process or machine can do."""

import io
import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from threading import Lock
from typing import Any, BinaryIO, NamedTuple

from callsites.backtrace.inputs import Part, Request, merged
from callsites.cli import common
from callsites.dumps.opening import HEAD_BYTES, is_dump
from callsites.model.errors import InputError, unreadable
from callsites.model.frames import Backtrace
from callsites.render.backtrace_json import backtrace_line, failure_to_json
from callsites.render.backtrace_text import TextStyle, backtrace_lines, folded_lines
from callsites.render.terminal import printable
from callsites.session import Session

_PEEK_BYTES = 1 << 16
_LARGEST_SENT = 16 << 20
_one_at_a_time = Lock()  # A Dask worker has several threads, and a session serves one.


class Input(NamedTuple):
    name: str
    output_name: str


class Task(NamedTuple):
    input: Input
    content: bytes | BinaryIO | None = None
    """None for a dump, which whoever does the task opens by its name."""
    first_line: int = 1
    error: InputError | None = None

    @property
    def is_local(self) -> bool:
        return not isinstance(self.content, bytes | None)


class Outcome(NamedTuple):
    output: bytes = b""
    messages: Sequence[tuple[str, str]] = ()
    status: int = common.DONE


def list_inputs(names: Sequence[str]) -> Iterator[Input]:
    for name in names:
        if not os.path.isdir(name):
            yield Input(name, "stdin" if name == "-" else os.path.basename(name))
            continue
        paths = []
        for folder, subfolders, files in os.walk(name):
            subfolders[:] = [each for each in subfolders if not each.startswith(".")]
            paths += [os.path.join(folder, each) for each in files if not each.startswith(".")]
        paths = sorted(filter(os.path.isfile, paths))
        if not paths:
            yield Input(name, "")
        yield from (Input(path, os.path.relpath(path, name)) for path in paths)


def cut_into_tasks(source: Input) -> Iterator[Task]:
    try:
        if source.name == "-":
            yield from _cut(source, sys.stdin.buffer, None)
        elif os.path.isdir(source.name):
            yield Task(source, error=InputError(source.name, "it holds no files", "give reports"))
        else:
            with open(source.name, "rb", _PEEK_BYTES) as file:
                size = os.path.getsize(source.name) if os.path.isfile(source.name) else None
                yield from _cut(source, file, size)
    except OSError as error:
        yield Task(source, error=unreadable(source.name, error))


def _cut(source: Input, stream: Any, size: int | None) -> Iterator[Task]:
    start: bytes = stream.peek(_PEEK_BYTES) if hasattr(stream, "peek") else b""
    first, _, rest = start.partition(b"\n")
    if (
        first[:1] + first.rstrip()[-1:] == b"{}"
        and rest.startswith(b'{"')
        and b'"bug_type"' not in first
    ):
        from callsites.reports.reading import whole_lines

        number = 1
        for lines in whole_lines(b"", stream):
            yield Task(source, lines, number)
            number += lines.count(b"\n")
    elif size is not None and is_dump(start[:HEAD_BYTES]):
        yield Task(source)
    else:
        yield Task(source, stream if size is None or size > _LARGEST_SENT else stream.read())


@lru_cache(maxsize=1)
def session_for(settings: tuple[tuple[str, Any], ...], run: bytes) -> Session:
    """One for each process and run, so that modules are loaded once."""
    return Session(**dict(settings))


class Work(NamedTuple):
    settings: tuple[tuple[str, Any], ...]
    run: bytes
    request: Request
    format: str
    style: TextStyle
    has_headings: bool

    def do(self, task: Task) -> Iterator[Outcome]:
        name = task.input.name
        try:
            if task.error is not None:
                raise task.error
            with _one_at_a_time, _opened(task) as stream:
                session = session_for(self.settings, self.run)
                yield from self._outcomes(
                    session.parts(name, stream, self.request, task.first_line)
                )
        except OSError as error:
            yield self._failure(unreadable(name, error), b"")
        except InputError as error:
            yield self._failure(error, b"")

    def _outcomes(self, parts: Iterator[Part]) -> Iterator[Outcome]:
        held: list[Backtrace] = []
        for part in parts:
            if part.error is not None:
                yield self._failure(part.error, part.output)
            elif part.backtrace is None:
                yield from [Outcome(part.output)] * bool(part.output)
            elif part.is_separate or self.format in ("same", "folded"):
                yield self._success(part.backtrace, part.output)
            else:
                held.append(part.backtrace)
        if held:
            yield self._success(merged(held), b"")

    def _failure(self, error: InputError, unchanged: bytes) -> Outcome:
        if self.format == "json":
            unchanged = f"{json.dumps(failure_to_json(error.path, error))}\n".encode()
        return Outcome(unchanged, [("error", str(error))], common.FAILED)

    def _success(self, backtrace: Backtrace, output: bytes) -> Outcome:
        if self.format != "same":
            text = "\n".join([*self._lines(backtrace), ""])
            output = text.encode(errors="backslashreplace")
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


def _opened(task: Task) -> BinaryIO:
    content = task.content
    if content is None:
        return open(task.input.name, "rb")
    return io.BytesIO(content) if isinstance(content, bytes) else content
