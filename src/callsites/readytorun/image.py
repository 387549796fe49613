"""ReadyToRun images: PE files with .NET's precompiled code. An address is an RVA."""

import struct
from functools import cached_property
from typing import Any

from callsites.model import limits
from callsites.model.addresses import AddressRange
from callsites.model.errors import DamagedDataError
from callsites.model.image import Image
from callsites.objects.base import Dependencies, Import, ObjectFile, Pointer, Section
from callsites.objects.opening import NotABinaryError, unread_format
from callsites.objects.symbols import Symbol
from callsites.objects.views import View
from callsites.readytorun import tables
from callsites.readytorun.metadata import NO_NAMES, Names, has_names
from callsites.readytorun.methods import Method, Methods

# The machine is XORed with a key for Windows, Linux, macOS, FreeBSD, NetBSD or SunOS.
_MACHINES = {
    machine ^ key: arch
    for machine, arch in ((0x8664, "x86_64"), (0xAA64, "arm64"))
    for key in (0, 0x7B79, 0x4644, 0xADC4, 0x1993, 0x1992)
}
_IMPORTS, _FUNCTIONS, _PLAIN_METHODS, _GENERIC_METHODS, _HOT_COLD = 101, 102, 103, 109, 120
_COMPONENT, _COMPOSITE_SECTIONS = 0x20, {115, 116}
_NEWEST_MAJOR = 16
_EXECUTABLE = 0x20000000
_BY_SIGNATURE, _BY_DEFINITION, _BY_REFERENCE, _HELPER = 0x13, 0x14, 0x15, 0x1A


class OtherKindError(DamagedDataError):
    """The file is sound, but is no ReadyToRun image that we read."""


class _NativeCodeError(OtherKindError):
    """The file has no .NET code at all."""


def read_objects(path: str, image: Image) -> list[ObjectFile]:
    """What `open_objects` gives for a PE file."""
    try:
        return [ReadyToRunImage(path, image)]
    except _NativeCodeError as error:
        raise unread_format(path, "a native Windows (PE) binary") from error
    except OtherKindError as error:
        remedy = "give an assembly that was published with PublishReadyToRun, on its own"
        raise NotABinaryError(path, str(error), remedy) from error


class PeFile:
    """A .NET assembly's sections and method names, whether or not it has precompiled code."""

    def __init__(self, image: Image) -> None:
        self.image = image[:]
        (header,) = self.unpack("I", 0x3C)
        signature, self.machine, count, optional_size, magic = self.unpack("4sHH12xH2xH", header)
        if signature != b"PE\0\0":
            raise OtherKindError("it is not a PE file")
        self.sections = []
        for number in range(count):
            row = self.unpack("8sIIII12xI", header + 24 + optional_size + 40 * number)
            name, size, address, stored, offset, flags = row
            if offset + min(size, stored) > len(image):
                raise DamagedDataError("it is cut short")
            name = name.rstrip(b"\0").decode("ascii", "replace")
            is_code = bool(flags & _EXECUTABLE)
            # A cell only ever leads to the one method that its signature names.
            self.sections.append(
                Section(
                    name, address, min(size, stored), offset, is_code, True, False, False, False
                )
            )
        (self.cli_header,) = self.unpack(
            "I", header + 24 + (112 if magic == 0x20B else 96) + 14 * 8
        )

    def unpack(self, fields: str, offset: int, data: bytes | None = None) -> tuple[Any, ...]:
        try:
            return struct.unpack_from(f"<{fields}", self.image if data is None else data, offset)
        except struct.error as error:
            raise DamagedDataError("it is cut short") from error

    @cached_property
    def memory(self) -> bytes:
        size = max((section.address + section.size for section in self.sections), default=0)
        if size > len(self.image) * limits.INFLATION_RATIO // 100 + (1 << 22):
            raise DamagedDataError("its sections lie too far apart")
        memory = bytearray(size)
        for section in self.sections:
            start = section.offset or 0
            memory[section.address : section.address + section.size] = self.image[
                start : start + section.size
            ]
        return bytes(memory)

    @cached_property
    def names(self) -> Names:
        return Names(self.image)


class ReadyToRunImage(ObjectFile):
    plug_in = "readytorun"

    def __init__(self, path: str, image: Image) -> None:
        self.pe = pe = PeFile(image)
        self.path, self.image, self.format, self.sections = path, image, "pe", pe.sections
        self.address_size, self.big_endian, self.build_id = 8, False, b""
        self.base_address, self.end_address = 0, len(pe.memory)
        self.is_program = self.is_relocatable = self.position_dependent = False
        self._tables = self._read_header()
        if pe.machine not in _MACHINES:
            raise OtherKindError(f"its code is for machine {pe.machine:#x}, not x64 or arm64")
        self.arch = _MACHINES[pe.machine]
        table = self._tables.get(_FUNCTIONS, (0, 0))
        self.code = Methods(pe.memory, table, self.gcinfo_version, self.arch == "arm64")

    @property
    def is_native_module(self) -> bool:
        return False

    def notices(self) -> list[str]:
        return [] if has_names() else [f"{self.path}: {NO_NAMES}"]

    def _read_header(self) -> dict[int, tuple[int, int]]:
        pe = self.pe
        if not pe.cli_header:
            if b"RTR_HEADER\0" in pe.image:
                raise OtherKindError("it is a composite image")
            raise _NativeCodeError("it is no .NET assembly")
        (header,) = pe.unpack("I", pe.cli_header + 64, pe.memory)
        if not header:
            raise OtherKindError("it is an IL-only assembly, with no precompiled code")
        signature, major, minor, flags, count = pe.unpack("4sHHII", header, pe.memory)
        if signature != b"RTR\0" or not 2 <= major <= _NEWEST_MAJOR:
            raise OtherKindError(f"its ReadyToRun format, {major}.{minor}, is not known")
        self.gcinfo_version = 4 if major >= 11 else 3 if (major, minor) >= (9, 3) else 2
        rows = [pe.unpack("III", header + 16 + 12 * n, pe.memory) for n in range(count)]
        found = {kind: (address, size) for kind, address, size in rows}
        if flags & _COMPONENT or _COMPOSITE_SECTIONS & found.keys():
            raise OtherKindError("it is part of a composite image")
        if _HOT_COLD in found:
            raise OtherKindError("its methods are split into hot and cold parts")
        return found

    @cached_property
    def _entries(self) -> tuple[dict[int, int | None], dict[int | bytes, int]]:
        """Tokens by runtime function; and runtime functions by token or, if generic, signature."""
        start, size = self._tables.get(_PLAIN_METHODS, (0, 0))
        functions: dict[int | bytes, int] = dict(
            tables.plain_methods(self.pe.memory[start : start + size])
        )
        tokens: dict[int, int | None] = {
            n: token for token, n in functions.items() if isinstance(token, int)
        }
        if _GENERIC_METHODS in self._tables:
            for token, signature, index in tables.generic_methods(
                self.pe.memory, self._tables[_GENERIC_METHODS][0]
            ):
                tokens[index], functions[signature] = token, index
        return tokens, functions

    @cached_property
    def methods(self) -> list[Method]:
        return self.code.grouped(self._entries[0])

    @cached_property
    def method_at(self) -> dict[int, Method]:
        return {method.start: method for method in self.methods}

    def name_of(self, method: Method) -> str:
        return (
            self.pe.names.method(method.token) if method.token else f"method at {method.start:#x}"
        )

    def function_symbols(self) -> list[Symbol]:
        return [
            Symbol(self.name_of(m), m.start, max(0, m.end - m.start), True) for m in self.methods
        ]

    def safepoints(self, function: int) -> list[int]:
        method = self.method_at.get(function)
        return [function + at for at in self.code.info(method.info_at).safepoints] if method else []

    def exports(self) -> list[Symbol]:
        return self.function_symbols()

    @cached_property
    def _import_tables(self) -> list[tuple[Any, ...]]:
        start, size = self._tables.get(_IMPORTS, (0, 0))
        return [
            self.pe.unpack("II3xBI", at, self.pe.memory)
            for at in range(start, start + size - 19, 20)
        ]

    def slot_value(self, address: int) -> Pointer | Import | None:
        memory = self.pe.memory
        for start, size, entry_size, signatures in self._import_tables:
            if 0 <= address - start < size and signatures:
                (at,) = self.pe.unpack(
                    "I", signatures + (address - start) // (entry_size or 8) * 4, memory
                )
                return self._imported(tables.Reader(memory, at))
        return None

    def _imported(self, signature: tables.Reader) -> Pointer | Import | None:
        kind, start = signature.fixed(1), signature.position
        if kind == _HELPER:
            return Import(f"runtime helper {signature.compressed():#x}")
        if kind == _BY_SIGNATURE:
            token = signature.method()
        elif kind in (_BY_DEFINITION, _BY_REFERENCE):
            table = tables.METHOD_DEF if kind == _BY_DEFINITION else tables.MEMBER_REF
            token = table + signature.compressed()
        else:
            return None
        functions = self._entries[1]
        index = functions.get(signature.data[start : signature.position], functions.get(token or 0))
        if index is not None and index < len(self.code.records):
            return Pointer(self.code.records[index][0])
        return Import(self.pe.names.method(token)) if token else None

    def has_section(self, name: str) -> bool:
        return False

    def section_view(self, name: str) -> View:
        return View(b"")

    def function_extents(self) -> list[AddressRange]:
        return []

    def dependencies(self) -> Dependencies:
        return Dependencies(None, [], [])

    def imported_names(self) -> list[str]:
        return []

    def encoded_pointers(self) -> None:
        return None

    def global_offset_table(self) -> None:
        return None

    def may_fold_functions(self) -> bool:
        return False
