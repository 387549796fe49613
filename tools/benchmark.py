"""Times callsites side by side with its peers, as whole processes, and prints the ratios.

    python tools/benchmark.py [--only PATTERN] [--runs N] CORPUS

CORPUS has `lua`, `sqlite` and `python` folders of cores and events, `jvm/core` and
`sqlite-clang22`. It may have `kernel-fs`, the modules under fs/ of a kernel's debug package.
The variable GDB may name a GDB. A `protoc` on the PATH should have symbols but no
DWARF, as conda-forge's has. `kernel` may hold an unpacked Debian `-dbg` package, a `panic.txt` of
that kernel and the `scripts` of its source. Rows whose peers are missing are left out.
"""

import argparse
import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import benchmark_inputs as inputs
from truth.building import LLVM, PROGRAMS, Toolchain
from truth.crashing import crash
from truth.images import system_debug_file

ROOT = Path(__file__).resolve().parents[1]
CALLSITES = str(Path(sys.executable).with_name("callsites"))
PYTHON = "/usr/bin/python3.11"
JDK = "/usr/lib/jvm/java-17-openjdk-amd64"
LIBJVM, CEPH = f"{JDK}/lib/server/libjvm.so", "/usr/bin/ceph-osd"
PEER_SECONDS = 25
API_LOOP = """
import sys
from callsites import Session
session = Session()
for line in open(sys.argv[1], "rb"):
    session.backtrace_report(line)
"""


class Row(NamedTuple):
    name: str
    ours: list
    peers: dict[str, list]
    is_warm: bool = False
    prepare: Callable[[], None] | None = None
    """Makes its input. It runs once, and only if one of its rows is wanted."""


def measure(command, cache):
    """Seconds, and the peak memory of the largest process in MB."""
    settings = os.environ | {"CALLSITES_CACHE_DIR": str(cache), "DEBUGINFOD_URLS": ""}
    stopwatch = settings["STOPWATCH"] = cache.with_name("stopwatch")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.NamedTemporaryFile("r") as figures:
        words = ["/usr/bin/time", "-q", "-f", "%M", "-o", figures.name, *map(str, command)]
        start = time.perf_counter()
        status = subprocess.run(words, env=settings, **quiet).returncode
        seconds = time.perf_counter() - start
        if status > 1:
            raise SystemExit(f"{command} ended with status {status}")
        if stopwatch.exists():
            seconds = float(stopwatch.read_text())
            stopwatch.unlink()
        return seconds, int(figures.read()) / 1024


def debuggers(program, core):
    gdb = [os.environ.get("GDB", "gdb"), "-nx", "-batch", "-iex", "set auto-load off"]
    gdb += ["-iex", "set debug-file-directory /usr/lib/debug", "-ex", "thread apply all bt"]
    return {
        "GDB": [*gdb, program, core],
        "LLDB": [LLVM / "lldb", "-x", "-b", "-c", core, program, "-o", "bt all"],
    }


def core_rows(corpus, scratch):
    for name, program, core in [
        ("JVM core", f"{JDK}/bin/java", corpus / "jvm/core"),
        ("python3.11 core", PYTHON, corpus / "python/100.core"),
        ("Lua core", "/usr/bin/lua5.4", corpus / "lua/100.core"),
        ("SQLite core", corpus / "sqlite-clang22", corpus / "sqlite/100.core"),
    ]:
        ours = [CALLSITES, "backtrace", core]
        eu_stack = {"eu-stack -s -i": ["eu-stack", "-s", "-i", f"--core={core}"]}
        for against, peers in ("", debuggers(program, core)), (", against eu-stack", eu_stack):
            yield Row(f"{name}, empty cache{against}", ours, peers)
            yield Row(f"{name}, warm{against}", ours, peers, True)
    # eu-stack takes minutes on such stacks. Against a tenth of the depth, 0.1 is linear growth.
    for way, depth in ("direct", 900_000), ("indirect", 100_000):
        cores = {each: scratch / f"{way}{each}.core" for each in (depth, depth // 10)}
        ours, shallow = ([CALLSITES, "backtrace", core] for core in cores.values())
        peer, write = {"the same, a tenth as deep": shallow}, partial(inputs.deep_cores, way, cores)
        yield Row(f"{depth:,} {way} calls deep", ours, peer, True, write)


def report_rows(corpus, scratch):
    for name, write in [
        ("10,000 CPython events", partial(inputs.varied_events, corpus / "python")),
        ("10,000 Lua events", partial(inputs.varied_events, corpus / "lua")),
        ("10,000 SQLite events", partial(inputs.varied_events, corpus / "sqlite")),
        ("20,000 protoc events", partial(inputs.protoc_events, shutil.which("protoc"))),
    ]:
        if "protoc" in name and not shutil.which("protoc"):
            continue
        events, addresses = (scratch / f"{name.split()[1]}.{end}" for end in ("events", "list"))
        write = partial(write, events, addresses)
        peer = {"llvm-symbolizer": fed(addresses, LLVM / "llvm-symbolizer", "--output-style=JSON")}
        for output in ("json", "same", "text"):
            ours = [CALLSITES, "backtrace", "--format", output, events]
            yield Row(f"{name}, {output}", ours, peer, True, write)
        yield Row(f"{name}, API", [sys.executable, "-c", API_LOOP, events], peer, True, write)
    data, script, log = scratch / "node.data", scratch / "node.script", scratch / "log"
    ours = [CALLSITES, "backtrace", "--format=folded", script]
    peer = {"perf script": ["perf", "script", "-i", data]}
    yield Row("A profile of node", ours, peer, True, partial(inputs.node_profile, data, script))
    ours = fed(log, CALLSITES, "backtrace", "--format=same", "-")
    write = partial(inputs.log_without_stacks, log)
    yield Row("50 MB of log", ours, {"c++filt": fed(log, "c++filt")}, True, write)


def fed(path, *command):
    return ["sh", "-c", 'exec "$@" <"$0"', path, *command]


def process_rows(scratch, exits):
    """Their time is that for which a thread stands still, on average."""
    stopwatch = scratch / "stopwatch.so"
    for name, arguments in ("200 threads", []), ("200 threads with a deadlock", ["deadlock"]):
        pid = scratch / f"crowd{len(arguments)}.pid"
        timed = ["sh", "-c", f'LD_PRELOAD={stopwatch} exec "$@" -p $(cat "$0")', pid]
        start = partial(inputs.waiting_crowd, exits, stopwatch, pid, *arguments)
        ours, peer = [*timed, CALLSITES, "backtrace"], {"eu-stack -p": [*timed, "eu-stack"]}
        yield Row(f"{name}, standing still", ours, peer, True, start)


def rows(corpus, scratch, exits):
    sqlite = corpus / "sqlite-clang22"
    yield from core_rows(corpus, scratch)
    yield from report_rows(corpus, scratch)
    yield from process_rows(scratch, exits)

    def statistics_of(path):
        return {
            "llvm-dwarfdump --statistics": [
                LLVM / "llvm-dwarfdump",
                "--statistics",
                system_debug_file(path),
            ]
        }

    for path in filter(os.path.exists, (LIBJVM, CEPH, PYTHON)):
        yield Row(f"`verify` {Path(path).name}", [CALLSITES, "verify", path], statistics_of(path))
    if modules := sorted(corpus.glob("kernel-fs/**/*.ko")):
        peer = {"llvm-dwarfdump --statistics": [LLVM / "llvm-dwarfdump", "--statistics", *modules]}
        yield Row("`verify` a kernel's fs/", [CALLSITES, "verify", corpus / "kernel-fs"], peer)
    peer = {"llvm-dwarfdump --verify": [LLVM / "llvm-dwarfdump", "--verify", sqlite]}
    yield Row("`verify` SQLite", [CALLSITES, "verify", sqlite], peer)
    for job in (["stats"], ["dump"], ["graph"], ["index"], ["diff", PYTHON]):
        yield Row(f"`{job[0]}` python3.11", [CALLSITES, *job, PYTHON], statistics_of(PYTHON))
    query = [CALLSITES, "graph", "--function", "Parse::do_call", LIBJVM]
    yield Row("`graph --function` libjvm.so", query, statistics_of(LIBJVM))
    Toolchain("gcc").compile(
        "runtimes", "-shared", "-fPIC", "bridge.c", "-o", scratch / "bridge.so"
    )
    core, _ = crash(scratch / "run", PYTHON, PROGRAMS / "runtimes/mixed.py", scratch / "bridge.so")
    peer = {"pystack": [Path(CALLSITES).with_name("pystack"), "core", "--native", core, PYTHON]}
    yield Row("Mixed stacks, warm", [CALLSITES, "backtrace", core], peer, True)
    for image in corpus.glob("kernel/usr/lib/debug/boot/vmlinux-*"):
        panic, script = corpus / "kernel/panic.txt", corpus / "kernel/scripts/decode_stacktrace.sh"
        decode = [CALLSITES, "backtrace", panic, "-d", corpus / "kernel"]
        peer = {script.name: ["sh", "-c", f"bash {script} {image} <{panic}"]}
        yield Row("Kernel panic, empty cache", decode, peer)
        yield Row("Kernel panic, warm", decode, peer, True)
    plain = ["env", f"PYTHONPATH={ROOT / 'src'}", sys.executable, "-m", "callsites"]
    for library in ROOT.glob(".venv/dotnet10/lib/dotnet/shared/*/*/System.Private.CoreLib.dll"):
        for job in ("gcinfo", "verify"):
            peer = {"the same, uncompiled": [*plain, job, library]}
            yield Row(f"`{job}` CoreLib", [CALLSITES, job, library], peer)


def race(row, peer, runs, cache):
    """Median figures of ours and of the peer. They take turns, as a machine's speed drifts."""
    ours, theirs = [], []
    while len(ours) < runs and sum(seconds for seconds, _ in theirs) < PEER_SECONDS:
        if not row.is_warm:
            shutil.rmtree(cache, ignore_errors=True)
        ours.append(measure(row.ours, cache))
        theirs.append(measure(peer, cache))
    return [[statistics.median(c) for c in zip(*each, strict=True)] for each in (ours, theirs)]


def shown(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.05 else f"{1000 * seconds:.2f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--runs", type=int, default=11)
    options, known, prepared = parser.parse_args(), {}, {None}
    print("| Job | callsites | Fastest peer | Its figures | Times as fast | Share of its memory |")
    print("|---|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as exits:
        cache = Path(folder, "cache")
        for row in rows(options.corpus.resolve(), Path(folder), exits):
            peers = {
                name: tuple(words) for name, words in row.peers.items() if shutil.which(words[0])
            }
            if re.search(options.only, row.name) and peers:
                if row.prepare not in prepared:
                    prepared.add(row.prepare)
                    row.prepare()
                # These first runs fill the system's cache of files, and ours.
                known |= {w: measure(w, cache) for w in peers.values() if w not in known}
                measure(row.ours, cache)
                peer = min(peers, key=lambda name: known[peers[name]])
                (seconds, size), (their_time, their_size) = race(
                    row, peers[peer], options.runs, cache
                )
                ours, theirs = (
                    f"{shown(seconds)}, {size:,.0f} MB",
                    f"{shown(their_time)}, {their_size:,.0f} MB",
                )
                ratios = f"{their_time / seconds:.1f} | {size / their_size:.0%}"
                print(f"| {row.name} | {ours} | {peer} | {theirs} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
