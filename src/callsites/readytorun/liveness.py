"""Which tracked slots are live: at each safepoint, and throughout the interruptible ranges."""

from typing import Final

from mypy_extensions import i64

from callsites.model.errors import DamagedDataError
from callsites.readytorun.bits import Bits

Transition = tuple[int, int, bool]
"""From this offset on, this slot is live, or is not."""

_CHUNK_BITS: Final = 6


def _plain_set(bits: Bits, count: i64) -> list[int]:
    slots: list[int] = []
    for slot in range(count):
        if bits.bit():
            slots.append(slot)
    return slots


def _packed_set(bits: Bits, count: i64) -> list[int]:
    """Plain bits, or the lengths of runs that are dead and live by turns."""
    if not bits.bit():
        return _plain_set(bits, count)
    live_base: i64 = 4 if bits.bit() else 2
    slots: list[int] = []
    slot, is_live = bits.unsigned(6 - live_base), True
    while slot < count:
        end = slot + bits.unsigned(live_base if is_live else 6 - live_base) + 1
        if end > count:
            raise DamagedDataError("a run of slots in its GC info is too long")
        if is_live:
            slots.extend(range(int(slot), int(end)))
        slot, is_live = end, not is_live
    return slots


def read_live_sets(bits: Bits, safepoints: i64, tracked: i64) -> list[list[int]]:
    if tracked == 0 or safepoints == 0 or not bits.bit():
        return [_plain_set(bits, tracked) for _ in range(safepoints)]
    width = bits.unsigned(3) + 1
    offsets = [int(bits.fixed(width)) for _ in range(safepoints)]
    bits.align()
    start, sets = bits.position, []
    for offset in offsets:
        bits.position = start + offset
        sets.append(_packed_set(bits, tracked))
    return sets


def read_transitions(
    bits: Bits, ranges: list[tuple[int, int]], unit: i64, tracked: i64
) -> list[Transition]:
    """The ranges are laid end to end, and cut into chunks that each give their final state."""
    width = bits.unsigned(3)
    length: i64 = sum([end - start for start, end in ranges]) // int(unit)
    pointers = [
        int(bits.fixed(width)) for _ in range((length + 63) >> _CHUNK_BITS if width else i64(0))
    ]
    bits.align()
    start = bits.position
    changes: list[Transition] = []
    live: set[int] = set()
    for chunk, pointer in enumerate(pointers):
        if pointer:
            bits.position = start + pointer - 1
            live = _read_chunk(bits, tracked, chunk << _CHUNK_BITS, live, changes)
    changes.sort()
    placed: list[Transition] = []
    number = skipped = 0
    for position, slot, is_live in changes:
        offset = position * int(unit)
        while (
            number + 1 < len(ranges) and offset - skipped >= ranges[number][1] - ranges[number][0]
        ):
            skipped += ranges[number][1] - ranges[number][0]
            number += 1
        placed.append((ranges[number][0] + offset - skipped, slot, is_live))
    return placed


def _read_chunk(
    bits: Bits, tracked: i64, start: int, before: set[int], changes: list[Transition]
) -> set[int]:
    """A change at the chunk's very start is not stored, so the states are worked out backwards."""
    slots = _packed_set(bits, tracked)
    after = {slot for slot in slots if bits.bit()}
    at_start: set[int] = set()
    for slot in slots:
        flips: list[int] = []
        while bits.bit():
            flips.append(bits.fixed(_CHUNK_BITS))
        is_live = (slot in after) != (len(flips) % 2 == 1)
        if is_live:
            at_start.add(slot)
        for flip in flips:
            is_live = not is_live
            changes.append((start + flip, slot, is_live))
    changes += [(start, slot, slot in at_start) for slot in at_start ^ before]
    return after
