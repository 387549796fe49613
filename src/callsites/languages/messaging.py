"""The plug-ins for languages that call a method by sending its name to a dispatcher."""

from importlib import import_module
from typing import NamedTuple, Protocol, cast

from callsites.objects.base import ObjectFile

# By how the names of their dispatchers start.
_PLUG_INS = {"objc_msgSend": "objc", "_objc_msgSend": "objc"}
_PREFIXES = tuple(_PLUG_INS)
DWARF_LANGUAGES = (0x10, 0x11)
"""Objective-C and Objective-C++. No entries describe their sends, or their reference counting."""


class Implementation(NamedTuple):
    entry: int
    classes: tuple[int, ...]
    """The addresses of its class and of that one's ancestors in the module. Empty if not known."""


class Messaging(Protocol):
    def dispatcher(self, symbol: str) -> "Dispatcher | None": ...

    def selector_at(self, file: ObjectFile, slot: int) -> str | None:
        """The selector that code gets by loading the word at `slot`."""

    def selector_of(self, function: str) -> str | None:
        """The selector of the method with this name."""

    def methods_in(self, file: ObjectFile) -> dict[str, list[Implementation]]:
        """By selector."""


class Dispatcher(NamedTuple):
    """A function that finds a method and jumps to it, and so leaves no frame."""

    language: str
    selector_argument: int
    """Which of its arguments names the method, from 0."""
    is_to_ancestor: bool
    """It passes over the class of the method that sends."""


def messaging_of(language: str) -> Messaging:
    return cast(Messaging, import_module(f"callsites.languages.{language}"))


def dispatcher_named(symbol: str) -> Dispatcher | None:
    if not symbol.startswith(_PREFIXES):
        return None
    language = next(name for prefix, name in _PLUG_INS.items() if symbol.startswith(prefix))
    return messaging_of(language).dispatcher(symbol)
