"""Which modules a Linux process had loaded, from its mappings or from the loader's own list."""

import os
import struct
from collections.abc import Callable
from typing import NamedTuple

from callsites.model import limits
from callsites.model.dump import DumpMemory, DumpModule
from callsites.model.errors import DamagedDataError
from callsites.model.report import Module
from callsites.objects import elf_headers as elf
from callsites.objects.base import ObjectFile

AT_PHDR, AT_EXECFN, _AT_SYSINFO_EHDR = 3, 31, 33
_DT_DEBUG = 21
_PAGE = 4096
_LONGEST_PATH = 4096
_LARGEST_VDSO = 1 << 20
_CROSS_ROOTS = {
    "arm64": "/usr/aarch64-linux-gnu",
    "arm": "/usr/arm-linux-gnueabihf",
    "riscv64": "/usr/riscv64-linux-gnu",
    "x86": "/usr/i686-linux-gnu",
}


class _Header(NamedTuple):
    size: int
    build_id: str | None


def _header_at(memory: DumpMemory, start: int) -> _Header | None:
    """Dumps keep the first page of each binary, for the sake of its build id."""
    page = memory.read(start, _PAGE)
    try:
        headers = elf.ElfHeaders(page, with_sections=False) if page.startswith(elf.MAGIC) else None
        loads = [s for s in headers.segments if s.type == elf.PT_LOAD] if headers else []
        if headers is None or not loads:
            return None
        size = max(s.address + s.memory_size for s in loads) - (loads[0].address & -_PAGE)
        return _Header(size, headers.build_id().hex() or None)
    except DamagedDataError:
        return None


def modules_from_mappings(
    mappings: list[tuple[int, int, int, str]], memory: DumpMemory, arch: str
) -> list[DumpModule]:
    groups: list[tuple[_Header | None, list[tuple[int, int, int, str]]]] = []
    for mapping in mappings:
        start, _, offset, path = mapping
        header, members = groups[-1] if groups else (None, [])
        # Several segments of a small binary map its first page.
        is_inside = bool(members) and start < (
            members[0][0] + header.size if header else members[-1][1] + 1
        )
        if members and members[0][3] == path and (offset or is_inside):
            members.append(mapping)
        elif not offset:
            groups.append((_header_at(memory, start), [mapping]))
    modules = []
    for header, members in groups:
        start, path = members[0][0], members[0][3].removesuffix(" (deleted)")
        regions = [memory.region_at(member[0]) for member in members]
        # gcore leaves out code. A binary that is only read as data is mapped in one piece.
        is_managed = path.endswith(".dll") or ("memfd:" in path and header is None)
        is_code = any(r and r.is_executable for r in regions) or (header and len(members) > 1)
        if is_code and not is_managed:
            size = header.size if header else members[-1][1] - start
            modules.append(
                DumpModule(Module(path, start, size, header and header.build_id, arch=arch))
            )
    return modules


def read_string(read: Callable[[int, int], bytes], address: int) -> str:
    return os.fsdecode(read(address, _LONGEST_PATH).partition(b"\0")[0])


def modules_from_link_map(
    program: ObjectFile, memory: DumpMemory, auxiliary: dict[int, int]
) -> list[DumpModule]:
    start = auxiliary.get(AT_PHDR, program.base_address) & -_PAGE
    bias, word = start - program.base_address, program.address_size
    header = _header_at(memory, start)
    own = Module(program.path, start, None, header and header.build_id, arch=program.arch)
    modules = [DumpModule(own)]

    def read(address: int, size: int) -> bytes:
        return memory.read(address, size) or program.read(address - bias, size)

    def words(address: int, count: int) -> tuple[int, ...]:
        data = memory.read(address, count * word).ljust(count * word, b"\0")
        return struct.unpack(f"<{count}{'Q' if word == 8 else 'I'}", data)

    dynamic = next((s for s in program.sections if s.name == ".dynamic"), None)
    tags = words(dynamic.address + bias, min(dynamic.size, _PAGE) // word) if dynamic else ()
    debug = dict(zip(tags[::2], tags[1::2], strict=False)).get(_DT_DEBUG, 0)
    link = words(debug, 2)[1]
    seen: set[int] = set()
    while link and link not in seen and len(seen) < limits.LINKED_MODULES:
        seen.add(link)
        start, name, _, link = words(link, 4)
        path, header = read_string(read, name), _header_at(memory, start)
        if "/" in path:
            module = Module(
                path, start, header and header.size, header and header.build_id, arch=program.arch
            )
            # The emulator hides from the program that its libraries lie under another root.
            root = _CROSS_ROOTS.get(program.arch)
            modules.append(
                DumpModule(module, also_at=(f"{root}/lib/{module.name}",) if root else ())
            )
    return modules


def vdso(memory: DumpMemory, auxiliary: dict[int, int], arch: str) -> list[DumpModule]:
    start = auxiliary.get(_AT_SYSINFO_EHDR)
    if not start:
        return []
    region = memory.region_at(start)
    size = min(region.end - start, _LARGEST_VDSO) if region else 2 * _PAGE
    return [DumpModule(Module("[vdso]", start, size, arch=arch), memory.read(start, size))]
