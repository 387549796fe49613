"""What a Mach-O module asks of dyld, and offers to it, read through lief."""

from typing import NamedTuple

import lief

from callsites.objects.base import Dependencies, Import, Pointer
from callsites.objects.isolation import run_in_child

_EXPORT_REEXPORT, _EXPORT_STUB_AND_RESOLVER = 0x08, 0x10

lief.logging.disable()


class MachOLinking(NamedTuple):
    """What a module's tables for dyld say. Offsets count from the module's base address."""

    dependencies: Dependencies
    entry_offset: int | None
    function_offsets: list[int]
    data_offsets: list[int]
    """Where data starts among the code. On x86-64 a function's jump tables follow it."""
    exports: list[tuple[str, int]]
    """The name and offset of each."""
    fixups: dict[int, Pointer | Import] | None
    """By address. None if they are damaged."""


def read_linking(contents: bytes) -> MachOLinking | None:
    """The tables for dyld, or None if damaged. Damage can crash lief, so it runs apart."""
    return run_in_child(lambda: _read(contents))


def _read(contents: bytes) -> MachOLinking | None:
    owner = lief.MachO.parse(contents)  # The Binary lives only as long as this does.
    binary = None if owner is None else owner.at(0)
    if binary is None:
        return None
    main, starts, data = binary.main_command, binary.function_starts, binary.data_in_code
    try:
        fixups = _fixups(binary)
    except (ValueError, TypeError):  # It cannot convert a name or a number.
        fixups = None
    return MachOLinking(
        dependencies=_dependencies(binary),
        entry_offset=None if main is None else main.entrypoint,
        function_offsets=list(starts.functions) if starts else [],
        data_offsets=[entry.offset for entry in data.entries] if data else [],
        exports=_exports(binary),
        fixups=fixups,
    )


def _text(name: str | bytes) -> str:
    """lief gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode("utf-8", "replace")


def _dependencies(binary: lief.MachO.Binary) -> Dependencies:
    own_name, needed = None, []
    for library in binary.libraries:
        if library.command == lief.MachO.LoadCommand.TYPE.ID_DYLIB:
            own_name = _text(library.name)
        else:
            needed.append(_text(library.name))
    return Dependencies(own_name, needed, [_text(each.path) for each in binary.rpaths])


def _exports(binary: lief.MachO.Binary) -> list[tuple[str, int]]:
    indirect = _EXPORT_REEXPORT | _EXPORT_STUB_AND_RESOLVER
    return [
        (_text(symbol.name).removeprefix("_"), info.address)
        for symbol in binary.symbols
        if (info := symbol.export_info) is not None and not info.flags & indirect
    ]


def _fixups(binary: lief.MachO.Binary) -> dict[int, Pointer | Import]:
    fixups: dict[int, Pointer | Import] = {
        rebase.address: Pointer(rebase.target)
        for rebase in binary.relocations
        if isinstance(rebase, lief.MachO.RelocationFixup)
    }
    for binding in binary.bindings:
        if binding.symbol is not None:
            # A weak symbol is bound twice, the second time to whichever module is first.
            is_rebound = isinstance(fixups.get(binding.address), Import)
            library = None if is_rebound else binding.library
            fixups[binding.address] = Import(
                _text(binding.symbol.name).removeprefix("_"),
                library=None if library is None else _text(library.name),
            )
    return fixups
