"""A Dask cluster, as a place to do tasks. Whatever it fails to do is left to the caller."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from callsites.model.errors import InputError

_CONNECT_SECONDS = 10
_CHECK_SECONDS = 0.25
_LOGGING_LIBRARIES = ("distributed", "tornado", "asyncio", "concurrent.futures")


class Cluster:
    def __init__(self, address: str, work: Callable[[Any], Any]) -> None:
        try:
            from distributed import Client
        except ImportError as error:
            remedy = "install callsites with its extra `dask`"
            raise InputError("--scheduler", "Dask is not installed", remedy) from error
        # Dask logs tracebacks for the failures that are recovered from here.
        # It gives some of its loggers a level of their own, so their parent's is not enough.
        for name in [*_LOGGING_LIBRARIES, *logging.root.manager.loggerDict]:
            if name.startswith(_LOGGING_LIBRARIES):
                logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS)
            self.size: int = sum(self._client.nthreads().values())
        except (OSError, ValueError) as error:
            cause = "no Dask scheduler answers"
            raise InputError(address, cause, "start `dask scheduler`") from error
        self._executor = self._client.get_executor(pure=False)
        self._work = work
        self.is_lost = False

    def _answers(self) -> bool:
        self.is_lost = self.is_lost or self._client.status != "running"
        return not self.is_lost

    def submit(self, task: object) -> "Future[Any] | None":
        """None once the scheduler has gone."""
        try:
            return self._executor.submit(self._work, task) if self._answers() else None
        except Exception:  # Dask has no one class for a broken connection.
            self.is_lost = True
            return None

    def has_done(self, future: "Future[Any]") -> bool:
        """Waits until the task has a result, or will never get one."""
        while not future.done() and self._answers():
            wait([future], _CHECK_SECONDS)
        return future.done() and not future.cancelled() and future.exception() is None

    def close(self) -> None:
        if self._answers():  # Otherwise it would wait for the scheduler to come back.
            self._client.close()
