"""Ending a process, also on a signal, without losing what it has read or leaving workers behind."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from types import FrameType

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5


class Stopped(BaseException):
    """A signal ends the run. Like KeyboardInterrupt, it passes every handler of errors."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


@contextlib.contextmanager
def stopping(wind_down: Callable[[], None] | None = None) -> Iterator[None]:
    """Within the block, a signal that would end the process raises Stopped instead.

    With `wind_down`, the first signal only calls that, and Stopped is raised when the block ends,
    at a second signal, or after a few seconds.
    """
    received: list[int] = []
    earlier: dict[int, Callable[[int, FrameType | None], object] | int | None] = {}

    def handle(number: int, frame: FrameType | None) -> None:
        received.append(number)
        # `timeout` sends SIGTERM twice, to the command and to its group, so only Ctrl-C insists.
        insists = len(received) > 1 and number in (signal.SIGINT, signal.SIGALRM)
        if wind_down is None or insists:
            raise Stopped(received[0])
        if len(received) == 1:
            earlier[signal.SIGALRM] = signal.signal(signal.SIGALRM, handle)
            signal.alarm(_GRACE_SECONDS)
            wind_down()

    with contextlib.suppress(ValueError):  # Only the main thread may handle signals.
        for number in _ENDING:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                earlier[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        if signal.SIGALRM in earlier:
            signal.alarm(0)
        for restored, handler in earlier.items():
            signal.signal(restored, handler)
    if received:
        raise Stopped(received[0])
