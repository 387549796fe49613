"""What the layers above may ask of a binary, whatever its container."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects.disk import Stamp
from callsites.objects.symbols import Symbol
from callsites.objects.views import View


class Section(NamedTuple):
    """A section that is mapped at run time."""

    name: str
    address: int
    size: int
    offset: int | None
    """Where its bytes are in the file. None for zero-filled data, and in a debug file."""
    executable: bool
    constant: bool
    """Only the loader writes to it: it is read-only, or a table of bound symbols."""
    is_written: bool
    """By the loader or the program, so that the file does not tell what it holds."""
    holds_stubs: bool
    holds_unwind_data: bool


def is_constant(section: Section) -> bool:
    """Whether only the loader writes to it, if anyone does. It may hold tables of pointers."""
    return section.constant or section.name.startswith((".data.rel.ro", "__const"))


class Import(NamedTuple):
    """A symbol that the loader looks up."""

    name: str
    version: str | None = None
    library: str | None = None
    """The only module that may supply it, under Mach-O's two-level namespace."""


class Pointer(NamedTuple):
    """An address within the same module."""

    address: int
    is_resolver: bool = False
    """The loader calls this function, and uses the address that it returns (an IFUNC)."""


class Dependencies(NamedTuple):
    """How a module names itself and its libraries."""

    own_name: str | None
    needed: list[str]
    run_paths: list[str]


class DebugMapEntry(NamedTuple):
    """An object file that went into a Mach-O binary, and keeps its DWARF."""

    path: str
    modified: int
    functions: list[tuple[str, int, int]]
    """The name, address in the binary and size of each."""


class ObjectFile(ABC):
    """An executable, a library or a debug file, for one architecture."""

    path: str
    image: Image
    format: str
    arch: str
    address_size: int
    big_endian: bool
    build_id: bytes
    base_address: int
    """The file address that a report's load address corresponds to."""
    end_address: int
    sections: list[Section]
    is_program: bool
    """It is a process's main executable."""
    is_relocatable: bool
    """It has not been linked, so its addresses are not final."""
    position_dependent: bool
    stamp: Stamp | None = None
    """That of the file on disk when it was opened. None if it is in no file."""
    member: str | None = None
    """Its name in an archive."""
    modified = 0
    """When it was last written, in seconds."""
    plug_in: str | None = None
    """Who audits it, if its calls are described by a runtime's tables and not by DWARF."""
    patcher: str | None = None
    """The Python module of the plug-in that knows how it rewrites its own code, if it does."""
    is_linked_on_loading = False
    """It is relocatable, and yet runs as it is and may have a debug file, as a kernel's module."""
    variant: str | None = None
    """Such as `arm64e`, which a universal binary may hold beside plain `arm64`."""
    is_encrypted = False
    """Its code is not in the file as it runs, as in an app that came from the App Store."""
    _last_section: Section | None = None

    @property
    def slice_name(self) -> str:
        """What `--arch` calls it."""
        return self.variant or self.arch

    def address_of(self, name: str) -> int | None:
        """The address of a defined symbol of any kind."""
        return None

    def safepoints(self, function: int) -> list[int]:
        """The return addresses in a function at which a garbage collector may stop it."""
        return []

    def notices(self) -> list[str]:
        """What the user could do to get more out of this kind of file."""
        return []

    def import_slots(self) -> dict[str, list[int]]:
        """By symbol, the words that the loader fills with its address."""
        return {}

    def private_variable_at(self, address: int) -> int | None:
        """The size of the variable that starts there, if its symbol shows that it is private."""
        return None

    def debug_map(self) -> list[DebugMapEntry]:
        return []

    def code_modes(self) -> list[tuple[int, str]]:
        """On 32-bit Arm: where Arm code (`a`), Thumb code (`t`) and data (`d`) start."""
        return []

    def entry_values(self) -> list[int]:
        """On 32-bit Arm: the addresses of functions, with the lowest bit set for Thumb code."""
        return []

    def packed_pointers(self) -> list[tuple[int, int]]:
        """The place and value of each pointer that only a packed relocation shows."""
        return []

    def as_written(self, address: int) -> tuple[int, str | None]:
        """An address as other tools show it, and its section if it counts from one."""
        return address, None

    @property
    def is_native_module(self) -> bool:
        """Whether the system's loader maps such a file, so that a report may list it."""
        return not self.is_relocatable

    @property
    def has_code(self) -> bool:
        return any(s.executable and s.offset is not None for s in self.sections)

    def section_at(self, address: int) -> Section | None:
        section = self._last_section
        if section is None or not 0 <= address - section.address < section.size:
            found = (each for each in self.sections if 0 <= address - each.address < each.size)
            section = next(found, None)
            self._last_section = section or self._last_section
        return section

    def read(self, address: int, size: int) -> bytes:
        """The bytes at `address`; fewer than asked for where their section ends."""
        section = self.section_at(address)
        if section is None or section.offset is None:
            return b""
        skipped = address - section.address
        start = section.offset + skipped
        return self.image[start : start + min(size, section.size - skipped)]

    def stored_pointer(self, address: int) -> Pointer | None:
        word = self.read(address, self.address_size)
        value = int.from_bytes(word, "big" if self.big_endian else "little")
        return Pointer(value) if value else None

    @abstractmethod
    def has_section(self, name: str) -> bool:
        """Whether the file holds the bytes of the section with this ELF-style name."""

    @abstractmethod
    def section_view(self, name: str) -> View:
        """That section's bytes, inflated; empty if there is none."""

    def section_data(self, name: str) -> bytes:
        return self.section_view(name).whole()

    def is_compressed(self, name: str) -> bool:
        return False

    @abstractmethod
    def function_symbols(self) -> list[Symbol]: ...

    @abstractmethod
    def function_extents(self) -> list[AddressRange]:
        """Function bounds that the container records apart from symbols and unwind tables."""

    @abstractmethod
    def dependencies(self) -> Dependencies: ...

    @abstractmethod
    def exports(self) -> list[Symbol]: ...

    def exports_named(self, name: str) -> list[Symbol] | None:
        """None if the format has no quicker way to them than `exports`."""
        return None

    @abstractmethod
    def imported_names(self) -> list[str]: ...

    @abstractmethod
    def slot_value(self, address: int) -> Pointer | Import | None:
        """What the pointer at `address` holds once the module is loaded."""

    @abstractmethod
    def encoded_pointers(self) -> list[int] | None:
        """Addresses that the loader is given in some form other than a plain word in a section.

        None means that there are some, in a form that we do not read.
        """

    @abstractmethod
    def global_offset_table(self) -> int | None:
        """The base from which large-model code counts addresses."""

    def may_come_from(self, tool: bytes) -> bool:
        """Whether a compiler or linker has signed it, or its signatures cannot be read."""
        try:
            return tool in self.section_data(".comment")
        except DamagedDataError:
            return True

    @abstractmethod
    def may_fold_functions(self) -> bool:
        """Whether its linker is one that can merge identical functions."""
