"""Running a native library that may crash or hang on a damaged file, without dying of it."""

import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import signal
from collections.abc import Callable
from typing import NoReturn, TypeVar

from callsites.model import limits

T = TypeVar("T")

_MOST_DESCRIPTORS = 1 << 16  # Old kernels close them one by one, and the limit may be a billion.


def run_in_child(work: Callable[[], T]) -> T | None:
    """What `work` returns in a forked process. None if it raises, crashes or takes too long."""
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        try:
            child = os.fork()
            if child == 0:
                _answer(work, writing)
        finally:
            os.close(writing)
        try:
            # Not up to the pipe's end: a process that another thread forks holds that open too.
            result: T = pickle.load(answers)
        except (EOFError, pickle.UnpicklingError):
            return None
        finally:
            answers.close()
            with contextlib.suppress(ChildProcessError):  # The host may reap its children itself.
                os.waitpid(child, 0)
    return result


def _answer(work: Callable[[], object], pipe: int) -> NoReturn:
    try:
        gc.disable()  # The host's objects must not be finalised here.
        faulthandler.disable()
        signal.set_wakeup_fd(-1)
        os.closerange(0, pipe)
        os.closerange(pipe + 1, _MOST_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.alarm(limits.MACH_O_SECONDS)
        with open(pipe, "wb") as file:
            pickle.dump(work(), file)
    finally:
        os._exit(0)
