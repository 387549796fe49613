"""The names and sizes that a kernel prints for its code, worked out from its file."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary
from zlib import crc32

from callsites.debugfiles.cache import Table
from callsites.index.binary import Binary
from callsites.kernel.files import KernelFile, KernelModule
from callsites.kernel.symbol_table import LANDMARKS, SymbolTable

_LONGEST_BANNER = 128
_HASH_BYTES = 4


class Extent(NamedTuple):
    """The code that a trace means by one symbol: all up to the next one."""

    start: int
    size: int
    is_last: bool
    """It ends its section, so its size at run time also holds whatever padding follows."""

    def fits(self, size: int) -> bool:
        return size >= self.size if self.is_last else size == self.size


class Kallsyms:
    """The table from which the kernel names an address, kept flat so that the cache can hold it."""

    def __init__(self, binary: Binary) -> None:
        self._main = binary.main
        tables = binary.tables("kallsyms", lambda: _build_tables(binary))
        self._addresses = memoryview(tables[0]).cast("Q")
        self._name_starts = memoryview(tables[1]).cast("Q")
        self._names = memoryview(tables[2])
        (hashes,) = binary.tables("kallsyms hashes", lambda: [_hashes(bytes(self._names))])
        self._hashes = bytes(hashes)
        """One for each symbol. To search these is many times faster than to search the names."""
        self._landmarks = dict(zip(LANDMARKS, memoryview(tables[3]).cast("Q"), strict=True))
        self._named: dict[str, list[Extent]] = {}

    def named(self, name: str) -> list[Extent]:
        """Static functions share names. Some kernels leave off the suffix that LLVM adds."""
        if name not in self._named:
            wanted, addresses = _hashes(f"\0{name}\0".encode()), set()
            at = self._hashes.find(wanted)
            while at >= 0:
                row = at // _HASH_BYTES
                found = self._names_of(row, row + 1)
                if found == name or found.startswith(f"{name}.llvm."):
                    addresses.add(self._addresses[row])
                at = self._hashes.find(wanted, at + 1)
            extents = [each for at in sorted(addresses) if (each := self.extent_at(at))]
            if not extents:  # So the memo grows no larger than the binary.
                return []
            self._named[name] = extents
        return self._named[name]

    def extent_at(self, address: int) -> Extent | None:
        row, section = bisect_right(self._addresses, address), self._main.section_at(address)
        if not row or section is None or self._addresses[row - 1] < section.address:
            return None
        start, end = self._addresses[row - 1], section.address + section.size
        is_last = row == len(self._addresses) or self._addresses[row] > end
        return Extent(start, (end if is_last else self._addresses[row]) - start, is_last)

    def names_at(self, address: int) -> list[str]:
        """Those of the nearest symbols at or before an address in the code."""
        extent = self.extent_at(address)
        if extent is None:
            return []
        first = bisect_left(self._addresses, extent.start)
        return self._names_of(first, bisect_right(self._addresses, extent.start)).split("\0")

    def _names_of(self, first: int, stop: int) -> str:
        """Those of some rows, with a zero between them."""
        return str(self._names[self._name_starts[first] + 1 : self._name_starts[stop]], "utf-8")

    def range_between(self, start: str, stop: str) -> range:
        """From one symbol to another, of the code or of `LANDMARKS`. Empty if either is absent."""
        ends = [
            self._landmarks[name]
            if name in self._landmarks
            else next((each.start for each in self.named(name)), 0)
            for name in (start, stop)
        ]
        return range(*ends) if all(ends) else range(0)

    @property
    def release(self) -> str | None:
        """What `uname -r` gives for the kernel that this file is, or was built for."""
        if isinstance(self._main, KernelModule):
            return self._main.release
        address = self._landmarks["linux_banner"]
        banner = self._main.read(address, _LONGEST_BANNER) if address else b""
        found = re.match(rb"Linux version ([!-~]+) ", banner)
        return found and found[1].decode()


_tables: WeakKeyDictionary[Binary, Kallsyms] = WeakKeyDictionary()


def kallsyms_of(binary: Binary) -> Kallsyms:
    if binary not in _tables:
        _tables[binary] = Kallsyms(binary)
    return _tables[binary]


def _hashes(names: bytes) -> bytes:
    """Of each name between two zeros, without the suffix that LLVM adds."""
    stems = re.sub(rb"\.llvm\.[^\0]*", b"", names).split(b"\0")[1:-1]
    return array("I", map(crc32, stems)).tobytes()


def _build_tables(binary: Binary) -> Sequence[Table]:
    file = binary.main if binary.main.has_section(".symtab") else binary.files.debug
    table = SymbolTable([], [0] * len(LANDMARKS))
    if isinstance(file, KernelFile):
        table = binary.unless_damaged("its symbols", lambda: file.symbol_table, table)
    return table.flattened()
