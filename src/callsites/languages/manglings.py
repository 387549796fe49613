"""The plug-ins for symbols that are mangled in another way than those of C++ and Rust."""

from importlib import import_module
from typing import Protocol, cast

_PLUG_INS = {"$s": "swift", "$S": "swift", "$e": "swift"}
PREFIXES = tuple(_PLUG_INS)


class Mangling(Protocol):
    def demangled(self, symbol: str) -> str:
        """The name to show. The symbol itself if it cannot be read."""

    def role_of(self, symbol: str) -> str | None:
        """The `Frame.role` of a function that the compiler made up."""


def mangling_of(symbol: str) -> Mangling | None:
    name = _PLUG_INS.get(symbol[:2])
    return None if name is None else cast(Mangling, import_module(f"callsites.languages.{name}"))
