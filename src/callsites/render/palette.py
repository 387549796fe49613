"""Colours for a terminal."""

from typing import NamedTuple


class Palette(NamedTuple):
    enabled: bool

    def _styled(self, code: str, text: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self.enabled and text else text

    def strong(self, text: str) -> str:
        return self._styled("1", text)

    def faint(self, text: str) -> str:
        return self._styled("2", text)

    def added(self, text: str) -> str:
        return self._styled("36", text)

    def doubtful(self, text: str) -> str:
        return self._styled("33", text)

    def wrong(self, text: str) -> str:
        return self._styled("1;31", text)
