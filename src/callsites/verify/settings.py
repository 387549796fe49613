"""The settings of `verify` in a TOML file. They have the names of its options."""

import os
from typing import Any

from callsites.model.errors import InputError, suggestion, unreadable

DEFAULT_FILE = "callsites.toml"
_TYPES: dict[str, tuple[type | tuple[type, ...], str]] = {
    "select": (list, "a list of names"),
    "ignore": (list, "a list of names"),
    "debug-path": (list, "a list of paths"),
    "fail-on": (str, '"error" or "warning"'),
    "fail-on-known": (bool, "true or false"),
    "min-coverage": ((int, float), "a number from 0 to 100"),
    "baseline": (str, "a path"),
    "sysroot": (str, "a path"),
    "arch": (str, "a name"),
}


def read_settings(path: str | None) -> dict[str, Any]:
    """From `path`, or else from the current folder's file, if it has one. Keys use underscores."""
    if path is None and not os.path.exists(DEFAULT_FILE):
        return {}
    path = path or DEFAULT_FILE
    settings = _table(path)
    for key, value in settings.items():
        if key not in _TYPES:
            remedy = suggestion(key, _TYPES) or f"the settings are {', '.join(_TYPES)}"
            raise InputError(path, f"`{key}` is not a setting", remedy)
        if not _is_valid(key, value):
            raise InputError(path, f"`{key}` is {value!r:.40}", f"make it {_TYPES[key][1]}")
    folder = os.path.dirname(path)
    for key in settings.keys() & {"baseline", "sysroot"}:
        settings[key] = os.path.join(folder, settings[key])
    settings["debug-path"] = [os.path.join(folder, p) for p in settings.get("debug-path", [])]
    return {key.replace("-", "_"): value for key, value in settings.items()}


def _table(path: str) -> dict[str, Any]:
    import tomllib

    try:
        with open(path, encoding="utf-8-sig") as file:
            content = tomllib.loads(file.read())
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, RecursionError) as error:
        raise InputError(path, f"it is not valid TOML: {error}", "correct it") from error
    table: Any = content
    names = ["verify"] if "verify" in content else []
    if os.path.basename(path) == "pyproject.toml":
        names = ["tool", "callsites", "verify"]
    for name in names:
        table = table.get(name, {})
        if not isinstance(table, dict):
            raise InputError(path, f"`{name}` is not a table", "put the settings under [verify]")
    return {key.replace("_", "-"): value for key, value in table.items()}


def _is_valid(key: str, value: Any) -> bool:
    if _TYPES[key][0] is bool:
        return isinstance(value, bool)
    if not isinstance(value, _TYPES[key][0]) or isinstance(value, bool):
        return False
    if key == "fail-on":
        return value in ("error", "warning")
    if isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    return not isinstance(value, int | float) or 0 <= value <= 100
