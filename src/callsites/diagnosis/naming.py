"""A function's name in the form that every compiler, build and report gives it."""

import re
from typing import Final

_MOST_REMEMBERED: Final = 30_000
_LONGEST_NAME: Final = 2_000
_OPERATOR: Final = r"\boperator ?(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)"
_DECORATION: Final = (
    r"\(anonymous namespace\)::| ?\[(?:clone |abi:)[^\]]*\]|\[[0-9a-f]{8,16}\]|::h[0-9a-f]{16}$"
    r"|@.*|(?:\.(?:cold|isra|part|constprop|lto_priv|llvm|localalias|__uniq)\b|\.\d).*|^__GI_"
)
_CLOSURE: Final = r"(?:\{lambda[^}]*\}|'lambda\d*'|\$_\d+)(?:::operator\(\))?|\{+closure[^}]*\}+"
_plain_names: Final[dict[str, str]] = {}


def plain_name(function: str) -> str:
    """The name less its parameters, template arguments, clone suffix and closures' numbers."""
    name = _plain_names.get(function)
    if name is None:
        name = _without_brackets(re.sub(_DECORATION, "", function[:_LONGEST_NAME]))
        name = re.sub(r" const\b", "", name).removesuffix("::")
        if "operator" not in name:  # Some reports give a template's return type.
            name = re.sub(r"^[\w:*& ]+ (?=[\w:]+$)", "", name)
        name = re.sub(_CLOSURE, "{closure}", name).replace("::::", "::") or function
        if len(_plain_names) > _MOST_REMEMBERED:
            _plain_names.clear()
        if len(function) <= _LONGEST_NAME:
            _plain_names[function] = name
    return name


def _without_brackets(name: str) -> str:
    """Rust's `<Type as Trait>::method` and Go's `package.(*Type).method` keep their type."""
    kept: list[str] = []
    hiding: list[bool] = []
    for token in re.findall(rf"{_OPERATOR}|->|\w+|.", name):
        if token in ("<", "("):
            hiding.append(bool(kept) and (token == "<" or kept[-1] != "."))
        elif token in (">", ")") and hiding:
            hiding.pop()
        elif not any(hiding):
            kept.append(token)
    return re.sub(r" as [\w:]+(?=::\w)", "", "".join(kept))
