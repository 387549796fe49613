"""Which definitions an imported symbol can be bound to, among the modules of one process."""

import posixpath
import re
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from callsites.index.destinations import Destination, Destinations, Tagged, Unknown
from callsites.index.module import ModuleIndex
from callsites.objects.base import Import, Pointer
from callsites.objects.symbols import Symbol

_LOADERS = ("ld-linux", "ld-musl", "ld-2.", "ld.so", "dyld", "libdyld.", "linker64")
_KERNEL_MODULES = ("linux-vdso", "linux-gate", "[vdso]", "vdso")


def is_loader(name: str) -> bool:
    return name.startswith(_LOADERS)


def is_from_kernel(name: str) -> bool:
    return name.startswith(_KERNEL_MODULES)


def _is_no_library(name: str) -> bool:
    """A profile lists the kernel and its modules too."""
    is_kernels = (name.startswith("[") and name != "[unknown]") or ".ko." in f"{name}."
    return is_kernels or is_loader(name) or is_from_kernel(name)


class Member(NamedTuple):
    """A module of the process. It has no index if its files were not found."""

    name: str
    module: ModuleIndex | None

    def is_called(self, needed: str) -> bool:
        """A library is needed as `libz.so.1`, and mapped as `libz.so.1.2.13`."""
        own_name = self.module.binary.dependencies.own_name if self.module else None
        name = needed.rpartition("/")[2]
        return needed == own_name or self.name == name or self.name.startswith(name + ".")


class Linker:
    def __init__(self, members: Sequence[Member], is_closed: bool) -> None:
        self._members = members
        self._is_closed = is_closed
        self.missed: set[str] = set()
        """The names of the absent members that have kept a symbol from being bound."""
        self._by_name: dict[str, list[Member]] = {}
        self._needed: dict[ModuleIndex, set[ModuleIndex]] = {}
        self._bound: dict[Import | Tagged, Destinations] = {}

    def bind(self, symbol: Import) -> Destinations:
        """Every definition, since which one the loader chose is not on record."""
        if symbol not in self._bound:
            self._bound[symbol] = self._bind(symbol)
        return self._bound[symbol]

    def tagged(self, wanted: Tagged) -> Destinations:
        """The functions of every module that carry a tag."""
        if wanted not in self._bound:
            found: Destinations = ()
            for member in self._members:
                if member.module is not None and member.module.binary.isa is not None:
                    found += _tagged(member.module, wanted.tag)
                elif not _is_no_library(member.name):
                    found += (Unknown(f"{member.name} was not found", is_unlikely=True),)
            self._bound[wanted] = found
        return self._bound[wanted]

    def first_export(self, symbol: Import) -> tuple[ModuleIndex, Symbol] | None:
        """What the first of the members exports as this symbol."""
        for member in self._members:
            for export in _exports(member, symbol):
                if member.module and member.module.functions.at(export.address):
                    return member.module, export
        return None

    def _bind(self, symbol: Import) -> Destinations:
        members = self._members
        if symbol.library is not None:
            named = self._called(symbol.library)
            if any(member.module is None for member in named):
                self.missed.update(member.name for member in named)
                reason = f"{posixpath.basename(symbol.library)} was not found"
                return (Unknown(reason, absent_symbol=symbol.name),)
            # A library may only pass on the symbol of one that it needs.
            if any(_definitions(member, symbol) for member in named):
                members = named
            elif named:
                members = self._with_needed(named)
        definers = {m: found for m in members if (found := _definitions(m, symbol))}
        found = tuple(destination for each in definers.values() for destination in each)
        order = self._lookup_order
        first_definer = min((order[m] for m in definers if m in order), default=len(order))
        for member in members:
            # One that nothing needs may have been preloaded, and so come before all the others.
            may_override = order.get(member, -1) < first_definer and not _is_no_library(member.name)
            if may_override and _exports_named(member, symbol.name) is None:
                self.missed.add(member.name)
                return (*found, Unknown(f"{member.name} was not found", is_unlikely=bool(found)))
        return found if found or self._is_closed else (Unknown(f"no module defines {symbol.name}"),)

    @cached_property
    def _lookup_order(self) -> dict[Member, int]:
        """The loader tries the program, then what it needs, breadth first."""
        programs = [m for m in self._members if m.module and m.module.binary.main.is_program]
        order = self._with_needed(programs[:1])
        return {member: position for position, member in enumerate(order)}

    def _with_needed(self, first: list[Member]) -> list[Member]:
        order, seen = list(first), set(first)
        for member in order:
            for needed in member.module.binary.dependencies.needed if member.module else []:
                order += [each for each in self._called(needed) if each not in seen]
                seen.update(self._called(needed))
        return order

    def _called(self, needed: str) -> list[Member]:
        if needed not in self._by_name:
            self._by_name[needed] = [each for each in self._members if each.is_called(needed)]
        return self._by_name[needed]

    def needed_by(self, module: ModuleIndex) -> set[ModuleIndex]:
        """The libraries that a module needs, directly or not."""
        if module not in self._needed:
            members = self._with_needed([m for m in self._members if m.module is module])
            self._needed[module] = {m.module for m in members if m.module} - {module}
        return self._needed[module]


def _exports_named(member: Member, name: str) -> list[Symbol] | None:
    """None if its files were not found, or its exports cannot be read."""
    return None if member.module is None else member.module.binary.exports_named(name)


def _exports(member: Member, symbol: Import) -> list[Symbol]:
    named = _exports_named(member, symbol.name) or []
    return [e for e in named if symbol.version is None or e.version in (None, symbol.version)]


def _definitions(member: Member, symbol: Import) -> Destinations:
    return tuple(
        destination
        for export in _exports(member, symbol)
        if member.module
        for destination in member.module.resolver.of_pointer(
            Pointer(export.address, export.is_resolver)
        )
    )


def _tagged(module: ModuleIndex, tag: bytes) -> Destinations:
    binary, found = module.binary, list[Destination]()
    for start, end in binary.code_ranges:
        for match in re.finditer(re.escape(tag), binary.read(start, end - start)):
            piece = binary.layout.piece_at(start + match.end())
            if piece is None or piece.start == start + match.end():
                found += module.resolver.of_address(start + match.end())
    return tuple(found)
