"""Stand-ins for the symbols that an object file leaves to the linker."""

from callsites.objects.base import Import, Pointer, Section

_SLOT_BYTES = 8


class Externals:
    """Each symbol gets one address, which serves both as its stub and as its slot."""

    def __init__(self, start: int) -> None:
        self._start = start
        self._addresses: dict[Pointer | Import, int] = {}
        self._values: dict[int, Pointer | Import] = {}

    def address_of(self, value: Pointer | Import) -> int:
        address = self._addresses.setdefault(value, self._start + _SLOT_BYTES * len(self._values))
        self._values[address] = value
        return address

    def at(self, address: int) -> Pointer | Import | None:
        return self._values.get(address)

    def names(self) -> list[str]:
        return [value.name for value in self._addresses if isinstance(value, Import)]

    def section(self) -> Section:
        size = _SLOT_BYTES * len(self._values)
        return Section("*UND*", self._start, size, None, False, True, True, True, False)
