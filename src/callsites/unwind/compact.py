"""Apple's compact unwind information: one 32-bit encoding for a function's whole body."""

import struct
from bisect import bisect_right

from callsites.dwarf.frame_rows import AT_OFFSET, Saved, UnwindRow
from callsites.index.binary import Binary
from callsites.isa.abi import PC, Abi

_REGULAR_PAGE = 2
_X86_FRAME, _X86_IMMEDIATE, _X86_INDIRECT = 1, 2, 3
_ARM64_FRAMELESS, _ARM64_FRAME = 2, 4
_X86_REGISTERS = (3, 12, 13, 14, 15, 6)  # rbx, r12 to r15, rbp


def compact_row(binary: Binary, address: int, abi: Abi) -> UnwindRow | None:
    """None too if the encoding refers to `.eh_frame`, which is consulted first."""
    main = binary.main
    try:
        found = _look_up(main.section_data(".unwind_info"), address - main.base_address)
        if found is None or main.arch not in ("arm64", "x86_64"):
            return None
        if main.arch == "arm64":
            return _arm64_row(found[1], abi)
        return _x86_row(found[1], binary, main.base_address + found[0], abi)
    except (struct.error, IndexError):
        return None


def _look_up(table: bytes, offset: int) -> tuple[int, int] | None:
    """The start and encoding of the entry that covers an offset from the module's start."""

    def words(at: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}I", table, at)

    _, common_at, common_count, _, _, index_at, index_count = words(0, 7)
    index = words(index_at, 3 * index_count)
    number = bisect_right(index[::3], offset) - 1
    if not 0 <= number < index_count - 1:  # The last entry only marks the end.
        return None
    page_start, page = index[3 * number : 3 * number + 2]
    kind, entries_at, count, encodings_at = struct.unpack_from("<IHHH", table, page)
    if kind == _REGULAR_PAGE:
        pairs = words(page + entries_at, 2 * count)
        number = bisect_right(pairs[::2], offset) - 1
        return pairs[2 * number], pairs[2 * number + 1]
    entries = words(page + entries_at, count)
    entry = entries[bisect_right(entries, offset - page_start, key=lambda e: e & 0xFFFFFF) - 1]
    choice = entry >> 24
    at = (
        common_at + 4 * choice
        if choice < common_count
        else page + encodings_at + 4 * (choice - common_count)
    )
    return page_start + (entry & 0xFFFFFF), words(at, 1)[0]


def _pushed(registers: list[int]) -> dict[int, Saved]:
    """Each lies one word below the one before it, from the frame's top."""
    return {register: Saved(AT_OFFSET, -8 * (n + 1)) for n, register in enumerate(registers)}


def _arm64_row(encoding: int, abi: Abi) -> UnwindRow | None:
    mode = encoding >> 24 & 0xF
    pairs = [r for pair in range(5) if encoding >> pair & 1 for r in (19 + 2 * pair, 20 + 2 * pair)]
    if mode == _ARM64_FRAME:
        return UnwindRow(abi.frame_pointer, 16, _pushed([30, 29, *pairs]), 30)
    if mode == _ARM64_FRAMELESS:
        return UnwindRow(abi.stack_pointer, 16 * (encoding >> 12 & 0xFFF), _pushed(pairs), 30)
    return None


def _x86_row(encoding: int, binary: Binary, start: int, abi: Abi) -> UnwindRow | None:
    mode, size = encoding >> 24 & 0xF, encoding >> 16 & 0xFF
    if mode == _X86_FRAME:
        saved = _pushed([PC, abi.frame_pointer])
        for position in range(5):
            if choice := encoding >> 3 * position & 7:
                saved[_X86_REGISTERS[choice - 1]] = Saved(AT_OFFSET, 8 * (position - size - 2))
        return UnwindRow(abi.frame_pointer, 16, saved, PC)
    if mode not in (_X86_IMMEDIATE, _X86_INDIRECT):
        return None
    frame_size = 8 * size
    if mode == _X86_INDIRECT:  # The size is the operand of the prologue's `sub`.
        frame_size = int.from_bytes(binary.read(start + size, 4), "little") + 8 * (
            encoding >> 13 & 7
        )
    # The registers are a permutation, as digits of shrinking bases, the lowest address first.
    permutation, digits = encoding & 0x3FF, []
    for position in reversed(range(min(encoding >> 10 & 7, 6))):
        permutation, digit = divmod(permutation, 6 - position)
        digits.append(digit)
    unused = list(_X86_REGISTERS)
    registers = [unused.pop(digit) for digit in reversed(digits)]
    return UnwindRow(abi.stack_pointer, frame_size, _pushed([PC, *reversed(registers)]), PC)
