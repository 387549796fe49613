"""What functions are called in a listing or a graph, and how a user picks one."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from callsites.index.functions import Function
from callsites.index.names import function_name, is_mangled, signature
from callsites.index.symbolize import describe_function, label
from callsites.model.errors import InputError, suggestion

_MOST_LISTED = 12


def name_of(function: Function) -> str:
    """A clone is a function of its own, so it keeps its suffix."""
    symbol = function.symbol
    if symbol is None:
        return label(function)
    suffix = symbol.name.partition(".")[2]
    if is_mangled(symbol.name):
        return function_name(symbol.name) + f".{suffix}" * bool(suffix)
    return symbol.name.partition("@")[0]


def _spellings(function: Function, name: str) -> set[str]:
    symbols = [symbol.name for symbol in function.symbols]
    return {name, name.partition(".")[0], *symbols, *map(signature, symbols)}


def matching(pattern: str, names: dict[Function, str]) -> list[Function]:
    """By a name, a symbol or a signature; `FILE:NAME`, `NAME@0xADDRESS`; or with wildcards."""
    stem, _, address = pattern.rpartition("@") if "@0x" in pattern else ("", "", pattern)
    if address.startswith("0x"):
        return [
            f
            for f in names
            if hex(f.binary.main.as_written(f.entry)[0]) == address.lower()
            and stem in ("", names[f])
        ]
    found = [function for function, name in names.items() if name == pattern]
    found = found or [f for f, name in names.items() if pattern in _spellings(f, name)]
    found = found or [
        f for f, name in names.items() if name.endswith((f"::{pattern}", f".{pattern}"))
    ]
    wildcards = re.sub(r"(?<=[-+])\[", "[[]", pattern)  # The bracket of an Objective-C method.
    found = found or [
        f
        for f, name in names.items()
        if any(fnmatchcase(n, wildcards) for n in (name, name.partition(".")[0]))
    ]
    file, _, rest = pattern.partition(":")
    if found or not rest or rest.startswith(":"):
        return found
    files = {f: "/" + (describe_function(f).file or "") for f in matching(rest, names)}
    return [function for function, path in files.items() if path.endswith(f"/{file}")]


def no_such_function(path: str, pattern: str, known: Iterable[str]) -> InputError:
    remedy = (
        suggestion(pattern, known) or "see `callsites dump` for the names; `*` matches anything"
    )
    return InputError(path, f"no function matches {pattern}", remedy)


def several_functions(path: str, pattern: str, found: Sequence[tuple[Function, str]]) -> InputError:
    listed = [
        f"{name} in {posixpath.basename(describe_function(function).file or 'an unknown file')}"
        for function, name in found[:_MOST_LISTED]
    ]
    more = [f"{len(found) - _MOST_LISTED} more"] * (len(found) > _MOST_LISTED)
    cause = f"{pattern} matches {len(found)} functions: {', '.join(listed + more)}"
    return InputError(path, cause, "give one of those names, or FILE:NAME")
