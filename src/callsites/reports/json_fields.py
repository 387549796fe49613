"""Checked access to JSON in which any field may be absent, null or of the wrong type."""

import re
from typing import Any

from callsites.model.addresses import ADDRESS_SPACE_END
from callsites.model.errors import DamagedDataError
from callsites.model.report import FoundBy

Json = dict[str, Any]

_NUMBER = re.compile(r"0[xX][0-9a-fA-F]{1,32}|[0-9]{1,20}")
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
    if value is not None and not isinstance(value, dict):
        raise DamagedDataError(f"{value!r:.40} stands where an object belongs")
    return value or {}


def objects(value: object) -> list[Json]:
    """A list of objects, which may be wrapped as `{"values": [...]}`."""
    items = value.get("values") if isinstance(value, dict) else value
    if items is not None and not isinstance(items, list):
        raise DamagedDataError(f"{items!r:.40} stands where a list belongs")
    return [an_object(item) for item in items or []]


def text(owner: Json, *keys: str) -> str | None:
    for key in keys:
        value = owner.get(key)
        if value and isinstance(value, str):
            return value
    return None


def number(owner: Json, key: str) -> int | None:
    value = owner.get(key)
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = int(value, 16 if value[1:2] in ("x", "X") else 10)
    elif isinstance(value, float) and value.is_integer() and value < 2**53:
        value = int(value)
    if value is not None and not (isinstance(value, int) and 0 <= value < ADDRESS_SPACE_END):
        raise DamagedDataError(f"`{key}` is {owner[key]!r:.40}, which is not a 64-bit number")
    return value


def identifier(owner: Json, key: str) -> int | str | None:
    value = owner.get(key)
    return value if isinstance(value, int | str) else None


def without_nulls(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
