"""Linux ELF cores, as the kernel, gcore and qemu write them."""

import os
import struct
from collections.abc import Callable

from callsites.dumps.loaded import (
    AT_EXECFN,
    modules_from_link_map,
    modules_from_mappings,
    read_string,
    vdso,
)
from callsites.isa.protocol import instruction_set
from callsites.model.crash import Fault
from callsites.model.dump import Dump, DumpMemory, DumpThread, Region
from callsites.model.errors import DamagedDataError, InputError
from callsites.model.image import Image
from callsites.model.signals import linux_signal, read_siginfo
from callsites.objects.base import ObjectFile
from callsites.objects.elf_headers import PT_LOAD, ElfHeaders

ProgramFinder = Callable[[list[str], str], ObjectFile | None]
"""Given the paths that a program may have, and its architecture."""

_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE = 1, 3, 6, 0x46494C45
_NT_SIGINFO, _NT_ARM_SVE = 0x53494749, 0x405
_PF_X, _PF_W = 1, 2
_VECTOR_LENGTH = 46  # arm64's VG: how many 8-byte words an SVE vector has.
_COMMAND_BYTES = 80


KERNEL_DUMP_READER = "callsites.kernel.vmcore"


class OtherKindOfDump(Exception):  # noqa: N818
    """The dump is not that of a process. The `read_report` of a plug-in makes a report of it."""

    def __init__(self, plug_in: str) -> None:
        self.plug_in = plug_in


def read_core(name: str, image: Image, find_program: ProgramFinder) -> Dump:
    headers = ElfHeaders(image, with_sections=False)
    isa = instruction_set(headers.arch)
    if isa is None or headers.big_endian:
        raise InputError(name, f"{headers.arch} stacks cannot be walked", "give GDB's `bt` of it")
    loads = [segment for segment in headers.segments if segment.type == PT_LOAD]
    memory = DumpMemory(
        image,
        ((s.address, s.file_size, s.offset) for s in loads),
        (
            Region(
                s.address, s.address + s.memory_size, bool(s.flags & _PF_W), bool(s.flags & _PF_X)
            )
            for s in loads
        ),
    )
    threads: list[DumpThread] = []
    signals: list[int] = []
    notes: dict[int, bytes] = {}
    # A signal number, then the thread's id, and after its times the registers.
    status = headers.layout(f"12xH2x2WI12x8W{len(isa.ABI.core_order.split())}W")
    for note in headers.notes():
        if (
            note.owner == b"CORE"
            and note.type == _NT_PRSTATUS
            and len(note.data) >= struct.calcsize(status)
        ):
            fields = struct.unpack_from(status, note.data)
            signals.append(fields[0])
            threads.append(DumpThread(fields[3], isa.ABI.numbered(isa.ABI.core_order, fields[12:])))
        elif note.owner in (b"VMCOREINFO", b"QEMU"):
            raise OtherKindOfDump(KERNEL_DUMP_READER)
        elif note.owner == b"CORE":
            notes.setdefault(note.type, note.data)  # GDB writes a signal's record for each thread.
        elif (
            (note.owner, note.type) == (b"LINUX", _NT_ARM_SVE) and threads and any(note.data[8:10])
        ):
            # Its header has two sizes of four bytes, and then the vector's length in bytes.
            threads[-1].registers[_VECTOR_LENGTH] = int.from_bytes(note.data[8:10], "little") // 8
    if not threads:
        is_cut = any(s.offset + s.file_size > len(image) for s in headers.segments)
        raise DamagedDataError(
            "it is cut short before its threads" if is_cut else "it has no threads"
        )
    threads[0] = threads[0]._replace(crashed=True)

    pairs = notes.get(_NT_AUXV, b"")
    auxiliary = dict(
        struct.iter_unpack(headers.layout("WW"), pairs[: len(pairs) & -2 * headers.address_size])
    )
    notices = []
    if memory.missing_bytes > 0:
        notices.append(
            f"{name}: it lacks its last {memory.missing_bytes:,} bytes, so stacks may end early"
        )
    modules = modules_from_mappings(
        _mappings(headers, notes.get(_NT_FILE, b"")), memory, headers.arch
    )
    # The process's record ends with four ids, its name in 16 bytes, and its command line.
    process = notes.get(_NT_PRPSINFO, b"")
    pid = int.from_bytes(process[-_COMMAND_BYTES - 32 : -_COMMAND_BYTES - 28], "little") or None
    command_line = process[-_COMMAND_BYTES:].partition(b"\0")[0]
    if not modules:  # qemu lists no files.
        command = command_line.partition(b" ")[0]
        paths = list(
            filter(
                None, [read_string(memory.read, auxiliary.get(AT_EXECFN, 0)), os.fsdecode(command)]
            )
        )
        paths += [os.path.join(os.path.dirname(name), os.path.basename(path)) for path in paths]
        program = find_program(paths, headers.arch)
        if program is None:
            wanted = f"the program, {paths[0]}," if paths else "the program"
            notices.append(
                f"{name}: it lists no files, and {wanted} was not found; name it with --exe"
            )
        else:
            modules = modules_from_link_map(program, memory, auxiliary)
    modules += vdso(memory, auxiliary, headers.arch)
    fault = read_siginfo(notes.get(_NT_SIGINFO, b""), headers.address_size, pid)
    if fault.signal != linux_signal(signals[0]):
        fault = Fault(linux_signal(signals[0]))
    shown = command_line.decode(errors="backslashreplace").rstrip()
    shown += "..." if len(command_line) >= _COMMAND_BYTES - 1 else ""
    dump = Dump(name, headers.arch, threads, modules, memory, fault, notices, auxiliary)
    return dump._replace(pid=pid, command=shown or None)


def _mappings(headers: ElfHeaders, note: bytes) -> list[tuple[int, int, int, str]]:
    """The start, end, file offset and path of each mapped file."""
    word = headers.address_size
    count, page_size = (
        struct.unpack_from(headers.layout("WW"), note) if len(note) >= 2 * word else (0, 0)
    )
    names_at = (2 + 3 * count) * word
    if not count or names_at > len(note):
        return []
    rows = struct.iter_unpack(headers.layout("WWW"), note[2 * word : names_at])
    return [
        (start, end, page * page_size, os.fsdecode(path))
        for (start, end, page), path in zip(rows, note[names_at:].split(b"\0"), strict=False)
    ]
