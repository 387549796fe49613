"""Swift: its mangled names, the functions that its compiler makes up, and its conventions."""

import re
from functools import cache
from typing import TYPE_CHECKING

from callsites.languages.conventions import Conventions
from callsites.model.addresses import ADDRESS_SPACE_END, AddressRange
from callsites.model.frames import MERGED_ROLE, THUNK_ROLE
from callsites.objects.base import ObjectFile

if TYPE_CHECKING:
    from demangle import Style

# Self, errors and async contexts are passed in these registers, which C preserves.
_SPECIAL = {"x86_64": (12, 13, 14), "arm64": (20, 21, 22)}
# Thunks from and to Objective-C, protocol witnesses, partial applications, reabstraction thunks,
# dispatch and vtable thunks, and outlined copies of values. Then any number of an async part.
_THUNK = r"(?:T[oOWAaRrjV]|WO[a-zA-Z])(?:T[QY]\d*_)?$"
_MOST_NODES = 20_000


def conventions(file: ObjectFile) -> tuple[AddressRange, Conventions]:
    scratch = frozenset(_SPECIAL.get(file.arch, ()))
    return (0, ADDRESS_SPACE_END), Conventions(
        "swift",
        scratch,
        has_continuations=True,
        without_code="Swift's compiler describes no calls, so Swift needs the binary as well as "
        "the dSYM",
    )


def demangled(symbol: str) -> str:
    """The name as Xcode shows it, with its type and labels. The symbol, if that is not valid."""
    import demangle

    if _is_too_large(symbol):
        return symbol
    return demangle.demangle(symbol, language="swift", style=_style_of_xcode())


@cache
def _style_of_xcode() -> "Style":
    import demangle
    from demangle.schemes.swift import SIMPLIFIED_OPTIONS

    return demangle.style("llvm", swift=SIMPLIFIED_OPTIONS)


def _is_too_large(symbol: str) -> bool:
    """A name can refer back to its own parts, and so double in length with every few letters."""
    from demangle.schemes.swift import demangle_symbol

    try:
        nodes = [demangle_symbol(symbol)]  # type: ignore[no-untyped-call]
    except RecursionError:
        return True
    for node in nodes:
        nodes += node.children if node is not None else []
        if len(nodes) > _MOST_NODES:
            return True
    return False


def role_of(symbol: str) -> str | None:
    """Whether the compiler made the function up. Merged code is named after just one user."""
    stem = symbol.partition(".")[0]
    if re.search(_THUNK, stem.removesuffix("Tm")):
        return THUNK_ROLE
    return MERGED_ROLE if stem.endswith("Tm") else None
