"""What a Mach-O module asks of dyld, and offers to it, read through lief."""

from bisect import bisect_right
from functools import cached_property

import lief

from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError
from callsites.objects.base import Dependencies, Import, Pointer
from callsites.objects.symbols import Symbol

_EXPORT_REEXPORT, _EXPORT_STUB_AND_RESOLVER = 0x08, 0x10

lief.logging.disable()


def _text(name: str | bytes) -> str:
    """lief gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode("utf-8", "replace")


class MachOLinking:
    """lief raises ValueError or TypeError for a name or a number that it cannot convert."""

    def __init__(self, contents: bytes, base_address: int) -> None:
        self._owner = lief.MachO.parse(contents)  # The Binary lives only as long as this does.
        binary = self._owner.at(0) if self._owner is not None else None
        if binary is None:
            raise DamagedDataError("its Mach-O load commands are damaged")
        self._binary = binary
        self._base = base_address
        try:
            self.dependencies = self._dependencies()
        except (ValueError, TypeError) as error:
            raise DamagedDataError("its list of libraries is damaged") from error
        main = binary.main_command
        self.entry_point = None if main is None else base_address + main.entrypoint

    def function_extents(self, end_address: int) -> list[AddressRange]:
        table, data = self._binary.function_starts, self._binary.data_in_code
        starts = [self._base + offset for offset in table.functions] if table else []
        # On x86-64 a function's jump tables follow it in the code section.
        tables = [self._base + entry.offset for entry in data.entries] if data else []
        ends = sorted([*starts, *tables, end_address])
        return [(s, ends[bisect_right(ends, s)]) for s in starts if s < end_address]

    def _dependencies(self) -> Dependencies:
        own_name, needed = None, []
        for library in self._binary.libraries:
            if library.command == lief.MachO.LoadCommand.TYPE.ID_DYLIB:
                own_name = _text(library.name)
            else:
                needed.append(_text(library.name))
        return Dependencies(own_name, needed, [_text(r.path) for r in self._binary.rpaths])

    def exports(self) -> list[Symbol]:
        indirect = _EXPORT_REEXPORT | _EXPORT_STUB_AND_RESOLVER
        return [
            Symbol(
                _text(symbol.name).removeprefix("_"), self._base + info.address, 0, is_global=True
            )
            for symbol in self._binary.symbols
            if (info := symbol.export_info) is not None and not info.flags & indirect
        ]

    @cached_property
    def fixups(self) -> dict[int, Pointer | Import]:
        try:
            return self._fixups()
        except (ValueError, TypeError) as error:
            raise DamagedDataError("its bindings are damaged") from error

    def _fixups(self) -> dict[int, Pointer | Import]:
        fixups: dict[int, Pointer | Import] = {
            rebase.address: Pointer(rebase.target)
            for rebase in self._binary.relocations
            if isinstance(rebase, lief.MachO.RelocationFixup)
        }
        for binding in self._binary.bindings:
            if binding.symbol is not None:
                # A weak symbol is bound twice, the second time to whichever module is first.
                is_rebound = isinstance(fixups.get(binding.address), Import)
                library = None if is_rebound else binding.library
                fixups[binding.address] = Import(
                    _text(binding.symbol.name).removeprefix("_"),
                    library=None if library is None else _text(library.name),
                )
        return fixups
