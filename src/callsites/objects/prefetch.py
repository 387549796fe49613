"""Inflating sections on another core, while the first reads symbols."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence

from callsites.objects.views import View

_THREAD_NAME = "callsites-prefetch"

Afterwards = Callable[[], None]
"""Work that the reader of a section need not wait for, such as saving it in the cache."""


class Prefetcher:
    """Loads sections on demand, and those that will surely be needed ahead of it.

    Its threads start no others and are no daemons, so the process's exit waits for them all.
    """

    def __init__(self, load: Callable[[str], tuple[View, Afterwards]]) -> None:
        self._load = load
        self._started: set[str] = set()
        self._pending: dict[str, tuple[int, threading.Event]] = {}
        self._loaded: dict[str, View] = {}

    def start(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._started:
                self._started.add(name)
                done = threading.Event()
                thread = threading.Thread(None, self._fetch, _THREAD_NAME, [name, done])
                thread.daemon = False
                with contextlib.suppress(RuntimeError):  # No more threads may be started.
                    thread.start()
                    self._pending[name] = os.getpid(), done

    def _fetch(self, name: str, done: threading.Event) -> None:
        # A failure happens again in `take`, whose caller can report it.
        with contextlib.suppress(Exception):
            try:
                self._loaded[name], afterwards = self._load(name)
            finally:
                done.set()
            afterwards()

    def take(self, name: str) -> View:
        self._started.add(name)
        process, done = self._pending.pop(name, (None, None))
        if done is not None and process == os.getpid():
            done.wait()
        if name in self._loaded:
            return self._loaded.pop(name)
        view, afterwards = self._load(name)
        afterwards()
        return view


def finish_prefetching() -> None:
    """Waits until the sections that were asked for are loaded and saved."""
    for thread in threading.enumerate():
        if thread.name == _THREAD_NAME and thread.is_alive():
            thread.join()
