"""Holding the threads of a process still, for just long enough to copy what they are doing.

A short-lived thread of ours does the tracing, and never collects a stop with `wait`. However it
ends, the kernel then lets every thread go on, and delivers any signal that was on its way.
"""

import ctypes
import errno
import os
import struct
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

from callsites.live.procfs import ThreadStatus, read_task, task_ids

Registers = dict[int, bytes]
"""By thread, as in a core. Empty for one that would not stop, since it waits in the kernel."""

_DETACH, _GETSIGINFO, _GETREGSET, _SEIZE, _INTERRUPT = 17, 0x4202, 0x4204, 0x4206, 0x4207
_EVENT_STOP = 128
_NT_PRSTATUS = 1
_REGISTER_BYTES = 512
_PATIENCE_SECONDS = 0.25
_USUAL_SECONDS = 0.005
_SPIN_SECONDS = 0.00005


def halt_together(
    pid: int,
    waves: list[list[ThreadStatus]],
    spared: list[ThreadStatus],
    copy: Callable[[Registers], None],
) -> None:
    """Stops all but the `spared` threads wave by wave, calls `copy`, and lets them go on."""
    ids = [[task.id for task in wave] for wave in waves]
    _traced(lambda: copy(_Tracer(pid).stop_all(ids, {task.id for task in spared})))


def halt_in_turn(
    pid: int, groups: Iterable[list[ThreadStatus]], copy: Callable[[Registers], None]
) -> None:
    """Stops each group alone, and calls `copy` for it, while all the other threads run."""

    def visit() -> None:
        tracer = _Tracer(pid)
        for group in groups:
            tracer.visit([task.id for task in group], copy)

    _traced(visit)


def _traced(work: Callable[[], None]) -> None:
    result: Future[None] = Future()

    def trace() -> None:
        try:
            work()
            result.set_result(None)
        except BaseException as error:
            result.set_exception(error)

    tracer = threading.Thread(target=trace, name="callsites tracer")
    tracer.start()
    tracer.join()
    # `join` returns a moment before the kernel has ended the thread.
    while os.path.exists(f"/proc/self/task/{tracer.native_id}"):
        time.sleep(0.0001)
    result.result()


class _Tracer:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._ptrace = ctypes.PyDLL(None, use_errno=True).ptrace
        self._ptrace.argtypes = [ctypes.c_long] * 4
        self._buffer = ctypes.create_string_buffer(_REGISTER_BYTES)
        self._vector = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), 0)
        self._registers: dict[int, bytes] = {}

    def stop_all(self, waves: list[list[int]], spared: set[int]) -> Registers:
        seen = spared | {task for wave in waves for task in wave}
        # To seize a thread does not stop it, so a refusal comes before any has lost time.
        for wave in [self._seize(wave) for wave in waves]:
            self._stop(wave)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline and (new := set(task_ids(self._pid)) - seen):
            seen |= new
            self._stop(self._seize(sorted(new)))
        return self._registers

    def visit(self, tasks: list[int], copy: Callable[[Registers], None]) -> None:
        self._registers = {}
        self._stop(self._seize(tasks))
        copy(self._registers)
        for task in self._registers:
            # If it stopped for a signal before it could for us, it must still get that.
            if not self._ptrace(_GETSIGINFO, task, 0, ctypes.addressof(self._buffer)):
                signal, _, code = struct.unpack_from("3i", self._buffer)
                self._ptrace(_DETACH, task, 0, 0 if code >> 8 == _EVENT_STOP else signal)

    def _seize(self, tasks: list[int]) -> list[int]:
        seized = []
        for task in tasks:
            if self._ptrace(_SEIZE, task, 0, 0) == 0:
                seized.append(task)
            elif (code := ctypes.get_errno()) != errno.ESRCH and self._exists(task):
                raise OSError(code, os.strerror(code))
        return seized

    def _stop(self, tasks: list[int]) -> None:
        started = time.monotonic()
        for task in tasks:
            self._ptrace(_INTERRUPT, task, 0, 0)
        while tasks := [task for task in tasks if not self._read_registers(task)]:
            waited = time.monotonic() - started
            if waited > _USUAL_SECONDS:
                tasks = list(filter(self._exists, tasks))
            if waited > _PATIENCE_SECONDS:
                self._registers.update(dict.fromkeys(tasks, b""))
                return
            if waited > _SPIN_SECONDS:  # The threads may need our processor to stop.
                time.sleep(waited / 10)

    def _read_registers(self, task: int) -> bool:
        """False until the thread has stopped."""
        self._vector[1] = _REGISTER_BYTES
        if self._ptrace(_GETREGSET, task, _NT_PRSTATUS, ctypes.addressof(self._vector)):
            return False
        self._registers[task] = self._buffer.raw[: self._vector[1]]
        return True

    def _exists(self, task: int) -> bool:
        found = read_task(self._pid, task)
        return found is not None and not found.has_ended
