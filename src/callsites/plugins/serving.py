"""Answers a debugger's script, with one line of JSON for each line that it sends.

A question names a thread of a core or of a process that the debugger has stopped. The answer
lists the thread's physical frames, each with the tail calls between it and its caller. Only the
debugger may read its process, so the server asks back for the memory that it needs.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, TextIO

from callsites.dumps.opening import open_dump
from callsites.live.memory import PAGE, PagedMemory
from callsites.live.procfs import LiveProcess, read_task
from callsites.model.dump import Dump, DumpThread
from callsites.model.errors import InputError, as_input_error
from callsites.model.escaping import printable
from callsites.model.frames import Frame, Thread
from callsites.objects.disk import current_stamp
from callsites.objects.opening import open_objects
from callsites.session import Session

_Message = dict[str, Any]


class Server:
    """Serves one debugger until that closes the pipe."""

    def __init__(self, questions: TextIO, answers: TextIO, settings: dict[str, Any]) -> None:
        """`settings` are the arguments of the session."""
        self._questions = questions
        self._answers = answers
        self._settings = settings
        self._session = Session(**settings)
        self._files: list[str] = []
        self._last_answer: dict[object, _Message] = {}
        """Kept only for a core, which does not change between one `bt` and the next."""

    def run(self) -> None:
        while line := self._questions.readline():
            try:
                answer = self._answer(json.loads(line))
            except Exception as error:
                answer = {"error": printable(str(as_input_error("the debugger's stack", error)))}
            self._send(answer)
        self._session.close()

    def _send(self, message: _Message) -> None:
        print(json.dumps(message), file=self._answers, flush=True)

    def _answer(self, question: _Message) -> _Message:
        self._search_in(question["files"])
        key = (question["core"] and current_stamp(question["core"]), question["thread"])
        if key in self._last_answer:
            return self._last_answer[key]
        with self._dump(question) as dump:
            (thread,) = self._session.backtrace_dump(dump).threads
        answer = {"frames": _physical_frames(thread)}
        self._last_answer = {key: answer} if question["core"] else {}
        return answer

    def _search_in(self, files: list[str]) -> None:
        """What the debugger has found, by its own settings, is ours to use too."""
        if not set(files) <= set(self._files):
            self._files, self._last_answer = files, {}
            settings = dict(self._settings)
            settings["search_paths"] = [*settings["search_paths"], *filter(_is_binary, files)]
            self._session.close()
            self._session = Session(**settings)

    @contextlib.contextmanager
    def _dump(self, question: _Message) -> Iterator[Dump]:
        """The process, with only the thread that is asked about."""
        core, program, task = question["core"], question["program"], question["thread"]
        if core is None:
            yield self._stopped_process(question["pid"], task, question["registers"])
            return
        with open(core, "rb") as file:
            dump = open_dump(
                core, [], file, lambda *_: open_objects(program)[0] if program else None
            )
            threads = [thread for thread in dump.threads if thread.id == task][:1]
            if not threads:
                raise InputError(core, f"it has no thread {task}", "select another")
            yield dump._replace(threads=threads)

    def _stopped_process(self, pid: int, task_id: int, registers: dict[str, int]) -> Dump:
        task = read_task(pid, task_id)
        if task is None or not task.tracer:
            raise InputError(
                f"process {pid}", "it is not on this machine", "debug it where it runs"
            )
        process = LiveProcess(pid, task_id)
        # The whole register comes first. x86 also has parts of them, one of which is called `sp`.
        numbers = {process.abi.number(name): value for name, value in reversed(registers.items())}
        known = {number: value for number, value in numbers.items() if number is not None}
        return process.dump([DumpThread(task.own_id, known)], PagedMemory(self._page, {}), [])

    def _page(self, address: int) -> bytes:
        self._send({"read": address, "size": PAGE})
        return bytes.fromhex(json.loads(self._questions.readline())["bytes"])


def _is_binary(path: str) -> bool:
    with contextlib.suppress(InputError):
        return os.path.isfile(path) and bool(open_objects(path))
    return False


def _physical_frames(thread: Thread) -> list[_Message]:
    physical: list[_Message] = []
    for frame in thread.frames:
        if frame.kind == "physical":
            physical.append({"pc": frame.address, "tail_calls": []})
        elif isinstance(frame, Frame) and frame.evidence is not None:
            physical[-1]["tail_calls"].append(_described(frame))
    return physical


def _described(frame: Frame) -> _Message:
    return {
        "address": frame.address,
        "function": printable(frame.function or "??"),
        "file": frame.file and printable(frame.file),
        "line": frame.line,
        "module": frame.module and printable(frame.module),
        "is_inlined": frame.kind == "inlined",
    }
