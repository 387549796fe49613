"""The modules of one crashed process, where they were loaded."""

from collections.abc import Sequence
from typing import final

from callsites.debugfiles.identity import canonical_arch
from callsites.index.binary import Binary
from callsites.index.module import ModuleIndex
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.model.intervals import IntervalMap
from callsites.model.report import Module

# The sizes of arm64 address spaces in use. A signature or a tag fills the bits above.
_ARM64_ADDRESS_BITS = (56, 52, 48, 47, 42, 40, 39, 36)


@final
class LoadedModule:
    """A module at its place in a process.

    It alone converts between addresses in the file, offsets from the module's start, and run-time
    addresses.
    """

    def __init__(
        self, module: Module, name: str, index: ModuleIndex | None, notices: Sequence[str]
    ) -> None:
        self.module = module
        self.name = name
        self.notices = notices
        is_stand_in = module.size == 0 and module.load_address == 0
        self.index = None if is_stand_in else index
        file = self.index.binary.main if self.index else None
        self._base = file.base_address if file else 0
        self.start = self._base if module.load_address is None else module.load_address
        self.is_placed = module.load_address is not None or bool(file and file.position_dependent)
        self.size = module.size
        # Some writers give the size of the first segment only.
        if file is not None and (self.size is None or file.format == "elf"):
            self.size = file.end_address - self._base
        self.arch = file.arch if file else canonical_arch(module.arch or "")

    @staticmethod
    def unlisted(index: ModuleIndex) -> "LoadedModule":
        """A library that a report does not list, at the addresses in its file."""
        file = index.binary.main
        module = Module(file.path, build_id=file.build_id.hex() or None, arch=file.arch)
        return LoadedModule(module, module.name, index, ())

    def moved_to(self, start: int) -> "LoadedModule":
        module = self.module._replace(load_address=start)
        return LoadedModule(module, self.name, self.index, self.notices)

    def start_if(self, address: FileAddress, was_at: int) -> int:
        """Where the module started, if this address of its file was there at run time."""
        return was_at - self.offset_of(address)

    def holds(self, address: int) -> bool:
        return 0 <= address - self.start < (self.size or 0)

    def to_file(self, address: RuntimeAddress) -> FileAddress:
        return FileAddress(address - self.start + self._base)

    def to_runtime(self, address: FileAddress) -> RuntimeAddress:
        return RuntimeAddress(address - self._base + self.start)

    def offset_of(self, address: FileAddress) -> int:
        return address - self._base

    def at_offset(self, offset: int) -> RuntimeAddress:
        # For a program linked at a fixed address, people often write that address as the offset.
        may_be_address = 0 < self._base <= offset and self._is_code(offset)
        if may_be_address and not self._is_code(self._base + offset):
            return self.to_runtime(FileAddress(offset))
        return RuntimeAddress(self.start + offset)

    def at_position(self, position: int) -> FileAddress | None:
        """The address of the code that lies so many bytes into the file."""
        for section in self.index.binary.main.sections if self.index else ():
            skipped = position - (section.offset or 0)
            if section.executable and section.offset and 0 <= skipped < section.size:
                return FileAddress(section.address + skipped)
        return None

    def _is_code(self, address: int) -> bool:
        ranges = self.index.binary.code_ranges if self.index else []
        return any(start <= address <= end for start, end in ranges)


@final
class AddressSpace:
    """All the modules of a process, and which of them holds an address."""

    def __init__(self, modules: list[LoadedModule]) -> None:
        self.modules = modules
        self._by_binary: dict[Binary, LoadedModule] | None = None
        # Modules without a load address overlap, so a bare address can only mean the first.
        placed = [m for position, m in enumerate(modules) if m.is_placed or position == 0]
        self._map = IntervalMap([(m.start, m.start + m.size, m) for m in placed if m.size])

    def holding_binary(self, binary: Binary) -> LoadedModule | None:
        if self._by_binary is None:
            self._by_binary = {}
            for module in [m for m in self.modules if m.is_placed] + self.modules:
                if module.index is not None:
                    self._by_binary.setdefault(module.index.binary, module)
        return self._by_binary.get(binary)

    def module_at(self, address: int) -> LoadedModule | None:
        return self._map.nearest(address)

    def prefetch(self, address: int) -> None:
        module = self.module_at(address)
        if module is not None and module.index is not None:
            module.index.binary.prefetch()

    def without_signature(self, address: int, arch: str) -> int:
        """A return address less its signature, even if it lies outside the modules."""
        module, stripped = self.locate(address)
        return address & (1 << 48) - 1 if module is None and arch == "arm64" else stripped

    def locate(self, address: int) -> tuple[LoadedModule | None, RuntimeAddress]:
        """The module of an address, and the address less any signature or Thumb bit."""
        if not address:  # A call of null, and not the start of a module whose place is unknown.
            return None, RuntimeAddress(0)
        module = self._map.nearest(address)
        if module is not None:
            return module, RuntimeAddress(address & ~1 if module.arch == "arm" else address)
        for bits in _ARM64_ADDRESS_BITS:
            stripped = address & ((1 << bits) - 1)
            module = self._map.nearest(stripped)
            if module is not None and module.arch == "arm64":
                return module, RuntimeAddress(stripped)
        return None, RuntimeAddress(address)
