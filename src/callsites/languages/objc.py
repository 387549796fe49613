"""Objective-C on Apple's 64-bit runtime: its dispatchers, and the tables of its methods."""

import re
import struct
from collections.abc import Iterator

from callsites.languages.messaging import Dispatcher, Implementation
from callsites.objects.base import ObjectFile, Pointer

_WORD = 8
# Offsets in the runtime's objc_class, class_ro_t and category_t.
_METACLASS, _SUPERCLASS, _CLASS_DATA = 0, 8, 32
_CLASS_METHODS = 32
_CATEGORY_METHODS = (16, 24)
_HAS_RELATIVE_ENTRIES = 1 << 31
_ENTRY_SIZE_MASK = 0xFFFC
_LONGEST_SELECTOR = 1024
_DEEPEST_CLASS = 64


def dispatcher(symbol: str) -> Dispatcher | None:
    parts = re.fullmatch(r"_?objc_msgSend(Super2?)?(_stret)?(_fp2?ret|_uncached)?", symbol)
    # The address for a returned structure comes before the receiver and the selector.
    return None if parts is None else Dispatcher("objc", 2 if parts[2] else 1, bool(parts[1]))


def selector_at(file: ObjectFile, slot: int) -> str | None:
    section = file.section_at(slot)
    return _text_at(file, slot) if section and section.name == "__objc_selrefs" else None


def selector_of(function: str) -> str | None:
    parts = re.fullmatch(r"[-+]\[\S+ (\S+)\]", function)
    return None if parts is None else parts[1]


def methods_in(file: ObjectFile) -> dict[str, list[Implementation]]:
    methods: dict[str, list[Implementation]] = {}
    tables = dict(_method_tables(file)) if file.address_size == _WORD else {}
    unread = sum(section.size for section in file.sections if section.offset is not None)
    for table, classes in tables.items():
        for selector, entry in _methods_at(file, table):
            methods.setdefault(selector, []).append(Implementation(entry, classes))
            unread -= _WORD
        if unread < 0:  # Only damaged tables overlap.
            break
    return methods


def _method_tables(file: ObjectFile) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The address of each, with its class and that one's ancestors. A category's has none."""
    for listed in _listed_in(file, "__objc_classlist"):
        for own in filter(None, (listed, _pointer(file, listed + _METACLASS))):
            data = _pointer(file, own + _CLASS_DATA) & -_WORD  # Swift has flags in the low bits.
            if table := data and _pointer(file, data + _CLASS_METHODS):
                yield table, _with_ancestors(file, own)
    for category in _listed_in(file, "__objc_catlist"):
        for field in _CATEGORY_METHODS:
            if table := _pointer(file, category + field):
                yield table, ()


def _listed_in(file: ObjectFile, prefix: str) -> Iterator[int]:
    for section in file.sections:
        if section.name.startswith(prefix):
            size = len(file.read(section.address, section.size))
            words = range(section.address, section.address + size, _WORD)
            yield from filter(None, (_pointer(file, word) for word in words))


def _with_ancestors(file: ObjectFile, own: int) -> tuple[int, ...]:
    classes = [own]
    while len(classes) < _DEEPEST_CLASS and (parent := _pointer(file, classes[-1] + _SUPERCLASS)):
        classes.append(parent)
    return tuple(classes)


def _methods_at(file: ObjectFile, table: int) -> Iterator[tuple[str, int]]:
    """An entry has a selector, types and code: as three pointers, or as three distances."""
    flags, count = struct.unpack("<II", file.read(table, 8).ljust(8, b"\0"))
    size = flags & _ENTRY_SIZE_MASK
    entries = file.read(table + 8, size * count)
    for offset in range(0, len(entries) - size + 1, size) if size >= 12 else ():
        at = table + 8 + offset
        if flags & _HAS_RELATIVE_ENTRIES:
            to_selector, _, to_code = struct.unpack_from("<3i", entries, offset)
            selector, code = _text_at(file, at + to_selector), at + 8 + to_code
        else:
            selector, code = _text_at(file, at), _pointer(file, at + 2 * _WORD)
        if selector and code:
            yield selector, code


def _pointer(file: ObjectFile, slot: int) -> int:
    """Zero if it is null, or leads to another module."""
    value = file.slot_value(slot)
    return value.address if isinstance(value, Pointer) else 0


def _text_at(file: ObjectFile, slot: int) -> str | None:
    text = file.read(_pointer(file, slot), _LONGEST_SELECTOR).partition(b"\0")[0]
    return text.decode(errors="replace") or None
