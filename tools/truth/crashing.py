"""Real dumps of real crashes, and what the peers read in them."""

import os
import re
import resource
import subprocess
from pathlib import Path

from truth.building import LLVM, run
from truth.tracing import QEMU

PEER_ENVIRONMENT = ["env", "DEBUGINFOD_URLS="]


def kernel_writes_cores():
    """Into the folder in which a program runs, as opposed to a crash service."""
    pattern = Path("/proc/sys/kernel/core_pattern")
    is_allowed = resource.getrlimit(resource.RLIMIT_CORE)[1] != 0
    return pattern.exists() and is_allowed and re.fullmatch(r"core[^/]*\n", pattern.read_text())


def crash(folder, *command, arch="x86_64", environment=()):
    """The core of a run in a new `folder`, by the kernel or by qemu, and what the run printed."""
    folder.mkdir()
    emulator = [] if arch == "x86_64" else QEMU[arch]
    # A mask of 0 keeps the kernel's own core of a crashing qemu small.
    mask = "echo 0 >/proc/self/coredump_filter;" * bool(emulator)
    script = f'{mask} ulimit -c hard; ulimit -s 2048; exec "$@"'
    done = subprocess.run(
        ["bash", "-c", script, "-", *map(str, [*emulator, *command])],
        cwd=folder,
        env=os.environ | dict(environment),
        capture_output=True,
        text=True,
    )
    cores = list(folder.glob("qemu_*.core" if emulator else "core*"))
    assert cores, done
    return cores[0], done.stdout


def gdb(*arguments, commands):
    options = [word for command in commands for word in ("-ex", command)]
    program = os.environ.get("GDB", "gdb")
    return run(*PEER_ENVIRONMENT, program, "-nx", "-batch", *options, *arguments)


def lldb(folder, *arguments, commands):
    """The commands run once the program has crashed. It may then leave a core in `folder`."""
    options = [word for command in [*commands, "quit"] for word in ("-k", command)]
    debugger = [*PEER_ENVIRONMENT, LLVM / "lldb", "-x", "-b", "-o", "run", *options]
    with_cores = ["bash", "-c", 'ulimit -c hard; exec "$@"', "-"]
    return run(*with_cores, *debugger, "--", *arguments, cwd=folder)


def eu_stack(core):
    """Each thread's physical addresses, by its id."""
    command = [*PEER_ENVIRONMENT, "eu-stack", "-q", "-n", "0", f"--core={core}"]
    threads = subprocess.run(command, capture_output=True, text=True).stdout.split("TID ")[1:]
    return {
        int(text.partition(":")[0]): [int(a, 16) for a in re.findall(r"#\d+ +(0x\w+)", text)]
        for text in threads
    }
