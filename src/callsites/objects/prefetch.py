"""Inflating sections on another core, while the first reads symbols."""

import threading
from collections.abc import Callable, Sequence

from callsites.model.errors import DamagedDataError


class Prefetcher:
    """Loads sections on demand, and those that will surely be needed ahead of it."""

    def __init__(self, load: Callable[[str], bytes]) -> None:
        self._load = load
        self._started: set[str] = set()
        self._threads: dict[str, threading.Thread] = {}
        self._loaded: dict[str, bytes] = {}

    def start(self, names: Sequence[str]) -> None:
        for name in names:
            if name not in self._started:
                self._started.add(name)
                self._threads[name] = threading.Thread(target=self._fetch, args=[name])
                self._threads[name].start()

    def _fetch(self, name: str) -> None:
        try:
            self._loaded[name] = self._load(name)
        except (DamagedDataError, MemoryError):
            return  # It happens again in `take`, whose caller can report it.

    def take(self, name: str) -> bytes:
        self._started.add(name)
        if name in self._threads:
            self._threads.pop(name).join()
        return self._loaded.pop(name) if name in self._loaded else self._load(name)
