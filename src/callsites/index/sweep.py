"""The one pass over a whole module that finds who may refer to its code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from callsites.debugfiles.cache import Table
from callsites.index.references import (
    References,
    build_references,
    mention_code,
    mention_data,
    mention_data_addresses,
    start_bitmap,
)
from callsites.isa.protocol import FindsMentions
from callsites.isa.scan import Mentions
from callsites.objects.base import is_constant

if TYPE_CHECKING:
    from callsites.index.binary import Binary

_FAR = 1 << 31
_RECENT_SCANS = 256
# The loader's tables of names, hashes and versions, whose numbers may look like addresses.
_WITHOUT_ADDRESSES = (".dynstr", ".hash", ".gnu.hash", ".gnu.version")


def find_references(binary: Binary) -> References | None:
    """None if the module may hold pointers to its functions that we cannot find."""
    main, isa = binary.main, binary.isa
    encoded = binary.unless_damaged("its relocations", main.encoded_pointers, None)
    if not isinstance(isa, FindsMentions) or encoded is None or not binary.has_readable_exports:
        return None
    packed = binary.unless_damaged("its relocations", main.packed_pointers, None)
    if packed is None:
        return None
    code = [section for section in main.sections if section.executable]
    low = min((section.address for section in code), default=0)
    high = max((section.address + section.size for section in code), default=0)
    if high - low >= _FAR or main.address_size != 8:
        return None
    tables = binary.tables("references", partial(_sweep, binary, isa, low, high, encoded, packed))
    scan = lru_cache(_RECENT_SCANS)(binary.scan)  # An interpreter's loop is asked about often.
    return References(
        low, _data_range(binary, low)[0], tables, binary.layout, scan, isa.SHORT_JUMP_REACH
    )


def _sweep(
    binary: Binary,
    isa: FindsMentions,
    low: int,
    high: int,
    encoded: list[int],
    packed: list[tuple[int, int]],
) -> Sequence[Table]:
    main = binary.main
    starts = start_bitmap([*binary.layout.starts, *_stub_starts(binary)], low, high)
    found = Mentions(low, high, starts, main.global_offset_table(), main.position_dependent)
    found.data_start, found.data_end = (at - low for at in _data_range(binary, low))
    bound = [
        s for s in main.sections if s.is_written and is_constant(s) and abs(s.address - low) < _FAR
    ]
    found.bound_start = min((s.address - low for s in bound), default=0)
    found.bound_end = max((s.address + s.size - low for s in bound), default=0)
    patches = binary.patches
    hidden = patches.hidden_targets() if patches else []
    for address in (*encoded, *hidden, *binary.export_names, *binary.unwind.personalities()):
        found.add_pointer(-1, found.offset_of(address))
    for place, address in packed:
        found.add_pointer(place - low if abs(place - low) < _FAR else -1, found.offset_of(address))
        if abs(address - low) < _FAR:
            found.add_data_address(address - low)
    for section in main.sections:
        is_mapped = section.offset is not None and abs(section.address - low) < 1 << 40
        if not is_mapped or section.holds_unwind_data or section.name in _WITHOUT_ADDRESSES:
            continue
        data = main.read(section.address, section.size)
        if patches is not None:
            data = patches.without_listings(section, data)
        if section.holds_stubs:
            isa.find_mentions(found, data, section.address - low, 0, len(data))
            continue
        if section.name.startswith(".rela"):  # Only its addends are pointers that will be stored.
            mention_data_addresses(found, data, 16, 24)
        elif not section.executable and not section.name.startswith(".relr"):
            mention_data_addresses(found, data, -section.address % 8, 8)
        if section.executable:
            mention_code(found, data, section.address, binary.layout, isa.find_mentions)
        # Fixed-address arm64 code may keep pointers in literal pools, among the instructions.
        if not section.executable or (main.position_dependent and main.arch == "arm64"):
            mention_data(found, data, section.address)
    return build_references(found)


def _stub_starts(binary: Binary) -> list[int]:
    """Where stubs may start, since a table of functions may lead to those too."""
    stubs = [(s.address, s.address + s.size) for s in binary.main.sections if s.holds_stubs]
    return [address for start, end in stubs for address in range(start, end, 2)]


def _data_range(binary: Binary, low: int) -> tuple[int, int]:
    """Around the sections that may hold pointers, as far as code can reach."""
    sections = [s for s in binary.main.sections if not s.executable and abs(s.address - low) < _FAR]
    start = min((section.address for section in sections), default=low) & -8
    return start, min(start + _FAR, max((s.address + s.size for s in sections), default=start))
