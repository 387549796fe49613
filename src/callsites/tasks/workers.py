"""One process that does tasks, and the messages that pass to and from it."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from callsites.objects.prefetch import finish_prefetching

Work = Callable[[Any], Any]

_TASK, _CLONE = b"T", b"C"
_LENGTH_BYTES = 8
_SPAWNED = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.live_spawned()"
# A forked process closes its copies of these, or a worker would not see its own channel close.
_open_channels: set[socket.socket] = set()


class Worker:
    """A process that does one task at a time. It ends when its channel closes, for any reason."""

    def __init__(self, pid: int, channel: socket.socket, is_child: bool) -> None:
        self._pid = pid
        self._channel = channel
        self._is_child = is_child
        _open_channels.add(channel)

    @staticmethod
    def fork(work: Work, finish: Callable[[], None]) -> "Worker":
        """`finish` runs in the worker, after its last task."""
        ours, theirs = socket.socketpair()
        with theirs:
            pid = os.fork()
            if pid == 0:
                ours.close()
                _live(theirs, work, finish)
        return Worker(pid, ours, is_child=True)

    @staticmethod
    def fork_or_spawn(work: Work, finish: Callable[[], None]) -> "Worker":
        """Where there are threads, it starts a new interpreter, and pickles both functions.

        A fork would copy the locks that those hold, as for an import, and then wait for ever.
        """
        is_embedded = not os.path.basename(sys.executable or "").lower().startswith("python")
        if is_embedded or (threading.active_count() == 1 and not _has_native_threads()):
            return Worker.fork(work, finish)
        ours, theirs = socket.socketpair()
        with theirs:
            number = max(theirs.fileno(), 2) + 1
            pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-c", _SPAWNED, str(number), *sys.path],
                os.environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), number)],
            )
        worker = Worker(pid, ours, is_child=True)
        try:
            _send(ours, (work, finish))
            _receive(ours)
        except BaseException:
            worker.dismiss(at_once=True)
            worker.wait()
            raise
        return worker

    def clone(self) -> "Worker | None":
        """A copy of this idle worker, which so starts with every binary that this one has read.

        None if a library has started threads there, for which its copy would wait for ever.
        """
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._channel, [_CLONE], [theirs.fileno()])
        pid = _receive(self._channel)
        if pid is None:
            ours.close()
            return None
        return Worker(pid, ours, is_child=False)

    def fileno(self) -> int:
        return self._channel.fileno()

    def start(self, task: object) -> None:
        with contextlib.suppress(OSError):  # If the process has died, `answer` says so.
            _send(self._channel, task, _TASK)

    def answer(self) -> tuple[Any, Exception | None]:
        """The task's result or its exception. Raises EOFError or OSError if the process died."""
        answer: tuple[Any, Exception | None] = _receive(self._channel)
        return answer

    def dismiss(self, at_once: bool) -> None:
        if at_once:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        _open_channels.discard(self._channel)
        self._channel.close()

    def wait(self) -> None:
        """Until the dismissed process has gone. A clone is awaited by the worker that made it."""
        if self._is_child:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._pid, 0)


def live_spawned() -> NoReturn:
    channel = socket.socket(fileno=int(sys.argv[1]))
    work, finish = _receive(channel)
    _send(channel, None)
    _live(channel, work, finish)


def _live(channel: socket.socket, work: Work, finish: Callable[[], None]) -> NoReturn:
    """The whole life of a worker. It never returns into the code that forked it."""
    try:
        while _open_channels:
            _open_channels.pop().close()
        # A terminal signals the whole group. The main process decides what is still to be done.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        clones = _serve(channel, work, finish)
        finish()
        finish_prefetching()
        for pid in clones:
            os.waitpid(pid, 0)
    finally:
        os._exit(0)


def _serve(channel: socket.socket, work: Work, finish: Callable[[], None]) -> list[int]:
    """Answers messages until the channel closes. Gives the ids of the clones that it made."""
    clones: list[int] = []
    while True:
        kind, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
        if kind == _TASK:
            task = _receive(channel)
            try:
                _send(channel, (work(task), None))
            except Exception as error:
                _send(channel, (None, error))
        elif kind == _CLONE and _has_native_threads():
            os.close(descriptors[0])
            _send(channel, None)
        elif kind == _CLONE:
            with socket.socket(fileno=descriptors[0]) as theirs:
                clones.append(os.fork())
                if clones[-1] == 0:
                    channel.close()
                    _live(theirs, work, finish)
            _send(channel, clones[-1])
        else:
            return clones


def _has_native_threads() -> bool:
    """Such as those of OpenMP, which drgn uses."""
    with contextlib.suppress(OSError):
        return len(os.listdir("/proc/self/task")) > threading.active_count()
    return False


def _send(channel: socket.socket, value: object, kind: bytes = b"") -> None:
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    channel.sendall(kind + len(data).to_bytes(_LENGTH_BYTES) + data)


def _receive(channel: socket.socket) -> Any:
    return pickle.loads(_read(channel, int.from_bytes(_read(channel, _LENGTH_BYTES))))


def _read(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = channel.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return data
