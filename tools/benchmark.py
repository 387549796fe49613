"""Times callsites side by side with its peers, as whole processes, and prints the ratios.

    python tools/benchmark.py [--only PATTERN] [--runs N] CORPUS

CORPUS has `lua`, `sqlite` and `python` folders of cores and events, `jvm/core` and
`sqlite-clang22`. The variable GDB may name a GDB. Rows whose peers are missing are left out.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from truth.building import LLVM, PROGRAMS, Toolchain
from truth.crashing import crash
from truth.images import system_debug_file

from callsites import Session

ROOT = Path(__file__).resolve().parents[1]
CALLSITES = str(Path(sys.executable).with_name("callsites"))
PYTHON = "/usr/bin/python3.11"
JDK = "/usr/lib/jvm/java-17-openjdk-amd64"
LIBJVM, CEPH = f"{JDK}/lib/server/libjvm.so", "/usr/bin/ceph-osd"
EVENTS = 10_000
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


def measure(command, cache):
    """Seconds, and the peak memory of the largest process in MB."""
    settings = os.environ | {"CALLSITES_CACHE_DIR": str(cache), "DEBUGINFOD_URLS": ""}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.NamedTemporaryFile("r") as figures:
        words = ["/usr/bin/time", "-q", "-f", "%M", "-o", figures.name, *map(str, command)]
        start = time.perf_counter()
        status = subprocess.run(words, env=settings, **quiet).returncode
        seconds = time.perf_counter() - start
        if status > 1:
            raise SystemExit(f"{command} ended with status {status}")
        return seconds, int(figures.read()) / 1024


def debuggers(program, core):
    gdb = [os.environ.get("GDB", "gdb"), "-nx", "-batch", "-iex", "set auto-load off"]
    gdb += ["-iex", "set debug-file-directory /usr/lib/debug", "-ex", "thread apply all bt"]
    return {
        "GDB": [*gdb, program, core],
        "LLDB": [LLVM / "lldb", "-x", "-b", "-c", core, program, "-o", "bt all"],
    }


def varied_events(samples, scratch):
    """Real stacks, each cut at a random depth, with each module that can move at a new address."""
    chance = random.Random(1)
    real, session = [], Session(cache=False)
    for core in sorted(samples.glob("*.core")):  # The recorded events have only a few frames.
        frames = session.backtrace_report(core).threads[0].frames
        rows = [{"instruction_addr": hex(f.address)} for f in frames[::-1] if f.kind == "physical"]
        real.append(json.loads(core.with_suffix(".event.json").read_text()))
        real[-1]["exception"]["values"][0]["stacktrace"]["frames"] = rows
    paths = scratch / f"{samples.name}.events", scratch / f"{samples.name}.addresses"
    with open(paths[0], "w") as events, open(paths[1], "w") as addresses:
        for _ in range(EVENTS):
            event = json.loads(json.dumps(chance.choice(real)))
            frames = event["exception"]["values"][0]["stacktrace"]["frames"]
            del frames[chance.randint(len(frames) // 2, len(frames)) :]
            slide, rows = (
                chance.randrange(1 << 20) << 12,
                [int(f["instruction_addr"], 16) for f in frames],
            )
            for image in event["debug_meta"]["images"]:
                start = int(image["image_addr"], 16)
                moved = 0 if image["code_file"] == PYTHON else slide
                image["image_addr"] = hex(start - moved)
                for frame, address in zip(frames, rows, strict=True):
                    if 0 <= address - start < image["image_size"]:
                        frame["instruction_addr"] = hex(address - moved)
                        print(
                            image["code_file"], hex(address - start * bool(moved)), file=addresses
                        )
            print(json.dumps(event), file=events)
    symbolizer = ["sh", "-c", f"{LLVM}/llvm-symbolizer --output-style=JSON <{paths[1]}"]
    return paths[0], {"llvm-symbolizer": symbolizer}


def rows(corpus, scratch):
    sqlite = corpus / "sqlite-clang22"
    for name, program, core in [
        ("JVM core", f"{JDK}/bin/java", corpus / "jvm/core"),
        ("python3.11 core", PYTHON, corpus / "python/100.core"),
        ("Lua core", "/usr/bin/lua5.4", corpus / "lua/100.core"),
        ("SQLite core", sqlite, corpus / "sqlite/100.core"),
    ]:
        yield Row(f"{name}, empty cache", [CALLSITES, "backtrace", core], debuggers(program, core))
        yield Row(f"{name}, warm", [CALLSITES, "backtrace", core], debuggers(program, core), True)
    events, peer = varied_events(corpus / "python", scratch)
    for name, form in [("", "json"), (", written back", "same"), (", as text", "text")]:
        yield Row(
            f"10,000 events{name}", [CALLSITES, "backtrace", "--format", form, events], peer, True
        )
    yield Row("10,000 events, API", [sys.executable, "-c", API_LOOP, events], peer, True)
    for name in ("Lua", "SQLite"):
        events, peer = varied_events(corpus / name.lower(), scratch)
        yield Row(
            f"10,000 {name} events", [CALLSITES, "backtrace", "--format=json", events], peer, True
        )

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--runs", type=int, default=11)
    options, known = parser.parse_args(), {}
    print("| Job | callsites | Fastest peer | Its figures | Times as fast | Share of its memory |")
    print("|---|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache")
        for row in rows(options.corpus.resolve(), Path(folder)):
            peers = {
                name: tuple(words) for name, words in row.peers.items() if shutil.which(words[0])
            }
            if re.search(options.only, row.name) and peers:
                # These first runs fill the system's cache of files, and ours.
                known |= {w: measure(w, cache) for w in peers.values() if w not in known}
                measure(row.ours, cache)
                peer = min(peers, key=lambda name: known[peers[name]])
                (seconds, size), (their_time, their_size) = race(
                    row, peers[peer], options.runs, cache
                )
                ours, theirs = (
                    f"{seconds:.2f} s, {size:,.0f} MB",
                    f"{their_time:.2f} s, {their_size:,.0f} MB",
                )
                ratios = f"{their_time / seconds:.1f} | {size / their_size:.0%}"
                print(f"| {row.name} | {ours} | {peer} | {theirs} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
