"""The two address spaces.

Everything from `index` downwards speaks of one file, and all its integers are file addresses.
Above it the two kinds meet, so they are distinct types, and only a loaded module converts them.
"""

from typing import NewType

FileAddress = NewType("FileAddress", int)
"""An address as the linker assigned it, and as symbols and DWARF give it."""

RuntimeAddress = NewType("RuntimeAddress", int)
"""An address in a running process."""

AddressRange = tuple[int, int]
"""A start and an exclusive end."""

ADDRESS_SPACE_END = 1 << 64


def within_call(address: int, is_return_address: bool = True) -> int:
    """An address in the instruction that is running. The one place that steps back into a call.

    A return address may itself belong to the next line, or to the next function.
    """
    return address - 1 if is_return_address else address
