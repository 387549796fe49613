"""Programs and reports on which a careless tool invents or loses a frame, a line or an argument.

Each case's `build` makes `prog`, and its `run`, or else `prog`, leaves a core or a report. The
values in `expect.json` are model-labelled, from the source and the disassembly:

    ran       the true path, innermost first; `aliases` are other names for its functions
    must      the tail-call frames that can be proven
    complete  nothing is missing, so no gap is certain; with `omits`, one is
    starts    the first frames, less the inlined ones; null stands for any
    args      the values at entry, and `lines` the lines; each may be left out, but not be another
    text      words of the default output
"""

import os
import subprocess

import pytest
from support import build_case, cases_of_kind, command, frames_of, replay
from truth.building import LLVM, record_elf

from callsites import Session

SYSTEM = ("libc.so", "libstdc++", "libgcc", "libasan", "ld-linux")
# These run to a `sink` by plain calls and jumps, so a trace of their instructions gives the truth.
TRACED = (
    *("assembly-path", "conditional-tail-call", "cxx-member-no-entry", "cycle-not-run"),
    *("icf-folded-twins", "indirect-tail", "noreturn-ends-function", "static-twins"),
    "two-jumps-one-target",
)
CASES = cases_of_kind("backtrace")


@pytest.mark.parametrize(("name", "expected"), [case for case in CASES if case.id in TRACED])
def test_at_every_instruction_of_a_run(name, expected, tmp_path):
    recording = record_elf(build_case(name, tmp_path))
    replay(recording)
    aliases = {a: name for name, others in expected.get("aliases", {}).items() for a in others}
    frames = frames_of(Session(), recording, recording["landmarks"][-1])
    shown = [aliases.get(f.function, f.function) for f in frames if f.kind != "gap"]
    assert [name for name in expected["ran"] if name in shown] == shown
    assert set(expected["must"]) <= set(shown)


@pytest.mark.needs("cores", "go", "gdb", "mold", LLVM / "lldb", "/usr/include/zlib.h")
@pytest.mark.parametrize(("name", "expectations"), cases_of_kind("backtrace", together=True))
def test_the_crash(name, expectations, tmp_path, monkeypatch):
    program = build_case(name, tmp_path)
    monkeypatch.chdir(tmp_path)
    script = "ulimit -c hard; if [ -e run ]; then bash run; else ./prog; fi"
    environment = os.environ | {"PATH": f"{LLVM}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-c", script], env=environment, capture_output=True)
    for expected in expectations:
        words = [*expected.get("options", []), expected.get("input", "core")]
        words += ["--exe", program] if program.exists() else []
        results = command("backtrace", "--format", "json", "--args", *words).objects
        stacks = [thread["frames"] for result in results for thread in result["threads"]]
        ours = [each for each in stacks if any(f.get("function") in expected["ran"] for f in each)]
        frames = (ours or stacks)[0]
        hold_to_path(frames, expected)
        hold_to_values(frames, expected)
        first = [f.get("function") for f in stacks[0] if f["kind"] not in ("gap", "inlined")]
        for position, function in enumerate(expected.get("starts", [])):
            assert function in (None, first[position]), expected
        for word in expected.get("text", []):
            assert word in command("backtrace", *words).out


def hold_to_path(frames, expected):
    own = {alias: name for name, others in expected.get("aliases", {}).items() for alias in others}
    ahead, proven = list(expected["ran"]), set()
    for frame in frames if expected["ran"] else ():
        if frame["kind"] == "gap" or frame.get("module", "").startswith(SYSTEM):
            continue
        names = [
            own.get(name, name) for name in (frame.get("function"), *frame.get("folded_with", ()))
        ]
        position = next((n for n, name in enumerate(ahead) if name in names), None)
        assert position is not None or "evidence" not in frame, (frame, expected)
        if position is not None:
            proven.add(ahead[position] if frame["kind"] == "tail_call" else None)
            ahead = ahead[position + 1 :]
    assert set(expected["must"]) <= proven, expected
    if expected.get("complete") or expected.get("omits"):
        is_cut = any(frame.get("missing") == "certain" for frame in frames)
        assert is_cut == bool(expected.get("omits")), expected


def hold_to_values(frames, expected):
    for frame in frames:
        function = frame.get("function")
        if function in expected.get("lines", {}):
            assert frame.get("line") in (None, expected["lines"][function])
        passed = expected.get("args", {}).get(function, {})
        for argument in frame.get("args", ()):
            if argument["name"] in passed and argument["value"] is not None:
                assert int(argument["value"], 0) == passed[argument["name"]], frame
