"""Builds and runs testdata/programs/kernel, and prints its stacks as the kernel would."""

import subprocess
from bisect import bisect_left
from pathlib import Path
from typing import NamedTuple

from truth.building import PROGRAMS

RELEASE = "6.1.0-small"
_FLAGS = ["-O2", "-g", "-fno-pie", "-fno-omit-frame-pointer", "-fcf-protection=none"]
_FLAGS += ["-mindirect-branch=thunk-extern", "-mfunction-return=thunk-extern"]
_FLAGS += ["-pg", "-mfentry", "-mrecord-mcount"]


def _output(*words):
    run = subprocess.run(words, cwd=PROGRAMS / "kernel", check=True, stdout=subprocess.PIPE)
    return run.stdout.decode()


def _symbols(path):
    rows = [line.split() for line in _output("nm", "-n", "--defined-only", path).splitlines()]
    return [(int(address, 16), name) for address, kind, name in rows if kind in "tT"]


class Run(NamedTuple):
    rows: list[str]
    functions: list[str]
    """All that ran, innermost first."""

    def log(self, heading="Kernel panic - not syncing: test", release=RELEASE):
        lines = [heading, f"CPU: 0 PID: 7 Comm: sh Not tainted {release} #1", "Call Trace:"]
        lines += [" <TASK>", *(f" {row}" for row in self.rows), " </TASK>"]
        return "".join(f"[    1.000000] {line}\n" for line in lines)


class SmallKernel:
    """`vmlinux` and `demo_one.ko` in a folder, and beside that a program with both linked in."""

    def __init__(self, work, *defines):
        self.folder = Path(work, "build")
        self.image, self.module = self.folder / "vmlinux", self.folder / "demo-one.ko"
        self._running, kernel = work / "running", work / "kernel.o"
        self.folder.mkdir(parents=True)
        _output("gcc", *_FLAGS, *defines, "-c", "kernel.c", "-o", kernel)
        _output("gcc", *_FLAGS, "-c", "module.c", "-o", work / "module.o")
        _output("ld", "-r", "--build-id", work / "module.o", "-o", self.module)
        link = ["gcc", "-no-pie", "-Wl,--build-id,-T,tables.ld", kernel, "helpers.S"]
        _output(*link, "-o", self.image)
        _output(*link, work / "module.o", "-o", self._running)

    def run(self, scenario, is_patched=False):
        words = [scenario, "patched"] if is_patched else [scenario]
        addresses, *ran = _output(self._running, *words).splitlines()
        running, rows = _symbols(self._running), []
        for address in (int(word, 16) for word in addresses.split()):
            start, name = running[bisect_left(running, (address,)) - 1]
            is_own = not name.startswith("demo_")
            symbols = _symbols(self.image if is_own else self.module)
            in_file = next(at for at, each in symbols if each == name)
            size = min(at for at, _ in symbols if at > in_file) - in_file
            rows.append(
                f"{name}+{address - start:#x}/{size:#x}" + ("" if is_own else " [demo_one]")
            )
        return Run(rows, [*reversed(ran), "main"])
