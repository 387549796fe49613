"""Python frames in real cores, against `traceback`."""

import json
import os
import shutil
import sys

import pytest
from support import ROOT, command, faults_among
from truth.building import PROGRAMS, Toolchain, run
from truth.crashing import crash
from truth.judging import notation

from callsites import Session

pytestmark = pytest.mark.needs("cores")

# .ci/run makes these.
PYTHONS = [
    "/usr/bin/python3.11",
    *(ROOT / f".venv/python3.{n}/bin/python3.{n}" for n in (12, 13, 14)),
]


def crashed(python, folder):
    Toolchain("gcc").compile("runtimes", "-shared", "-fPIC", "bridge.c", "-o", folder / "bridge.so")
    core, printed = crash(
        folder / "run", python, PROGRAMS / "runtimes/mixed.py", folder / "bridge.so"
    )
    return core, {int(thread): stack for thread, stack in json.loads(printed).items()}


def python_stacks(result):
    return {
        t.id: [[f.function, f.file, f.line] for f in t.frames if f.kind == "managed"]
        for t in result.threads
    }


@pytest.mark.parametrize(
    "python",
    [sys.executable, *(pytest.param(p, marks=pytest.mark.needs(p)) for p in PYTHONS)],
    ids=os.path.basename,
)
def test_frames_places_and_locals(python, tmp_path):
    core, expected = crashed(python, tmp_path)
    result = Session(slots=True, check=True).backtrace_report(core)
    assert python_stacks(result) == expected
    assert [thread.check.reason for thread in result.threads] == [None] * 3
    assert faults_among(result.notices) == []
    assert [thread.holds_gil for thread in result.threads] == [True, False, False]
    assert (result.crash.kind, result.crash.function) == ("abort", "__init__")
    frames = result.threads[0].frames
    own = [f for f in frames if f.kind == "managed" or getattr(f, "module", "") == "bridge.so"]
    assert notation(own) == "__init__ called_back call_back bridge* numbers <module>"
    roles = [f.role for f in frames if getattr(f, "role", None) in ("entry", "host")]
    assert roles == ["entry", "host"] * (len(roles) // 2) != []
    values = {"now": "True", "count": "-7", "ratio": "2.5", "text": "'héllo'", "nothing": "None"}
    assert dict(own[0].locals).items() >= (values | {"big": str(1 << 70)}).items()


@pytest.mark.needs(PYTHONS[0])
def test_a_stripped_interpreter_and_its_text(tmp_path):
    stripped = shutil.copy(PYTHONS[0], tmp_path / "embedder")
    run(
        "objcopy",
        "--remove-section=.note.gnu.build-id",
        "--remove-section=.gnu_debuglink",
        stripped,
    )
    core, expected = crashed(stripped, tmp_path)
    assert python_stacks(Session().backtrace_report(core)) == expected
    assert "_PyEval_EvalFrameDefault" not in command("backtrace", core).out
    assert "_PyEval_EvalFrameDefault" in command("backtrace", "--interpreter-frames", core).out
    assert "Crasher.__init__" in command("backtrace", core).out
    assert "héllo" not in command("backtrace", "--format=json", core).out


def test_frames_that_cannot_be_placed_are_still_shown(tmp_path):
    core, expected = crashed(sys.executable, tmp_path)
    Toolchain("gcc").compile(
        "runtimes", "-shared", "-O0", "-fPIC", "bridge.c", "-o", tmp_path / "bridge.so"
    )
    result = Session(check=True).backtrace_report(core)
    assert python_stacks(result) == expected
