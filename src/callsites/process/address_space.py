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
    """The only place where file addresses and run-time addresses are converted."""

    def __init__(
        self, module: Module, name: str, index: ModuleIndex | None, notices: Sequence[str]
    ) -> None:
        self.module = module
        self.name = name
        self.notices = notices
        self.index = index
        file = self.index.binary.main if self.index else None
        self._base = file.base_address if file else 0
        self.start = self._base if module.load_address is None else module.load_address
        self.is_placed = module.load_address is not None or bool(file and file.position_dependent)
        self.size = module.size
        # Some writers give the size of the first segment only.
        if file is not None and (self.size is None or file.format == "elf"):
            self.size = file.end_address - self._base
        self.arch = file.arch if file else canonical_arch(module.arch or "")

    def to_file(self, address: RuntimeAddress) -> FileAddress:
        return FileAddress(address - self.start + self._base)

    def to_runtime(self, address: FileAddress) -> RuntimeAddress:
        return RuntimeAddress(address - self._base + self.start)

    def at_offset(self, offset: int) -> RuntimeAddress:
        # For a program linked at a fixed address, some tools print that address as the offset.
        size = self.size or 0
        if offset >= size and 0 <= offset - self._base < size:
            return self.to_runtime(FileAddress(offset))
        return RuntimeAddress(self.start + offset)


@final
class AddressSpace:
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
        found = self._map.covering(address)
        return found[0] if found else None

    def prefetch(self, address: int) -> None:
        module = self.module_at(address)
        if module is not None and module.index is not None:
            module.index.binary.prefetch()

    def without_signature(self, address: int, arch: str) -> int:
        """The same for a return address that may also lie outside the modules."""
        module, stripped = self.locate(address)
        return address & (1 << 48) - 1 if module is None and arch == "arm64" else stripped

    def locate(self, address: int) -> tuple[LoadedModule | None, RuntimeAddress]:
        """The module of an address, and the address less any signature or Thumb bit."""
        if found := self._map.covering(address):
            return found[0], RuntimeAddress(address & ~int(found[0].arch == "arm"))
        for bits in _ARM64_ADDRESS_BITS:
            stripped = address & ((1 << bits) - 1)
            found = self._map.covering(stripped)
            if found and found[0].arch == "arm64":
                return found[0], RuntimeAddress(stripped)
        return None, RuntimeAddress(address)
