"""Sentry envelopes: a line of headers, then items, each a line of headers and a payload.

A payload has as many bytes as its `length` says, or else runs to the end of its line.
"""

import json
import re
from typing import Any, Final, NamedTuple

from callsites.reports.json_edits import Edits

_LONGEST_HEADER: Final = 1 << 16
_ENVELOPE_KEY: Final = re.compile(rb'"(?:event_id|dsn|sent_at|sdk|trace)"|^\{\s*\}')
_ITEM_TYPES: Final = frozenset(
    {"event", "transaction", "attachment", "session", "sessions", "client_report", "user_report"}
)
_ITEM_KEYS: Final = frozenset(
    {"type", "length", "content_type", "filename", "attachment_type", "item_count", "platform"}
)


class Item(NamedTuple):
    """What an item's headers say."""

    type: str
    length: int | None
    is_minidump: bool


def _object(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line) if len(line) <= _LONGEST_HEADER else None
    except (RecursionError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def may_open_envelope(line: bytes) -> bool:
    """Only the item that follows can tell for sure."""
    return _ENVELOPE_KEY.search(line) is not None


def read_item(line: bytes) -> Item | None:
    """The item that a line announces, if it is no line of some JSON log that has a `type`."""
    headers = _object(line) if b'"type"' in line else None
    if headers is None or not isinstance(headers.get("type"), str):
        return None
    length = headers.get("length")
    has_length = type(length) is int and length >= 0
    if not (headers.keys() <= _ITEM_KEYS or (has_length and headers["type"] in _ITEM_TYPES)):
        return None
    is_minidump = headers.get("attachment_type") == "event.minidump" or (
        headers["type"] == "attachment" and str(headers.get("filename")).endswith(".dmp")
    )
    return Item(headers["type"], length if has_length else None, is_minidump)


def with_length(header: bytes, length: int) -> bytes:
    """An item's line of headers, for a payload of another length."""
    edits = Edits()
    edits.values["length"] = length
    return edits.applied_to(header.decode()).encode()
