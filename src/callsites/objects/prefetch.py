"""Inflating sections on another core, while the first reads symbols."""

import os
import threading
from collections.abc import Callable, Sequence

from callsites.model.errors import DamagedDataError
from callsites.objects.views import View


class Prefetcher:
    """Loads sections on demand, and those that will surely be needed ahead of it."""

    def __init__(self, load: Callable[[str], View]) -> None:
        self._load = load
        self._started: set[str] = set()
        self._threads: dict[str, tuple[int, threading.Thread]] = {}
        self._loaded: dict[str, View] = {}

    def start(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._started:
                self._started.add(name)
                thread = threading.Thread(target=self._fetch, args=[name], daemon=True)
                self._threads[name] = os.getpid(), thread
                thread.start()

    def _fetch(self, name: str) -> None:
        try:
            self._loaded[name] = self._load(name)
        except (DamagedDataError, MemoryError):
            return  # It happens again in `take`, whose caller can report it.

    def take(self, name: str) -> View:
        self._started.add(name)
        process, thread = self._threads.pop(name, (None, None))
        if thread is not None and process == os.getpid():
            thread.join()
        return self._loaded.pop(name) if name in self._loaded else self._load(name)
