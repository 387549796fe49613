"""Minidumps, as Breakpad, Crashpad and LLDB write them."""

import re
import struct
import uuid
from collections.abc import Iterator
from typing import Any

from callsites.dumps.loaded import vdso
from callsites.isa.protocol import instruction_set
from callsites.model import limits
from callsites.model.crash import Fault
from callsites.model.dump import Dump, DumpMemory, DumpModule, DumpThread, Region
from callsites.model.errors import DamagedDataError, InputError
from callsites.model.image import Image
from callsites.model.report import Module
from callsites.model.signals import linux_fault

_THREADS, _MODULES, _MEMORY, _EXCEPTION, _SYSTEM, _MEMORY_64 = 3, 4, 5, 6, 7, 9
_MEMORY_INFO, _THREAD_NAMES, _LINUX_AUXV, _LINUX_MAPS = 16, 24, 0x47670008, 0x47670009
_LINUX_STATUS, _LINUX_COMMAND = 0x47670004, 0x47670006
_VERSION = 0xA793
_MACH_EXCEPTIONS = {
    1: "EXC_BAD_ACCESS",
    2: "EXC_BAD_INSTRUCTION",
    3: "EXC_ARITHMETIC",
    6: "EXC_BREAKPOINT",
}
_MACH_ACCESS_CODES = {1: "KERN_INVALID_ADDRESS", 2: "KERN_PROTECTION_FAILURE"}
_LINUX_SYSTEMS = (0x8201, 0x8203)
_WINDOWS_SYSTEMS = (0, 1, 2, 3)
_COMMITTED, _PAGE_WRITABLE, _PAGE_EXECUTABLE = 0x1000, 0xCC, 0xF0
_ARM64 = ("arm64", 8, " ".join([*(f"x{n}" for n in range(31)), "sp", "pc"]))
# By processor: our name for it, and the offset and order of the registers in a context.
_CONTEXTS = {
    0: ("x86", 0x9C, "edi esi ebx edx ecx eax ebp pc - - esp"),
    5: ("arm", 4, " ".join([*(f"r{n}" for n in range(13)), "sp", "lr", "pc"])),
    9: ("x86_64", 0x78, "rax rcx rdx rbx rsp rbp rsi rdi r8 r9 r10 r11 r12 r13 r14 r15 pc"),
    12: _ARM64,
    0x8003: _ARM64,
}


class _Streams:
    def __init__(self, image: Image) -> None:
        self.image = image
        count, directory = struct.unpack("<II", image[8:16])
        rows = self.rows("III", directory, count)
        self._places = {kind: (offset, size) for kind, size, offset in rows if size}

    def rows(self, fields: str, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        """As many as the file holds."""
        size = struct.calcsize(f"<{fields}")
        data = self.image[offset : offset + count * size]
        return struct.iter_unpack(f"<{fields}", data[: len(data) - len(data) % size])

    def data(self, kind: int) -> bytes:
        offset, size = self._places.get(kind, (0, 0))
        return self.image[offset : offset + size]

    def listed(self, kind: int, fields: str) -> Iterator[tuple[Any, ...]]:
        """The rows of a stream that starts with their count. Some writers pad that to 8 bytes."""
        offset, size = self._places.get(kind, (0, 0))
        count = int.from_bytes(self.data(kind)[:4], "little")
        is_padded = size == 8 + count * struct.calcsize(f"<{fields}")
        return self.rows(fields, offset + (8 if is_padded else 4), count)

    def string(self, offset: int) -> str:
        size = min(int.from_bytes(self.image[offset : offset + 4], "little"), 1 << 16)
        return (
            self.image[offset + 4 : offset + 4 + size].decode("utf-16-le", "replace").rstrip("\0")
        )


def minidump_extent(start: Image) -> int:
    """How far the minidump that starts so may reach. Its directory may come last."""
    return limits.DUMP_BYTES if struct.unpack("<H", start[4:6])[0] == _VERSION else 0


def read_minidump(name: str, image: Image) -> Dump:
    streams = _Streams(image)
    processor, system = struct.unpack_from("<H18xI", streams.data(_SYSTEM))
    if system in _WINDOWS_SYSTEMS:
        cause = "it is from Windows, whose unwind tables and PDB files are not read"
        raise InputError(name, cause, "open it with WinDbg or minidump-stackwalk")
    arch, registers_at, order = _CONTEXTS.get(processor, (f"processor {processor}", 0, ""))
    isa = instruction_set(arch)
    if isa is None:
        raise InputError(name, f"{arch} stacks cannot be walked", "give minidump-stackwalk's JSON")
    word = "Q" if isa.ABI.word == 8 else "I"

    def registers(context: int) -> dict[int, int]:
        values = next(streams.rows(word * len(order.split()), context + registers_at, 1), ())
        return isa.ABI.numbered(order, values) if context else {}

    crashed, fault, context = None, Fault(), 0
    if len(exception := streams.data(_EXCEPTION)) >= 168:
        crashed, number, code, address, context = struct.unpack_from("<I4xIi8xQ132xI", exception)
        fault = _fault(system, number, code, address % 256**isa.ABI.word)
    names = {thread: streams.string(at) for thread, at in streams.listed(_THREAD_NAMES, "IQ")}
    rows = list(streams.listed(_THREADS, "I20xQII4xI"))
    # The crashed thread's own context may be that of the handler that wrote the dump.
    threads = [
        DumpThread(
            n,
            registers(context if n == crashed and context else own),
            names.get(n) or None,
            n == crashed,
        )
        for n, *_, own in rows
    ]
    if not threads:
        raise DamagedDataError("it has no threads")
    stored = [*(tuple(row[1:4]) for row in rows), *_stored_memory(streams)]
    memory = DumpMemory(image, _without_overlaps(stored), _regions(streams))
    pairs = streams.data(_LINUX_AUXV)
    auxiliary = dict(struct.iter_unpack(f"<2{word}", pairs[: len(pairs) & -2 * isa.ABI.word]))
    kernel = [each for each in vdso(memory, auxiliary, arch) if each.image]
    modules = [
        m
        for m in _modules(streams, arch)
        if all(m.module.load_address != k.module.load_address for k in kernel)
    ]
    notices = []
    if memory.missing_bytes > 0:
        notices.append(f"{name}: it is cut short, so stacks may end early")
    threads.sort(key=lambda thread: not thread.crashed)
    pid = re.search(rb"^Pid:\s+(\d{1,9})", streams.data(_LINUX_STATUS), re.M)
    command = streams.data(_LINUX_COMMAND)[: limits.STRING_BYTES].replace(b"\0", b" ").strip()
    dump = Dump(name, arch, threads, modules + kernel, memory, fault, notices, auxiliary, True)
    return dump._replace(
        pid=int(pid[1]) if pid else None, command=command.decode(errors="backslashreplace") or None
    )


def _fault(system: int, number: int, code: int, address: int) -> Fault:
    if system in _LINUX_SYSTEMS:
        return linux_fault(number, code or None, address)  # Some writers leave the code at zero.
    name = _MACH_EXCEPTIONS.get(number)
    if name == "EXC_BAD_ACCESS" and code in _MACH_ACCESS_CODES:
        return Fault(name, _MACH_ACCESS_CODES[code], address)
    return Fault(name)


def _stored_memory(streams: _Streams) -> Iterator[tuple[Any, ...]]:
    yield from streams.listed(_MEMORY, "QII")
    data = streams.data(_MEMORY_64)
    count, offset = struct.unpack_from("<QQ", data) if data else (0, 0)
    for address, size in struct.iter_unpack("<QQ", data[16 : 16 + 16 * count]):
        yield address, size, offset
        offset += size


def _without_overlaps(runs: list[tuple[Any, ...]]) -> Iterator[tuple[int, int, int]]:
    """A stack is often listed again among the memory."""
    reached = 0
    for address, size, offset in sorted(run for run in runs if run[2]):
        covered = max(0, reached - address)
        if covered < size:
            yield address + covered, size - covered, offset + covered
            reached = address + size


def _regions(streams: _Streams) -> list[Region]:
    lines = re.findall(
        rb"^([0-9a-f]{1,16})-([0-9a-f]{1,16}) .(.)(.)", streams.data(_LINUX_MAPS), re.M
    )
    if lines:
        return [
            Region(int(start, 16), int(end, 16), w == b"w", x == b"x") for start, end, w, x in lines
        ]
    data = streams.data(_MEMORY_INFO)
    first, stride = struct.unpack_from("<II", data) if data else (0, 0)
    offsets = range(first, len(data) - 39, max(stride, 40))
    return [
        Region(start, start + size, bool(access & _PAGE_WRITABLE), bool(access & _PAGE_EXECUTABLE))
        for start, size, state, access in (
            struct.unpack_from("<Q16xQII", data, at) for at in offsets
        )
        if state == _COMMITTED
    ]


def _modules(streams: _Streams, arch: str) -> Iterator[DumpModule]:
    for start, size, name_at, id_size, id_at in streams.listed(_MODULES, "QI8xI52xII24x"):
        record = streams.image[id_at : id_at + min(id_size, 1024)]
        module = Module(streams.string(name_at).replace("\\", "/"), start, size, arch=arch)
        if record.startswith(b"LEpB"):
            module = module._replace(build_id=record[4:].hex() if any(record[4:]) else None)
        elif record.startswith(b"RSDS") and len(record) >= 20:
            module = module._replace(debug_id=str(uuid.UUID(bytes_le=record[4:20])))
        yield DumpModule(module)
