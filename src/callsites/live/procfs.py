"""What /proc says about a process: its threads, its mappings, and where their files are."""

import os
import struct
from typing import NamedTuple

from callsites.dumps.loaded import modules_from_mappings, vdso
from callsites.isa.protocol import instruction_set
from callsites.model.crash import Fault
from callsites.model.dump import Dump, DumpMemory, DumpModule, DumpThread, Region
from callsites.model.errors import InputError
from callsites.model.image import Image
from callsites.objects.elf_headers import ElfHeaders

_DELETED = " (deleted)"
_HEADER_BYTES = 4096
_LONGEST_COMMAND = 4096
ADDRESS_SPACE = (1 << 63) - 1


class ThreadStatus(NamedTuple):
    """A thread, as its `status` file describes it."""

    id: int
    own_id: int
    """As the process knows it, which differs in a container. Its locks hold such ids."""
    name: str
    state: str
    sleeps: int
    """How often it has left the processor of its own accord."""
    tracer: int

    @property
    def has_ended(self) -> bool:
        return self.state in "ZX"


class Mapping(NamedTuple):
    """A line of `maps`."""

    start: int
    end: int
    permissions: str
    offset: int
    path: str


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _status(folder: str) -> dict[str, str]:
    lines = read_file(f"{folder}/status").decode(errors="backslashreplace").split("\n")
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def task_ids(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def read_task(pid: int, task: int) -> ThreadStatus | None:
    """None if it is gone."""
    try:
        status = _status(f"/proc/{pid}/task/{task}")
    except (FileNotFoundError, ProcessLookupError):
        return None
    sleeps = int(status["voluntary_ctxt_switches"])
    own_id = int(status.get("NSpid", str(task)).split()[-1])
    return ThreadStatus(
        task, own_id, status["Name"], status["State"][0], sleeps, int(status["TracerPid"])
    )


def running_tasks(pid: int) -> list[ThreadStatus]:
    tasks = (read_task(pid, task) for task in task_ids(pid))
    return [task for task in tasks if task is not None and not task.has_ended]


class LiveProcess:
    """The layout of a process at one moment. To read it needs no leave to trace the process."""

    def __init__(self, pid: int, task: int) -> None:
        """`task` is a thread that still runs. An ended main thread no longer shows the memory."""
        self.name = f"process {pid}"
        self.folder = f"/proc/{task}"
        self.mappings = [_mapping(line) for line in read_file(f"{self.folder}/maps").splitlines()]
        if not self.mappings:
            raise InputError(self.name, "it is a thread of the kernel", "give a program's id")
        with open(f"{self.folder}/exe", "rb") as program:
            self.headers = ElfHeaders(program.read(_HEADER_BYTES), with_sections=False)
        isa = instruction_set(self.headers.arch)
        if isa is None or self.headers.big_endian:
            cause = f"{self.headers.arch} stacks cannot be walked"
            raise InputError(self.name, cause, "give GDB's `bt` of it")
        self.abi = isa.ABI

    def dump(self, threads: list[DumpThread], memory: Image, notices: list[str]) -> Dump:
        """`memory` is sliced by address."""
        arch, status = self.headers.arch, _status(self.folder)
        readable = [m for m in self.mappings if "r" in m.permissions and m.end <= ADDRESS_SPACE]
        stored = DumpMemory(
            memory,
            [(each.start, each.end - each.start, each.start) for each in readable],
            [
                Region(m.start, m.end, "w" in m.permissions, "x" in m.permissions)
                for m in self.mappings
            ],
        )
        # Merely to read a device's memory can act.
        files = [
            (each.start, each.end, each.offset, each.path)
            for each in self.mappings
            if each.path.startswith("/") and not each.path.startswith("/dev/")
            if "p" in each.permissions or "x" in each.permissions
        ]
        auxiliary = dict(
            struct.iter_unpack(self.headers.layout("WW"), read_file(f"{self.folder}/auxv"))
        )
        starts = {each.start: each for each in self.mappings}
        modules = [
            self._located(each, starts[each.module.load_address or 0])
            for each in modules_from_mappings(files, stored, arch)
        ]
        modules += vdso(stored, auxiliary, arch)
        pid = int(status.get("NStgid", status["Tgid"]).split()[-1])
        command = read_file(f"{self.folder}/cmdline")[:_LONGEST_COMMAND].replace(b"\0", b" ")
        jit_map = f"{self.folder}/root/tmp/perf-{pid}.map"
        return Dump(
            self.name, arch, threads, modules, stored, Fault(), notices, auxiliary
        )._replace(
            pid=pid,
            command=command.decode(errors="backslashreplace").rstrip() or None,
            jit_map=jit_map if os.path.isfile(jit_map) else None,
        )

    def _located(self, entry: DumpModule, first: Mapping) -> DumpModule:
        """A module with the ways to its very file, if its path leads elsewhere from here."""
        module, inside = entry.module, f"{self.folder}/root{entry.module.path}"
        if not first.path.endswith(_DELETED):
            if _is_same_file(inside, module.path):
                return entry
            places = [inside]
        else:  # Any user may open `exe`, but only root the others.
            is_program = os.readlink(f"{self.folder}/exe") == first.path
            places = [f"{self.folder}/exe"] if is_program else []
        places.append(f"{self.folder}/map_files/{first.start:x}-{first.end:x}")
        # Without an id, another file at that path could not be told from it.
        module = module if module.build_id else module._replace(path=module.name)
        return DumpModule(module, also_at=tuple(places))


def foreign_root(pid: int) -> str | None:
    """The root folder of a process that has another than ours, as one in a container has."""
    root = f"/proc/{pid}/root"
    return root if os.path.isdir(root) and not _is_same_file(root, "/") else None


def _is_same_file(path: str, other: str) -> bool:
    try:
        return os.path.samefile(path, other)
    except OSError:
        return False


def _mapping(line: bytes) -> Mapping:
    span, permissions, offset, _, _, *path = line.split(None, 5)
    start, end = (int(each, 16) for each in span.split(b"-"))
    name = os.fsdecode(path[0].replace(b"\\012", b"\n")) if path else ""
    return Mapping(start, end, permissions.decode(), int(offset, 16), name)
