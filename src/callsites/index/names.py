"""Mangled names, made readable."""

import re
from functools import lru_cache

from callsites.languages.manglings import PREFIXES, mangling_of
from callsites.model import limits
from callsites.model.frames import OUTLINED_ROLE, PART_ROLE

_MANGLED = ("_Z", "_R", *PREFIXES)
_OUTLINED = r"OUTLINED_FUNCTION_\d|.*\.cold\.\d+$"
# What Apple's linker calls folded functions, and what bitcode's obfuscation left of a name.
_PLACEHOLDERS = ("<deduplicated_symbol>", "_hidden#", "__hidden#")
_LEGACY_RUST_HASH = r"::h[0-9a-f]{16}$"
_LEGACY_RUST_ESCAPES = {
    "SP": "@",
    "BP": "*",
    "RF": "&",
    "LT": "<",
    "GT": ">",
    "LP": "(",
    "RP": ")",
    "C": ",",
}
_OPERATOR = r"\boperator(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?|\s)"


def is_mangled(symbol: str) -> bool:
    return symbol.startswith(_MANGLED)


def is_readable(name: str | None) -> bool:
    """Whether a function's name tells a programmer which one it is."""
    return name is not None and not is_mangled(name) and not name.startswith(_PLACEHOLDERS)


@lru_cache(maxsize=65536)
def role_of(symbol: str) -> str | None:
    """The `Frame.role` of a function that the compiler made up or split off."""
    if re.match(_OUTLINED, symbol):
        return OUTLINED_ROLE
    if ".part." in symbol:
        return PART_ROLE
    mangling = mangling_of(symbol)
    return None if mangling is None else mangling.role_of(symbol)


def symbol_stem(symbol: str) -> str:
    """The symbol less a clone's suffix or a version."""
    return symbol.partition(".")[0].partition("@")[0]


@lru_cache(maxsize=65536)
def signature(symbol: str) -> str:
    """The name with its parameter types, or the symbol itself if it is not mangled."""
    if not is_mangled(symbol) or len(symbol) > limits.MANGLED_NAME_LENGTH:
        return symbol
    mangling = mangling_of(symbol)
    if mangling is not None:
        return mangling.demangled(symbol)
    name = _demangled(symbol) or _name_alone(symbol)
    if name is None:
        return symbol
    if "." in symbol:
        name = re.sub(r" \(\.[\w.]+\)$", "", name)  # A clone's suffix.
    if "::h" in name and re.search(_LEGACY_RUST_HASH, name):
        name = re.sub(_LEGACY_RUST_HASH, "", name).replace("..", "::")
        name = re.sub(r"(?:(?<![^:])_)?\$(\w+)\$", _unescape_rust, name)
    return name


def _demangled(symbol: str) -> str | None:
    import pycxxfilt

    try:
        name: str | None = pycxxfilt.demangle(symbol)
    except ValueError:
        return None
    return name


def _name_alone(symbol: str) -> str | None:
    """LLVM's demangler refuses GCC's older form of `T::value` in a type, which follows the name."""
    ends = [match.end() for match in re.finditer("E", symbol[: symbol.rfind("sr") + 1])]
    for end in ends[: limits.REFERENCE_DEPTH]:
        name = _demangled(symbol[:end])
        if name is not None:
            return name
    return None


def _unescape_rust(match: re.Match[str]) -> str:
    if re.fullmatch(r"u[0-9a-f]{2,5}", match[1]):
        return chr(int(match[1][1:], 16))
    return _LEGACY_RUST_ESCAPES.get(match[1], match[0])


@lru_cache(maxsize=65536)
def function_name(symbol: str) -> str:
    """The qualified name, without the parameters and return type that a signature has."""
    name = signature(symbol)
    ending = symbol.startswith("_Z") and re.search(r"\)( const| volatile| restrict| &&?)*$", name)
    if not ending:
        return name
    start = name.find("(")
    if name.count("(") == 1 and " " not in name[:start] and "operator" not in name:
        return name[:start]
    # Blank the operators, so that only real brackets are left to count.
    masked = re.sub(_OPERATOR, lambda match: "_" * len(match[0]), name)
    depth, end = 0, 0
    for index in range(ending.start(), -1, -1):
        letter = masked[index]
        depth += (letter in ")>]}") - (letter in "(<[{")
        if depth == 0 and not end:
            end = index
        elif depth == 0 and letter == " " and _ends_return_type(name, index, end):
            return name[index + 1 : end]
    return name[:end] or name


def _ends_return_type(name: str, space: int, end: int) -> bool:
    """Only the name of a function template is printed after its return type."""
    is_template = name[end - 1] == ">" and "operator " not in name[:space]
    is_qualifier = name.startswith(("const::", "volatile::"), space + 1)
    return is_template and not is_qualifier and not name[:space].endswith("thunk to")
