"""The relocations of object files that matter here: words in tables, and branch targets."""

from typing import Final, NamedTuple

from librt.strings import BytesWriter, read_i32_le, read_i64_le
from librt.vecs import vec
from mypy_extensions import i64, u8

_RELA_BYTES: Final = 24


class Field(NamedTuple):
    """How a value is put into `size` bytes."""

    size: int
    kind: str = "absolute"
    """Also `relative`, `slot` (relative, to the symbol's slot), `add` and `subtract`."""
    bits: tuple[tuple[int, int, int], ...] = ()
    """For an instruction: runs of the value's bits, as first bit, count and place."""


def _branch(size: int, *bits: tuple[int, int, int]) -> Field:
    return Field(size, "relative", bits)


ABSOLUTE_32, ABSOLUTE_64 = Field(4), Field(8)
RELATIVE_32, RELATIVE_64, SLOT_32 = Field(4, "relative"), Field(8, "relative"), Field(4, "slot")
ARM64_BRANCH = _branch(4, (2, 26, 0))
THUMB_BRANCH = _branch(4, (1, 11, 16), (12, 10, 0), (22, 1, 27), (23, 1, 29), (24, 1, 10))
RISCV_CALL = _branch(8, (12, 20, 12), (0, 12, 52))
ULEB = 0
_SIX_BITS = ((0, 6, 0),)
_SIZES = (1, 2, 4, 8)

FIELDS: dict[str, dict[int, Field]] = {
    "x86_64": {1: ABSOLUTE_64, 10: ABSOLUTE_32, 11: ABSOLUTE_32, 24: RELATIVE_64}
    | {2: RELATIVE_32, 4: RELATIVE_32, 9: SLOT_32, 41: SLOT_32, 42: SLOT_32},
    "x86": {1: ABSOLUTE_32, 2: RELATIVE_32, 4: RELATIVE_32},
    "arm64": {257: ABSOLUTE_64, 258: ABSOLUTE_32, 260: RELATIVE_64, 261: RELATIVE_32}
    | {279: _branch(4, (2, 14, 5)), 280: _branch(4, (2, 19, 5))}
    | {282: ARM64_BRANCH, 283: ARM64_BRANCH},
    "arm": {2: ABSOLUTE_32, 3: RELATIVE_32, 10: THUMB_BRANCH, 30: THUMB_BRANCH}
    | dict.fromkeys((1, 28, 29), _branch(4, (2, 24, 0)))
    | {51: _branch(4, (1, 11, 16), (12, 6, 0), (18, 1, 29), (19, 1, 27), (20, 1, 10))}
    | {102: _branch(2, (1, 11, 0))},
    "riscv64": {1: ABSOLUTE_32, 2: ABSOLUTE_64, 57: RELATIVE_32, 18: RISCV_CALL, 19: RISCV_CALL}
    | {33 + n: Field(size, "add") for n, size in enumerate(_SIZES)}
    | {37 + n: Field(size, "subtract") for n, size in enumerate(_SIZES)}
    | {52: Field(1, "subtract", _SIX_BITS), 53: Field(1, "absolute", _SIX_BITS)}
    | {54: Field(1), 55: Field(2), 56: Field(4), 60: Field(ULEB), 61: Field(ULEB, "subtract")}
    | {16: _branch(4, (1, 4, 8), (5, 6, 25), (11, 1, 7), (12, 1, 31))}
    | {17: _branch(4, (1, 10, 21), (11, 1, 20), (12, 8, 12), (20, 1, 31))}
    | {44: _branch(2, (1, 2, 3), (3, 2, 10), (5, 1, 2), (6, 2, 5), (8, 1, 12))}
    | {
        45: _branch(
            2,
            (1, 3, 3),
            (4, 1, 11),
            (5, 1, 2),
            (6, 1, 7),
            (7, 1, 6),
            (8, 2, 9),
            (10, 1, 8),
            (11, 1, 12),
        )
    },
    "s390": {4: ABSOLUTE_32, 22: ABSOLUTE_64, 5: RELATIVE_32, 23: RELATIVE_64},
    "ppc": {1: ABSOLUTE_32, 26: RELATIVE_32},
    "ppc64": {1: ABSOLUTE_32, 38: ABSOLUTE_64, 26: RELATIVE_32, 44: RELATIVE_64},
}


def relocate(
    data: bytearray, at: int, field: Field, value: int, has_addend: bool, big_endian: bool = False
) -> None:
    """`value` is relative already. Unless it `has_addend`, that is in the field."""
    size, bits = field.size, field.bits
    if size == ULEB:  # It keeps its length.
        size = 1 + next((n for n, byte in enumerate(data[at : at + 10]) if byte < 0x80), 0)
        bits = tuple((7 * n, 7, 8 * n) for n in range(size))
    if not 0 <= at <= len(data) - size:
        return
    word = int.from_bytes(data[at : at + size], "big" if big_endian else "little")
    if field.kind in ("add", "subtract") or not has_addend:
        stored = _gathered(word, bits, field) if bits else word
        value = stored - value if field.kind == "subtract" else stored + value
    if field is RISCV_CALL:  # The low part is signed.
        value += (value & 0x800) << 1
    value = _thumb_form(value) if field is THUMB_BRANCH else value
    for first, count, place in bits or ((0, 8 * size, 0),):
        mask = (1 << count) - 1
        word = word & ~(mask << place) | (value >> first & mask) << place
    data[at : at + size] = word.to_bytes(size, "big" if big_endian else "little")


def relocate_words(
    data: bytearray, address: int, rows: bytes, fields: dict[int, Field], symbols: bytes
) -> tuple[bytearray, bytes]:
    """Applies the common rows of a 64-bit little-endian RELA table, and gives back the others.

    A kernel module has millions: whole words that refer to a symbol which the file defines.
    `symbols` has a word for each: its address, or -1. The section's `data` lies at `address`.
    """
    sizes = vec[i64]([0] * (max(fields) + 1))  # By type. Negative if the value is relative.
    for number, field in fields.items():
        if not field.bits and field.kind in ("absolute", "relative"):
            sizes[number] = field.size if field.kind == "absolute" else -field.size
    linked, others = BytesWriter(), BytesWriter()
    linked.write(data)
    start: i64 = address
    row: i64 = 0
    while row + _RELA_BYTES <= len(rows):
        at, addend = read_i64_le(rows, row), read_i64_le(rows, row + 16)
        kind, symbol = i64(read_i32_le(rows, row + 8)), i64(read_i32_le(rows, row + 12))
        size: i64 = sizes[kind] if 0 <= kind < len(sizes) else i64(0)
        value: i64 = -1
        if 0 <= 8 * symbol < len(symbols):
            value = read_i64_le(symbols, 8 * symbol)
        if size < 0:
            size, addend = -size, addend - start - at
        if size == 0 or value < 0 or not 0 <= at <= len(linked) - size:
            others.write(rows[row : row + _RELA_BYTES])
        else:
            value += addend
            end = at + size
            while at < end:
                linked[at] = u8(value & 0xFF)
                at, value = at + 1, value >> 8
        row += _RELA_BYTES
    return bytearray(linked.getvalue()), others.getvalue()


def branch_distance(word: int, field: Field) -> int:
    return _gathered(word, field.bits, field)


def _gathered(word: int, bits: tuple[tuple[int, int, int], ...], field: Field) -> int:
    value = sum((word >> place & (1 << count) - 1) << first for first, count, place in bits)
    value = _thumb_form(value) if field is THUMB_BRANCH else value
    sign = 1 << max(first + count for first, count, _ in bits) - 1
    return (value ^ sign) - sign


def _thumb_form(value: int) -> int:
    """Bits 22 and 23 are stored inverted unless the value is negative."""
    return value if value >> 24 & 1 else value ^ 3 << 22
