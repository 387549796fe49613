"""The runtime's description of its own data structures."""

import json
from collections.abc import Callable
from typing import Any

from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Pointer
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process

_VERSIONS = {
    "ExecutionManager": 2,
    "Loader": 1,
    "RuntimeTypeSystem": 1,
    "StackWalk": 1,
    "Thread": 1,
}
_LONGEST_TEXT = 1 << 20


class Contract:
    def __init__(
        self, description: Any, pointer: Callable[[int], int], word: Callable[[int, int], int]
    ) -> None:
        """`pointer` gives an entry of the descriptor's table, and `word` reads the dump."""
        self._description = description
        self._pointer = pointer
        self.word = word

    def _entry(self, *path: str) -> Any:
        value = self._description
        for key in path:
            if not isinstance(value, dict) or key not in value:
                raise DamagedDataError(f"its contract descriptor lacks {'.'.join(path[1:])}")
            value = value[key]
        return value

    def _number(self, *path: str) -> int:
        value = self._entry(*path)
        value = value[0] if isinstance(value, list) and len(value) == 2 else value  # Then its type.
        try:
            return self._pointer(int(value[0])) if isinstance(value, list) else int(str(value), 0)
        except (ValueError, TypeError, IndexError) as error:
            raise DamagedDataError(
                f"its contract descriptor has no number for {path[-1]}"
            ) from error

    def names(self, *path: str) -> list[str]:
        value = self._entry(*path)
        return [name for name in value if name != "!"] if isinstance(value, dict) else []

    def constant(self, name: str) -> int:
        return self._number("globals", name)

    def offset(self, field: str) -> int:
        """The offset of `Type.Field`. The field `!` is the size."""
        return self._number("types", *field.split("."))

    def field(self, address: int, field: str, size: int = 0) -> int:
        return self.word(address + self.offset(field), size)

    def require_known_versions(self) -> None:
        for name, version in _VERSIONS.items():
            if name not in self.names("contracts"):
                raise DamagedDataError(f"this .NET has no {name} contract, which came with .NET 10")
            if (stated := self._number("contracts", name)) != version:
                raise DamagedDataError(f"version {stated} of .NET's {name} contract is not known")


def read_contract(process: Process, module: LoadedModule) -> Contract:
    address = process.address_of("DotNetRuntimeContractDescriptor", [module])
    if address is None or module.index is None:
        raise DamagedDataError("this .NET has no contract descriptor, which came with .NET 9")
    binary = module.index.binary

    def pointer(at: int) -> int:
        """From the file, since a dump may lack these pages."""
        value = binary.slot_value(module.to_file(RuntimeAddress(at)))
        return (
            module.to_runtime(FileAddress(value.address))
            if isinstance(value, Pointer)
            else process.word(at)
        )

    header = binary.read(module.to_file(RuntimeAddress(address)), 16)
    if not header.startswith(b"DNCCDAC\0"):
        raise DamagedDataError("its contract descriptor is of an unknown form")
    length = min(int.from_bytes(header[12:], "little"), _LONGEST_TEXT)
    try:
        description = json.loads(process.read(pointer(address + 16), length))
    except (ValueError, RecursionError) as error:
        raise DamagedDataError("its contract descriptor is not JSON") from error
    table = pointer(address + 32)
    return Contract(description, lambda index: pointer(table + 8 * index), process.word)
