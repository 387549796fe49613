"""The bytes of an input as they arrive, with the pauses between them."""

import io
import os
import time
from collections.abc import Iterator
from typing import BinaryIO

Arrivals = Iterator[bytes | float]
"""Chunks of an input, none of them empty. A number is the seconds spent waiting for the next."""

CHUNK_BYTES = 1 << 18
_FIRST_WAIT, _LATER_WAIT = 0.005, 0.1
_LAST_WORDS_SECONDS = 0.4


class LiveStream(io.RawIOBase):
    """A pipe, a socket or a terminal, whose writer may pause and whose reader must then act."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._deadline = float("inf")

    def wind_down(self) -> None:
        """Ends the input soon. Its writer may have got the same signal, and have more to say."""
        self._deadline = time.monotonic() + _LAST_WORDS_SECONDS

    @property
    def is_winding_down(self) -> bool:
        return self._deadline != float("inf")

    def arrivals(self) -> Arrivals:
        import select

        wait = _FIRST_WAIT
        while (started := time.monotonic()) < self._deadline:
            is_ready = bool(select.select([self._descriptor], [], [], wait)[0])
            if not is_ready or wait == _LATER_WAIT:
                yield min(wait, time.monotonic() - started)
            wait = _FIRST_WAIT if is_ready else _LATER_WAIT
            if is_ready:
                chunk = os.read(self._descriptor, CHUNK_BYTES)
                if not chunk:
                    return
                yield chunk


def arrivals_of(stream: BinaryIO) -> Arrivals:
    if isinstance(stream, LiveStream):
        return stream.arrivals()
    read = getattr(stream, "read1", stream.read)
    return iter(lambda: read(CHUNK_BYTES), b"")
