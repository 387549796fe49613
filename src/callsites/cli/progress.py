"""A progress bar, on a terminal, once a job has turned out to be long."""

import sys
import time
from typing import TYPE_CHECKING, NoReturn

from callsites.render.terminal import printable

if TYPE_CHECKING:
    from tqdm import tqdm

_PATIENCE_SECONDS = 0.5


class Progress:
    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._started = time.monotonic()
        self._bar: tqdm[NoReturn] | None = None

    def show(self, label: str, done: int, total: int | None) -> None:
        if self._bar is None:
            if time.monotonic() - self._started < _PATIENCE_SECONDS or not sys.stderr.isatty():
                return
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # Its thread would not survive a fork.
            self._bar = tqdm(
                desc=printable(label),
                total=total,
                initial=done,
                unit=self._unit,
                unit_scale=True,
                leave=False,
            )
        self._bar.update(done - self._bar.n)

    def clear(self) -> None:
        """Before anything else is printed. It comes back with the next step."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
