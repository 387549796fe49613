"""Counts the erased frames that a tool puts back, in the right gap and order."""

import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import callsites

COLUMNS = {
    "gaps": "distinct pairs of a call and what ran below it",
    "erased": "functions that tail calls erased in them",
    "found": "those that the tool showed",
    "wrong": "frames shown that did not run, and gaps wrongly called certain",
    "silent": "gaps that miss a frame and do not say so",
    "noisy": "whole gaps that say a frame may be missing",
    "lost": "gaps to which the walk did not come",
}
_LONGEST_JUMP = 8  # Debuggers give the address after a jump.

# Each prints a core's frames as one line of JSON. Inlined frames are left out.
_GDB = """
for core in CORES:
    gdb.execute(f"core-file {core}", to_string=True)
    rows, frame = [], gdb.newest_frame()
    while frame is not None and len(rows) < 400:
        if frame.type() != gdb.INLINE_FRAME:
            rows.append((frame.type() == gdb.TAILCALL_FRAME, frame.pc()))
        frame = frame.older()
    print(json.dumps(rows))
"""
_LLDB = """
for core in CORES:
    rows, innermost = [], None
    for frame in lldb.debugger.CreateTarget(PROGRAM).LoadCore(core).GetThreadAtIndex(0):
        innermost = innermost or frame.GetPC()  # Only the first of inlined rows has the real pc.
        if frame.IsArtificial() or not frame.IsInlined():
            rows.append((frame.IsArtificial(), innermost))
            innermost = None
    print(json.dumps(rows), flush=True)
"""


def by_callsites(paths, is_likely):
    with callsites.Session(likely=is_likely) as session:
        return [
            callsites.to_json(session.backtrace_report(path))["threads"][0]["frames"]
            for path in paths
        ]


def by_debugger(debugger, program, cores):
    is_gdb = "gdb" in Path(debugger).name
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        names = f"import json\nPROGRAM, CORES = {program!r}, {list(map(str, cores))!r}\n"
        print(names, _GDB if is_gdb else _LLDB, sep="", file=script, flush=True)
        options = ["-x", "-b", "-o", f"script exec(open({script.name!r}).read())"]
        if is_gdb:
            settings = ["set debug-file-directory /usr/lib/debug", "set backtrace past-main"]
            options = [
                "-nx",
                "-batch",
                *(f"-iex={s}" for s in settings),
                "-x",
                script.name,
                program,
            ]
        output = subprocess.run([debugger, *options], capture_output=True, text=True).stdout
    return [
        [
            {"kind": "tail_call" if is_erased else "physical", "address": hex(pc)}
            for is_erased, pc in json.loads(line)
        ]
        for line in output.splitlines()
        if line.startswith("[[")
    ]


def score(truths, stacks):
    """A gap counts once, however often it recurs."""
    total, seen = Counter(), set()
    for truth, stack in zip(truths, stacks, strict=True):
        physical = [n for n, frame in enumerate(stack) if frame["kind"] == "physical"]
        for depth, frame in enumerate(truth["frames"]):
            entries = frozenset(each["entry"] for each in frame["erased"])
            if (kind := (frame["return_address"], frame["function"], entries)) in seen:
                continue
            seen.add(kind)
            callers = physical[depth + 1 : depth + 2]
            if callers and int(stack[callers[0]]["address"], 16) == frame["return_address"]:
                total += _score_gap(frame["erased"], stack[physical[depth] + 1 : callers[0]])
            else:
                total += Counter(gaps=1, erased=len(entries), lost=1)
    return total


def _score_gap(erased, shown):
    addresses = [int(frame["address"], 16) for frame in shown if frame["kind"] == "tail_call"]
    marks = {frame["missing"] for frame in shown if frame["kind"] == "gap"}
    found, rest = [], erased
    for address in addresses:
        fitting = (n for n, each in enumerate(rest) if _is_at(address, each))
        if (number := next(fitting, None)) is not None:
            found.append(rest[number]["entry"])
            rest = rest[number + 1 :]
    entries, is_whole = {each["entry"] for each in erased}, len(found) == len(erased)
    return Counter(
        gaps=1,
        erased=len(entries),
        found=len(set(found)),
        wrong=len(addresses) - len(found) + (is_whole and "certain" in marks),
        silent=int(set(found) != entries and not marks),
        noisy=int(is_whole and "possible" in marks),
    )


def _is_at(address, erased):
    return address == erased["entry"] or 0 <= address - erased["jump"] <= _LONGEST_JUMP
