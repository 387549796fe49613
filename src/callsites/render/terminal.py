"""Text for a terminal."""

from typing import NamedTuple


def printable(text: str) -> str:
    """Names come from strangers' files, so they must not move the cursor or start a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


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
