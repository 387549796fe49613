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
