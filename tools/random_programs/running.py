"""Runs a program along a route, and collects the trace, the log and the dump of that one run."""

import array
import os
import re
import resource
import subprocess
from pathlib import Path
from typing import NamedTuple

from truth.building import LLVM
from truth.crashing import gdb
from truth.tracing import QEMU

_SECONDS = 120
_EMULATOR = [*QEMU["arm64"], "-s", "262144"]


class Outcome(NamedTuple):
    memory_map: str
    errors: str
    trace: list[int]
    signal_return: int
    notes: list[int]
    core: Path | None


def _execute(command, folder, environment=(), dumps_core=False):
    def set_limits():
        hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (hard if dumps_core else 0, hard))
        if command[0] == _EMULATOR[0]:
            # This keeps the kernel's own core of a crashing qemu small.
            Path("/proc/self/coredump_filter").write_text("0")

    return subprocess.run(
        [str(word) for word in command],
        cwd=folder,
        env={"PATH": os.environ["PATH"], "DEBUGINFOD_URLS": "", **dict(environment)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_SECONDS,
        preexec_fn=set_limits,
    )


def _words(path):
    return array.array("Q", path.read_bytes()).tolist()


class Runner:
    """Runs one built program. Each run leaves its files in the folder that it is given."""

    def __init__(self, program, arch, support):
        self.program, self.arch, self.support = program, arch, support
        self._traced_ranges = self._all_but_loader() if arch == "arm64" else None

    def _all_but_loader(self):
        """The addresses for qemu to log. The loader executes a hundred times more than the rest."""
        memory_map = _execute([*_EMULATOR, self.program], self.program.parent).stdout
        spans = re.findall(r"^(\w+)-(\w+) .*/ld-[^/]*$", memory_map, re.M)
        if not spans:
            raise RuntimeError(f"{self.program} does not start under qemu")
        return f"0..{int(spans[0][0], 16) - 1:#x},0x{spans[-1][1]}..{2**63:#x}"

    def run(self, route, folder, ending):
        """`ending` is how the crash is reported: `core`, `glibc`, `asan` or `asan-unsymbolised`."""
        command = [self.program, "".join(map(str, route.choices))]
        if ending == "glibc":
            command.append("report")
        log = folder / "trace"
        if self.arch == "arm64":
            logging = ["-singlestep", "-d", "exec,nochain", "-dfilter", self._traced_ranges]
            command = [*_EMULATOR, *logging, "-D", log, *command]
        else:
            command = [self.support / "stepper", log, *command]
        done = _execute(command, folder, _asan_settings(ending), ending == "core")
        if not (folder / "notes").exists():
            raise RuntimeError(f"{self.program} does not start: {done.stderr}")
        trace = self._read_trace(log, route)
        signal_return, *notes = _words(folder / "notes")
        core = next(folder.glob("qemu_*.core" if self.arch == "arm64" else "core*"), None)
        return Outcome(done.stdout, done.stderr, trace, signal_return, notes, core)

    def _read_trace(self, log, route):
        if self.arch == "x86_64":
            return _words(log)
        trace = [int(pc, 16) for pc in re.findall(r"\[\w+/(\w+)/", log.read_text())]
        if route.crash == "null call":
            # qemu logs no instruction that it cannot fetch, so put it before the crash handler.
            handler = re.search(r"\[\w+/(\w+)/\S+ report_crash$", log.read_text(), re.M)
            if handler:
                del trace[trace.index(int(handler[1], 16)) :]
            trace.append(0)
        return trace


def _asan_settings(ending):
    if not ending.startswith("asan"):
        return {}
    options = f"handle_abort=1:handle_sigill=1:detect_leaks=0:symbolize={int(ending == 'asan')}"
    return {"ASAN_OPTIONS": options, "ASAN_SYMBOLIZER_PATH": str(LLVM / "llvm-symbolizer")}


def debugger_report(debugger, program, core):
    """What `gdb` or `lldb` prints when it opens a core and is asked for a backtrace."""
    if debugger == "gdb":
        return gdb(program, core, commands=["bt"])
    return _execute(
        [LLVM / "lldb", "-x", "-b", program, "-c", core, "-o", "bt"], core.parent
    ).stdout
