"""What a core dump or a minidump holds."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

from callsites.model.crash import Fault
from callsites.model.image import Image
from callsites.model.report import Module


class Region(NamedTuple):
    """A mapping of the process."""

    start: int
    end: int
    is_writable: bool
    is_executable: bool


class DumpMemory:
    """The memory that was dumped. It stays in the file until it is read."""

    def __init__(
        self, image: Image, stored: Iterable[tuple[int, int, int]], regions: Iterable[Region]
    ) -> None:
        """`stored` has the address, size and file offset of each run of bytes that was dumped."""
        self._image = image
        self._stored = sorted(run for run in stored if run[1])
        self._stored_starts = [run[0] for run in self._stored]
        self.regions = sorted(regions)
        self._region_starts = [region.start for region in self.regions]
        self.missing_bytes = max((at + size for _, size, at in self._stored), default=0) - len(
            image
        )
        """Above zero if the file was cut short."""

    def read(self, address: int, size: int) -> bytes:
        """Fewer bytes than asked for where the dump's knowledge ends."""
        found = b""
        while len(found) < size and (index := bisect_right(self._stored_starts, address)):
            start, length, offset = self._stored[index - 1]
            offset += address - start
            part = self._image[
                offset : offset + max(0, min(size - len(found), start + length - address))
            ]
            if not part:
                break
            found, address = found + part, address + len(part)
        return found

    def region_at(self, address: int) -> Region | None:
        index = bisect_right(self._region_starts, address) - 1
        return self.regions[index] if index >= 0 and address < self.regions[index].end else None


class DumpThread(NamedTuple):
    id: int | str
    registers: dict[int, int]
    """By DWARF number, with the program counter as `abi.PC`."""
    name: str | None = None
    crashed: bool = False
    starts_at_pc: bool = True
    """False where a call has saved the registers."""


class DumpModule(NamedTuple):
    module: Module
    image: bytes | None = None
    """The whole binary, for one that is in no file: the vDSO."""
    also_at: tuple[str, ...] = ()
    """More places where its file may be."""


class Dump(NamedTuple):
    name: str
    arch: str
    threads: list[DumpThread]
    """The crashed one first."""
    modules: list[DumpModule]
    memory: DumpMemory
    fault: Fault
    notices: list[str]
    auxiliary: dict[int, int]
    """What the kernel told the process at its start."""
    is_remote: bool = False
    """Its format exists to be sent to another machine, so its paths are not trusted on this one."""
    pid: int | None = None
    command: str | None = None
    jit_map: str | None = None
    """The path of a `perf-PID.map` that is known to be this process's."""
