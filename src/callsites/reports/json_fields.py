"""Checked access to JSON in which any field may be absent, null or of the wrong type."""

from typing import Any, Final

from callsites.model.errors import DamagedDataError
from callsites.model.report import FoundBy

Json = dict[str, Any]

_LONGEST_HEXADECIMAL: Final = 34
_LONGEST_DECIMAL: Final = 20
# Breakpad's words, which Sentry shares.
TRUST = {
    "fp": FoundBy.FRAME_POINTER,
    "frame_pointer": FoundBy.FRAME_POINTER,
    "scan": FoundBy.SCANNING,
    "cfi_scan": FoundBy.SCANNING,
    "cfiscan": FoundBy.SCANNING,
    "cfi-scan": FoundBy.SCANNING,
}


def an_object(value: object) -> Json:
    if isinstance(value, dict):
        return value
    if value is not None:
        raise DamagedDataError(f"{value!r:.40} stands where an object belongs")
    return {}


def objects(value: object) -> list[Json]:
    """A list of objects, which may be wrapped as `{"values": [...]}`."""
    items = value.get("values") if isinstance(value, dict) else value
    if items is not None and not isinstance(items, list):
        raise DamagedDataError(f"{items!r:.40} stands where a list belongs")
    return [an_object(item) for item in items or []]


def text(owner: Json, key: str) -> str | None:
    value = owner.get(key)
    return value or None if isinstance(value, str) else None


def number(owner: Json, key: str) -> int | None:
    value = owner.get(key)
    if value is None:
        return None
    found = -1
    if isinstance(value, str):
        found = _parsed(value)
    elif isinstance(value, int):
        found = value
    elif isinstance(value, float) and value.is_integer() and value < 2**53:
        found = int(value)
    if found < 0 or found >> 32 >= 1 << 32:  # In two halves, which stay machine integers.
        raise DamagedDataError(f"`{key}` is {value!r:.40}, which is not a 64-bit number")
    return found


def _parsed(digits: str) -> int:
    """Negative if it is no number. `int` alone would also take signs, spaces and underscores."""
    is_hexadecimal = len(digits) > 1 and digits[1] in ("x", "X")
    longest = _LONGEST_HEXADECIMAL if is_hexadecimal else _LONGEST_DECIMAL
    if len(digits) > longest or not (digits.isalnum() and digits.isascii()):
        return -1
    try:
        return int(digits, 16 if is_hexadecimal else 10)
    except ValueError:
        return -1


def identifier(owner: Json, key: str) -> int | str | None:
    value = owner.get(key)
    return value if isinstance(value, (int, str)) else None


def without_nulls(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
