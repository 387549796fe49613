"""Every instruction that a program executes: ELF under qemu-user, Mach-O under unicorn."""

import contextlib
import re
import resource
import subprocess
import tempfile
from pathlib import Path

from truth.images import load_elf, load_mach_o

TRIPLES = {
    "x86_64": "x86_64-linux-gnu",
    "arm64": "aarch64-linux-gnu",
    "x86": "i686-linux-gnu",
    "arm": "arm-linux-gnueabihf",
    "riscv64": "riscv64-linux-gnu",
    "s390": "s390x-linux-gnu",
}
QEMU = {
    "x86_64": ["qemu-x86_64", "-cpu", "max"],
    "arm64": ["qemu-aarch64", "-cpu", "max", "-L", "/usr/aarch64-linux-gnu"],
    "x86": ["qemu-i386", "-L", "/usr/i686-linux-gnu"],
    "arm": ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf"],
    "riscv64": ["qemu-riscv64", "-L", "/usr/riscv64-linux-gnu"],
    "s390": ["qemu-s390x", "-L", "/usr/s390x-linux-gnu"],
}
GCC = {arch: f"{triple}-gcc" for arch, triple in TRIPLES.items()} | {"x86_64": "gcc"}

# Preloaded, it copies the emulated process's memory map to descriptor 1.
_MAP_WRITER = """
#include <fcntl.h>
#include <unistd.h>
__attribute__((constructor)) static void write_map(void) {
  static char text[1 << 16];
  write(1, text, read(open("/proc/self/maps", O_RDONLY), text, sizeof text));
}
"""


def trace_elf(program, arch, environment=(), arguments=()):
    """The program's images and the addresses that it executed. It may end by crashing."""
    with tempfile.TemporaryDirectory() as scratch:
        writer, log = Path(scratch, "libmap.so"), Path(scratch, "log")
        compile_writer = [GCC[arch], "-w", "-shared", "-fPIC", "-xc", "-", "-o", writer]
        subprocess.run(compile_writer, input=_MAP_WRITER, text=True, check=True)
        settings = dict(environment)
        settings["LD_PRELOAD"] = f"{writer}:{settings.get('LD_PRELOAD', '')}"
        options = [f for name, value in settings.items() for f in ("-E", f"{name}={value}")]
        run = subprocess.run(
            [
                *QEMU[arch],
                *options,
                "-singlestep",
                "-d",
                "exec,nochain",
                "-D",
                log,
                program,
                *arguments,
            ],
            capture_output=True,
            text=True,
            cwd=scratch,
            timeout=300,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
        )
        addresses = [int(pc, 16) for pc in re.findall(r"\[\w+/(\w+)/", log.read_text())]
        starts = {}
        for start, path in re.findall(r"^(\w+)-\w+ \S+ \S+ \S+ \d+ +(/.*)$", run.stdout, re.M):
            if path != str(writer):
                starts.setdefault(path, int(start, 16))
    # A static program preloads nothing, and runs at the addresses in its file.
    images = [load_elf(path, start) for path, start in starts.items()] or [load_elf(program)]
    return images, addresses


def trace_mach_o(paths, arch, watch=None):
    """The same for a freestanding program and its libraries, whose imports are bound by name.

    `watch` is given the emulator at each entry to `sink`.
    """
    import lief
    import unicorn
    from unicorn import arm64_const, x86_const

    kind, mode, stack_pointer = {
        "arm64": (unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM, arm64_const.UC_ARM64_REG_SP),
        "x86_64": (unicorn.UC_ARCH_X86, unicorn.UC_MODE_64, x86_const.UC_X86_REG_RSP),
    }[arch]
    machine = unicorn.Uc(kind, mode)
    machine.mem_map(0x7000_0000, 1 << 20)
    machine.reg_write(stack_pointer, 0x700F_0008 if arch == "x86_64" else 0x700F_0000)
    owners = [lief.MachO.parse(str(path)) for path in paths]
    loaded = [(owner.at(0), 0x2_4000_0000 * n + 0x48000) for n, owner in enumerate(owners)]
    symbols = {s.name: s.value + slide for b, slide in loaded for s in b.exported_symbols}
    for binary, slide in loaded:
        for segment in binary.segments:
            if segment.name not in ("__PAGEZERO", "__LINKEDIT"):
                machine.mem_map(segment.virtual_address + slide, segment.virtual_size)
                machine.mem_write(segment.virtual_address + slide, bytes(segment.content))
        fixups = [(rebase.address, rebase.target + slide) for rebase in binary.relocations]
        fixups += [(binding.address, symbols[binding.symbol.name]) for binding in binary.bindings]
        for address, value in fixups:
            machine.mem_write(address + slide, value.to_bytes(8, "little"))
    addresses = []
    machine.hook_add(unicorn.UC_HOOK_CODE, lambda _, address, *__: addresses.append(address))
    if watch is not None:
        sink = symbols["_sink"]
        machine.hook_add(unicorn.UC_HOOK_CODE, lambda *_: watch(machine), begin=sink, end=sink)
    with contextlib.suppress(unicorn.UcError):  # The programs end in a trap.
        machine.emu_start(symbols["_main"], 0, count=1_000_000)
    images = [load_mach_o(path, *pair) for path, pair in zip(paths, loaded, strict=True)]
    return images, addresses
