"""From an address to the managed method that holds it, whether compiled ahead or at run time."""

import contextlib
import os
import struct
from bisect import bisect_right
from typing import NamedTuple

from callsites.debugfiles.finder import FileFinder
from callsites.model.errors import DamagedDataError, InputError
from callsites.objects.opening import binary_image
from callsites.process.memory import Process
from callsites.readytorun.gcinfo import GcInfo
from callsites.readytorun.image import PeFile
from callsites.readytorun.methods import Methods
from callsites.readytorun.tables import METHOD_DEF
from callsites.runtimes.dotnet.contract import Contract
from callsites.runtimes.protocol import linked

_MAP_SHIFTS = (49, 41, 33, 25, 17)
_DYNAMIC = 7
_HEADER_BYTES = 256
_LONGEST_METHOD, _LONGEST_INFO, _LONGEST_UNWIND, _MOST_FUNCLETS = 1 << 24, 1 << 16, 520, 1 << 16
_BUCKET, _MOST_BUCKETS = struct.Struct("<8Q"), 1 << 22


class Located(NamedTuple):
    descriptor: int
    start: int
    part_start: int
    """Of the funclet, if the address is in one."""
    unwind: bytes
    info_at: int
    """In `image` if there is one, and otherwise in the process."""
    base: int
    image: bytes | None


class Named(NamedTuple):
    name: str
    module: str | None
    token: int | None


class ManagedCode:
    def __init__(
        self, process: Process, contract: Contract, finder: FileFinder, notices: list[str]
    ) -> None:
        self._process = process
        self._contract = contract
        self._finder = finder
        self._notices = notices
        self._map = contract.constant("ExecutionManagerCodeRangeMapAddress")
        self._located: dict[int, Located | None] = {}
        self._files: dict[int, tuple[str, PeFile | None]] = {}
        self._images: dict[int, tuple[Methods, dict[int, int]]] = {}

    def at(self, address: int) -> Located | None:
        if address not in self._located:
            self._located[address] = None
            with contextlib.suppress(DamagedDataError):
                self._located[address] = self._locate(address)
        return self._located[address]

    def _locate(self, address: int) -> Located | None:
        field, level = self._contract.field, self._map
        for shift in _MAP_SHIFTS:
            level = level and self._process.word(level + 8 * (address >> shift & 255)) & ~1
        for fragment in linked(level, lambda at: field(at, "RangeSectionFragment.Next") & ~1):
            low, high = (
                field(fragment, f"RangeSectionFragment.{n}") for n in ("RangeBegin", "RangeEndOpen")
            )
            if low <= address < high:
                section = field(fragment, "RangeSectionFragment.RangeSection")
                base = field(section, "RangeSection.RangeBegin")
                if module := field(section, "RangeSection.R2RModule"):
                    return self._precompiled(address, base, module)
                heap = field(section, "RangeSection.HeapList")
                return self._jitted(address, base, heap) if heap else None
        return None

    def _precompiled(self, address: int, base: int, module: int) -> Located | None:
        file = self._file(module)[1]
        if file is None:
            return None
        if module not in self._images:
            self._images[module] = self._read_image(file, base, module)
        methods, descriptors = self._images[module]
        index = bisect_right(methods.records, (address - base, 1 << 32)) - 1
        if index < 0 or address - base >= methods.records[index][1]:
            return None
        part, _, unwind = methods.records[index]
        for start, _, own_unwind in reversed(
            methods.records[max(0, index - _MOST_FUNCLETS) : index + 1]
        ):
            if descriptor := descriptors.get(base + start):
                data, info = (
                    file.memory[unwind : unwind + _LONGEST_UNWIND],
                    methods.info_after(own_unwind),
                )
                return Located(descriptor, base + start, base + part, data, info, base, file.memory)
        return None

    def _read_image(self, file: PeFile, base: int, module: int) -> tuple[Methods, dict[int, int]]:
        contract, field = self._contract, self._contract.field
        info = field(module, "Module.ReadyToRunInfo")
        table = field(info, "ReadyToRunInfo.RuntimeFunctions") - base
        count = field(info, "ReadyToRunInfo.NumRuntimeFunctions", 4)
        methods = Methods(
            file.memory, (table, 12 * count), contract.constant("GCInfoVersion"), False
        )
        owner = field(info, "ReadyToRunInfo.CompositeInfo")
        buckets = field(
            owner + contract.offset("ReadyToRunInfo.EntryPointToMethodDescMap"), "HashMap.Buckets"
        )
        data = self._process.read(
            buckets + _BUCKET.size, _BUCKET.size * min(self._process.word(buckets), _MOST_BUCKETS)
        )
        rows = _BUCKET.iter_unpack(data[: len(data) & -_BUCKET.size])
        return methods, {
            row[n]: row[n + 4] * 2 % 2**64 for row in rows for n in range(4) if row[n] > 1
        }

    def _jitted(self, address: int, base: int, heap: int) -> Located | None:
        contract, field, word = self._contract, self._contract.field, self._process.word
        origin = field(heap, "CodeHeapListNode.MapBase")
        offset = self._method_offset(field(heap, "CodeHeapListNode.HeaderMap"), address - origin)
        header = 0 if offset is None else word(origin + offset - 8)
        if offset is None or header <= contract.constant("StubCodeBlockLast"):
            return None
        records = header + contract.offset("RealCodeHeader.UnwindInfos")
        for n in range(min(field(header, "RealCodeHeader.NumUnwindInfos", 4), _MOST_FUNCLETS)):
            start, end, unwind = (base + word(records + 12 * n + at, 4) for at in (0, 4, 8))
            if start <= address < end:
                descriptor, info = (
                    field(header, f"RealCodeHeader.{n}") for n in ("MethodDesc", "GCInfo")
                )
                data = self._process.read(unwind, _LONGEST_UNWIND)
                return Located(descriptor, origin + offset, start, data, info, base, None)
        return None

    def _method_offset(self, nibbles: int, offset: int) -> int | None:
        """A word covers 256 bytes, a nibble each 32, unless it is itself a method's offset."""
        for index in range(offset >> 8, max(-1, (offset - _LONGEST_METHOD) >> 8), -1):
            word = self._process.word(nibbles + 4 * index, 4)
            if word & 15 > 8:
                return (word & ~15) + 4 * ((word & 15) - 9)
            for cell in reversed(range(8)):
                nibble = word >> 28 - 4 * cell & 15
                start = 256 * index + 32 * cell + 4 * (nibble - 1)
                if nibble and start <= offset:
                    return start
        return None

    def read(self, method: Located, address: int, size: int) -> bytes:
        if method.image is None:
            return self._process.read(address, size)
        return method.image[address - method.base : address - method.base + size]

    def gc_info(self, method: Located) -> GcInfo:
        version = self._contract.constant("GCInfoVersion")
        if method.image is not None:
            return GcInfo(method.image, method.info_at, version, False)
        return GcInfo(self._process.read(method.info_at, _LONGEST_INFO), 0, version, False)

    def _file(self, module: int) -> tuple[str, PeFile | None]:
        if module not in self._files:
            data = self._process.read(self._contract.field(module, "Module.Path"), 8192)
            path = data[: len(data) & -2].decode("utf-16-le", "replace").partition("\0")[0]
            self._files[module] = os.path.basename(path), self._open(path, module) if path else None
        return self._files[module]

    def _open(self, path: str, module: int) -> PeFile | None:
        """The headers have the build's hash as their time stamp, and a dump mostly keeps them."""
        loaded = self._process.read(self._contract.field(module, "Module.Base"), _HEADER_BYTES)
        places = self._finder.existing([path])
        if len(loaded) < _HEADER_BYTES and self._finder.guards(self._process.dump.is_remote):
            places = [place for place in places if self._finder.is_open_to_reports(place)]
        for found in places:
            with contextlib.suppress(InputError, DamagedDataError, OSError):
                file = PeFile(binary_image(found, os.stat(found)))
                if file.image[: len(loaded)] == loaded:
                    return file
        self._notices.append(f"{path}: this build of it was not found; add its folder with -d")
        return None

    def name(self, descriptor: int) -> Named:
        contract, field = self._contract, self._contract.field
        if field(descriptor, "MethodDesc.Flags", 2) & 7 == _DYNAMIC:
            text = self._process.read(field(descriptor, "DynamicMethodDesc.MethodName"), 1024)
            return Named(
                text.partition(b"\0")[0].decode("utf-8", "replace") or "dynamic method", None, None
            )
        index = field(descriptor, "MethodDesc.ChunkIndex", 1)
        chunk = (
            descriptor
            - contract.offset("MethodDescChunk.!")
            - index * contract.constant("MethodDescAlignment")
        )
        bits = contract.constant("MethodDescTokenRemainderBitCount") % 25
        low = field(descriptor, "MethodDesc.Flags3AndTokenRemainder", 2) & (1 << bits) - 1
        token = METHOD_DEF + (
            field(chunk, "MethodDescChunk.FlagsAndTokenRange", 2) << bits & 0xFFFFFF | low
        )
        module, file = self._file(
            field(field(chunk, "MethodDescChunk.MethodTable"), "MethodTable.Module")
        )
        return Named(
            file.names.method(token) if file else f"method {token:#010x}", module or None, token
        )
