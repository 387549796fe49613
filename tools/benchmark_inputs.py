"""The inputs of the benchmark's backtraces. Each function writes the files that it is given."""

import json
import random
import re
import subprocess

from truth.building import PROGRAMS, Toolchain, run
from truth.crashing import crash

from callsites import Session

EVENTS = 10_000
LOG_BYTES = 50_000_000
_LOG_LINES = [
    "INFO  http: GET /v1/items/{n} 200 in {m} ms (trace 0x{a:016x})",
    "DEBUG pool: buffer 0x{a:012x} of {n} bytes went to worker #{m}",
    "DEBUG cache: miss for key {a:x} at 0x{n:08x}, flags=0x{m:x}",
    "WARN  db: retry #{m} of transaction 0x{a:x}: deadline exceeded (shard {n})",
    "INFO  gc: freed {n} objects in [0x{a:x}, 0x{a:x}+0x{n:x})",
    'INFO  audit: {{"user": {n}, "session": "0x{a:x}", "roles": ["read"]}}',
    "TRACE io: fd={m} offset=0x{n:x} crc={a:x} state={{open, dirty}}",
    "ERROR mail: no route to user{n}@example.org; handle 0x{a:012x}",
]


def varied_events(samples, events, addresses):
    """A recorded program's real stacks, as events, and as a list for a symboliser."""
    real, session = [], Session(cache=False)
    for core in sorted(samples.glob("*.core")):  # The recorded events have only a few frames.
        frames = session.backtrace_report(core).threads[0].frames
        rows = [{"instruction_addr": hex(f.address)} for f in frames[::-1] if f.kind == "physical"]
        real.append(json.loads(core.with_suffix(".event.json").read_text()))
        real[-1]["exception"]["values"][0]["stacktrace"]["frames"] = rows
    _write_varied(real, EVENTS, events, addresses)


def _write_varied(real, count, events_path, addresses_path):
    """Each is cut at a random depth, and each module that can move has a new address."""
    chance, can_move = random.Random(1), {}
    with open(events_path, "w") as events, open(addresses_path, "w") as addresses:
        for _ in range(count):
            event = json.loads(json.dumps(chance.choice(real)))
            frames = event["exception"]["values"][0]["stacktrace"]["frames"]
            del frames[chance.randint(len(frames) // 2 or 1, len(frames)) :]
            slide = chance.randrange(1 << 20) << 12
            rows = [int(frame["instruction_addr"], 16) for frame in frames]
            for image in event["debug_meta"]["images"]:
                start, path = int(image["image_addr"], 16), image["code_file"]
                if path not in can_move:
                    can_move[path] = "/" not in path or "EXEC" not in run("readelf", "-h", path)
                base, moved = (start, slide) if can_move[path] else (0, 0)
                image["image_addr"] = hex(start - moved)
                for frame, address in zip(frames, rows, strict=True):
                    if 0 <= address - start < image["image_size"]:
                        frame["instruction_addr"] = hex(address - moved)
                        print(path, hex(address - base), file=addresses)
            print(json.dumps(event), file=events)


def protoc_events(protoc, events, addresses):
    """20,000 events from the stacks that perf samples while protoc writes its code."""
    folder = events.parent
    fields = "".join(
        f"{kind} field{n} = {n};"
        for n, kind in enumerate(["string", "repeated int64", "map<string, M0>", "M1", "bytes"], 1)
    )
    messages = "".join(f"message M{n} {{{fields}}}\n" for n in range(600))
    (folder / "many.proto").write_text(f'syntax = "proto3";\n{messages}')
    outputs = [f"--{language}_out=." for language in ("cpp", "java", "python", "csharp")]
    _record(folder / "protoc.data", "--call-graph=dwarf", protoc, *outputs, "many.proto")
    script = run("perf", "script", "-i", folder / "protoc.data", "--no-inline", "-F", "ip,dso")
    stacks = [re.findall(r"(\w+) \((/.*)\)", sample) for sample in script.split("\n\n")]
    paths = sorted({path for stack in stacks for _, path in stack})
    starts = {path: 0x7F00_0000_0000 + (n << 28) for n, path in enumerate(paths)}
    images = [
        {
            "type": "elf",
            "code_file": path,
            "code_id": "".join(re.findall(r"Build ID: (\w+)", run("readelf", "-n", path))),
            "image_addr": hex(start),
            "image_size": 1 << 27,
        }
        for path, start in starts.items()
    ]
    real = []
    for stack in filter(None, stacks):
        # perf steps back from each return address.
        rows = [starts[path] + int(at, 16) + min(n, 1) for n, (at, path) in enumerate(stack)]
        frames = [{"instruction_addr": hex(address)} for address in reversed(rows)]
        exception = {"type": "SIGSEGV", "stacktrace": {"frames": frames}}
        real.append({"exception": {"values": [exception]}, "debug_meta": {"images": images}})
    _write_varied(real, 2 * EVENTS, events, addresses)


def node_profile(data, script):
    """About 2,000 samples, by frame pointers."""
    _record(data, "-g", "node", "--perf-basic-prof", PROGRAMS / "benchmarks/busy.js")
    script.write_text(run("perf", "script", "-i", data))


def _record(data, *words):
    run(
        "perf",
        "record",
        "-q",
        "-N",
        "-e",
        "cpu-clock:u",
        "-F1000",
        "-o",
        data,
        *words,
        cwd=data.parent,
    )


def log_without_stacks(path):
    chance = random.Random(1)
    with open(path, "w") as log:
        size = 0
        while size < LOG_BYTES:
            numbers = {"a": chance.getrandbits(47), "n": chance.getrandbits(20), "m": size % 97}
            line = chance.choice(_LOG_LINES).format(**numbers)
            size += log.write(f"2026-03-01T10:11:{size % 60:02}.{size % 1000:03}Z {line}\n")


def deep_cores(way, cores_by_depth):
    for depth, core in cores_by_depth.items():
        Toolchain("gcc").compile("benchmarks", "deep.c", "-o", core.with_suffix(""))
        crash(core.with_suffix(".run"), core.with_suffix(""), way, depth)[0].rename(core)


def waiting_crowd(exits, stopwatch, pid_file, *arguments):
    """Starts a process of 200 threads, which `exits` ends."""
    program = pid_file.with_suffix("")
    Toolchain("gcc").compile("benchmarks", "crowd.c", "-o", program)
    Toolchain("gcc").compile("benchmarks", "stopwatch.c", "-shared", "-fPIC", "-o", stopwatch)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    crowd = exits.enter_context(subprocess.Popen([program, *arguments], **pipes))
    crowd.stdout.readline()
    pid_file.write_text(str(crowd.pid))
