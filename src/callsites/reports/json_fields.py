"""Checked access to JSON in which any field may be absent, null or of the wrong type."""

from typing import Any, Final

from mypy_extensions import i64

from callsites.model.errors import DamagedDataError
from callsites.model.report import FoundBy

Json = dict[str, Any]

_LONGEST_HEXADECIMAL: Final = 34
_LONGEST_DECIMAL: Final = 20
_LONGEST_WORD: Final = 17  # So many characters fit a machine integer, in which to add is quick.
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
    elif isinstance(value, int) and not isinstance(value, bool):
        found = value
    elif isinstance(value, float) and value.is_integer() and value < 2**53:
        found = int(value)
    if found < 0 or found >> 32 >= 1 << 32:  # In two halves, which stay machine integers.
        raise DamagedDataError(f"`{key}` is {value!r:.40}, which is not a 64-bit number")
    return found


def _parsed(digits: str) -> int:
    """Negative if it is no number. `int` would also take signs, spaces and underscores."""
    is_hexadecimal = (
        len(digits) > 2 and ord(digits[0]) == ord("0") and ord(digits[1]) | 32 == ord("x")
    )
    if not 0 < len(digits) <= (_LONGEST_HEXADECIMAL if is_hexadecimal else _LONGEST_DECIMAL):
        return -1
    first: i64 = 2 if is_hexadecimal else 0
    base: i64 = 16 if is_hexadecimal else 10
    value: i64 = 0
    for at in range(first, i64(len(digits))):
        code = i64(ord(digits[at]))
        is_letter = ord("a") <= code | 32 <= ord("f") and is_hexadecimal
        if not (is_letter or ord("0") <= code <= ord("9")):
            return -1
        if at < _LONGEST_WORD:
            value = value * base + (code & 15) + (9 if is_letter else 0)
    return int(value) if len(digits) <= _LONGEST_WORD else int(digits, int(base))


def identifier(owner: Json, key: str) -> int | str | None:
    value = owner.get(key)
    return value if isinstance(value, (int, str)) else None


def without_nulls(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
