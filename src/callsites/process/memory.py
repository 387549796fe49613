"""A process's memory: the dump's, and the modules' files for what never changes."""

from collections.abc import Iterable

from callsites.isa.abi import Abi
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.model.dump import Dump
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Pointer
from callsites.process.address_space import AddressSpace, LoadedModule


class Process:
    def __init__(self, dump: Dump, space: AddressSpace, abi: Abi) -> None:
        self.dump = dump
        self.space = space
        self.abi = abi

    def read(self, address: int, size: int) -> bytes:
        found = self.dump.memory.read(address, size)
        return found if len(found) == size else max(found, self._from_file(address, size), key=len)

    def _from_file(self, address: int, size: int) -> bytes:
        module = self.space.module_at(address)
        if module is None or module.index is None:
            return b""
        file, in_file = module.index.binary.main, module.to_file(RuntimeAddress(address))
        section = file.section_at(in_file)
        return file.read(in_file, size) if section and not section.is_written else b""

    def number(self, address: int, size: int = 0) -> int | None:
        """A word, unless `size` says otherwise."""
        size = size or self.abi.word
        found = self.read(address, size)
        return int.from_bytes(found, "little") if len(found) == size else None

    def word(self, address: int, size: int = 0) -> int:
        """Raises DamagedDataError if the dump lacks it."""
        value = self.number(address, size)
        if value is None:
            raise DamagedDataError(f"the dump lacks the memory at {address:#x}")
        return value

    def address_of(self, name: str, modules: Iterable[LoadedModule] | None = None) -> int | None:
        for module in self.space.modules if modules is None else modules:
            address = module.index.binary.address_of(name) if module.index else None
            if address is not None:
                return module.to_runtime(FileAddress(address))
        return None

    def is_read_only(self, address: int) -> bool:
        """Whether it still holds what it held at the time of a call.

        Only within a module: a program may protect its own heap after it has written to it.
        """
        region = self.dump.memory.region_at(address)
        if region is None:
            return bool(self._from_file(address, 1))
        return not region.is_writable and self.space.module_at(address) is not None

    def is_code(self, address: int) -> bool:
        module, region = self.space.module_at(address), self.dump.memory.region_at(address)
        if module is not None and module.index is not None:
            section = module.index.binary.main.section_at(module.to_file(RuntimeAddress(address)))
            if section is not None:
                return section.executable
        return module is not None if region is None else region.is_executable


class ConstantMemory(Process):
    """A process of which there is no dump. Only what its modules' files fix is known."""

    def __init__(self, space: AddressSpace, abi: Abi) -> None:
        self.space = space
        self.abi = abi

    def read(self, address: int, size: int) -> bytes:
        module = self.space.module_at(address)
        if module is None or module.index is None or not self.is_read_only(address):
            return b""
        found = self._from_file(address, size)
        value = (
            None
            if found
            else module.index.binary.slot_value(module.to_file(RuntimeAddress(address)))
        )
        if isinstance(value, Pointer) and not value.is_resolver and size == self.abi.word:
            return module.to_runtime(FileAddress(value.address)).to_bytes(size, "little")
        return found

    def is_read_only(self, address: int) -> bool:
        module = self.space.module_at(address)
        index = module and module.index
        return bool(module and index and index.is_constant(module.to_file(RuntimeAddress(address))))
