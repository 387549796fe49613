"""Names and paths that fit a terminal, and still tell one thing from another."""

import posixpath
import re
from functools import lru_cache

# These say nothing without their folder.
_COMMON_FILES = ("mod.rs", "lib.rs", "__init__.py", "__main__.py")
_BRACKET = r"operator ?(?:<=>|<<=?|>>=?|->\*?|[<>]=?)|->|[<>]|[^<>o-]+|."
_DEEPEST_SHOWN = 2
_LONGEST_REMEMBERED = 2_000


def shortened(name: str, width: int) -> str:
    """Template arguments go first, from the innermost; then outer scopes; then the middle."""
    if len(name) <= width:
        return name
    return (_remembered if len(name) < _LONGEST_REMEMBERED else _shortened)(name, width)


def _shortened(name: str, width: int) -> str:
    name = name.replace("(anonymous namespace)", "(anon)").replace("std::__cxx11::", "std::")
    name = name.replace("std::__1::", "std::")
    if len(name) > width:
        name = re.sub(r"\{lambda\([^{}]*\)(#\d+)\}(?:::operator\(\))?", r"{lambda\1}", name)
    if len(name) > width and name.startswith("<"):  # Rust's `<a::Type as b::Trait>::method`.
        name = re.sub(r"\b(?:[a-z_0-9]+::)+(?=[A-Z])", "", name)
    for depth in range(_DEEPEST_SHOWN, -1, -1):
        if len(name) > width:
            name = _down_to_depth(name, depth)
    if len(name) > width:
        name = re.sub(r"(?<=\w)\([^()]{4,}\)", "(...)", name)
    if len(name) <= width:
        return name
    for scope in re.finditer("::", name):
        rest = name[scope.start() :]
        if len(rest) + 3 <= width and rest.count(">") <= rest.count("<"):
            return f"...{rest}"
    kept = width - 3
    return f"{name[: kept // 2]}...{name[len(name) - (kept - kept // 2) :]}"


_remembered = lru_cache(maxsize=16_384)(_shortened)


def ending(place: str, width: int) -> str:
    return place if len(place) <= width else f"...{place[len(place) - width + 3 :]}"


def _down_to_depth(name: str, deepest: int) -> str:
    """Rust's `<Type as Trait>` is no list of arguments, and stays."""
    kept, depth = [], -1 if name.startswith("<") else 0
    for token in re.findall(_BRACKET, name):
        if token == ">":
            depth -= 1
        if depth <= deepest:
            kept.append("<...>" if token == "<" and depth == deepest else token)
            if token == ">" and depth == deepest:
                kept.pop()
        depth = max(depth, 0) + 1 if token == "<" and len(kept) > 1 else max(depth, 0)
    return "".join(kept)


@lru_cache(maxsize=256)
def short_paths(paths: frozenset[str]) -> dict[str, str]:
    """For each path, the shortest end that no other has."""
    parts = {path: tuple(posixpath.normpath(path).split("/")) for path in paths}
    namesakes: dict[str, set[tuple[str, ...]]] = {}
    for own in parts.values():
        namesakes.setdefault(own[-1], set()).add(own)
    short: dict[str, str] = {}
    for path, own in parts.items():
        count = 2 if own[-1] in _COMMON_FILES else 1
        others = namesakes[own[-1]] - {own}
        while count < len(own) and own[-count:] in [other[-count:] for other in others]:
            count += 1
        short[path] = "/".join(own[-count:])
    return short
