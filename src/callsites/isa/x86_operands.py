"""Where the numbers in common x86-64 instructions lie.

Instructions that differ only in their numbers write the same registers, so a memo needs only one.
"""

from typing import Final

# The opcodes with a ModRM byte that compilers use most. Those after 0x0F count from 0x100.
_WITH_MODRM: Final = bytes(
    [
        (code < 0x40 and code & 7 < 4)
        or code in (0x63, 0x80, 0x81, 0x83, 0x84, 0x85, 0x88, 0x89, 0x8A, 0x8B, 0x8D)
        or code in (0xC1, 0xC6, 0xC7, 0xF6, 0xF7, 0xFF)
        or code in (0x110, 0x111, 0x128, 0x129, 0x1B6, 0x1B7, 0x1BE, 0x1BF)
        for code in range(0x200)
    ]
)


def _opcode_start(code: bytes, start: int) -> int:
    return start + 1 if code[start] & 0xF0 == 0x40 else start


def shape_of(code: bytes, start: int, end: int) -> int:
    """A number that instructions share if they write the same registers. -1 if none is known.

    Of an address, it keeps only whether that counts from the stack pointer.
    """
    at = _opcode_start(code, start)
    if end - at < 2:
        return -1
    prefix, opcode = code[start] if at > start else 0, code[at]
    if opcode == 0x0F:
        at += 1
        opcode = 0x100 | code[at]
    if opcode & 0x1F8 == 0xB8 or opcode & 0x1F0 in (0x70, 0x180) or opcode in (0xE8, 0xE9, 0xEB):
        return prefix << 20 | opcode << 8
    if end - at < 2 or not _WITH_MODRM[opcode]:
        return -1
    modrm = code[at + 1]
    if modrm >= 0xC0:
        return prefix << 20 | opcode << 8 | modrm
    is_on_stack = modrm & 7 == 4 and end - at > 2 and code[at + 2] & 7 == 4 and not prefix & 1
    return (prefix & 0xFC) << 20 | opcode << 8 | modrm & 0x38 | is_on_stack


def added_number_start(code: bytes, start: int, end: int) -> int:
    """In a `mov` or `lea` to a register: where the value or the offset lies. Otherwise `end`."""
    at = _opcode_start(code, start)
    if end - at < 2:
        return end
    if code[at] & 0xF8 == 0xB8:
        return at + 1
    if code[at] not in (0x8B, 0x8D):
        return end
    modrm = code[at + 1]
    return min(end, at + (3 if modrm & 7 == 4 and modrm < 0xC0 else 2))


def is_64_bit(code: bytes, start: int) -> bool:
    return code[start] & 0xF8 == 0x48


def number_at(code: bytes, start: int, end: int) -> int:
    """With its sign."""
    number = code[end - 1] - 256 if code[end - 1] > 127 else code[end - 1]
    for at in range(end - 2, start - 1, -1):
        number = number * 256 + code[at]
    return number
