"""What several test files share."""

import contextlib
import io
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from truth.building import LLVM, run
from truth.images import system_debug_file
from truth.judging import event_for, faults, notation

from callsites import Session
from callsites.cli.main import main
from callsites.debugfiles.finder import FileFinder
from callsites.index.module import ModuleIndex

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "testdata" / "built"
DEMO = ROOT / "testdata" / "demo"
CASES = ROOT / "testdata" / "cases"
LIBC = "/usr/lib/x86_64-linux-gnu/libc.so.6"
PYTHON = "/usr/bin/python3.11"


def debug_file_of(path):
    """Where Debian's debug package puts it; for a `needs` marker."""
    return system_debug_file(path) if Path(path).exists() else path


def with_tools(toolchain, *values, id=None):
    marks = pytest.mark.needs(*toolchain.tools)
    return pytest.param(toolchain, *values, marks=marks, id=id or str(toolchain))


def cases_of_kind(kind, together=False):
    """Each case's name and its first expectation or, `together`, all of them."""
    tools = ["g++", "clang-14", "clang-22", LLVM / "ld.lld", LLVM / "llvm-bolt", "qemu-x86_64"]
    cases = []
    for path in sorted(CASES.glob("*/expect.json")):
        expected, name = json.loads(path.read_text()), path.parent.name
        expected = expected if isinstance(expected, list) else [expected]
        if expected[0]["kind"] == kind:
            chosen = expected if together else expected[0]
            cases.append(pytest.param(name, chosen, id=name, marks=pytest.mark.needs(*tools)))
    return cases


def build_case(name, folder):
    shutil.copytree(CASES / name, folder, dirs_exist_ok=True)
    run("env", f"PATH={LLVM}:{os.environ['PATH']}", "./build", cwd=folder)
    return folder / "prog"


def fixture_recording(name):
    return json.loads((FIXTURES / name / "recording.json").read_text())


def open_index(path):
    finder = FileFinder()
    files = finder.complete(finder.open(str(path))[0])
    return ModuleIndex(files.main, files)


def frames_of(session, recording, sample):
    return session.backtrace_report(event_for(recording, sample)).threads[0].frames


def replay(recording, session=None, slack=0):
    """Holds every sample to the truth. Gives the landmarks' backtraces, in short notation."""
    session = session or Session()
    assert recording["landmarks"]
    for sample in recording["landmarks"] + recording["moments"]:
        assert faults(sample, frames_of(session, recording, sample), slack) == []
    return [notation(frames_of(session, recording, sample)) for sample in recording["landmarks"]]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


def command(*arguments):
    out = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    err = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    out.flush()
    return Outcome(status, out.buffer.getvalue().decode(errors="surrogateescape"), err.getvalue())


def physical(thread):
    return [frame for frame in thread.frames if frame.kind == "physical"]


def faults_among(notices):
    """All but the one about debug files, which depends on what this machine has installed."""
    return [notice for notice in notices if "add the debug files with -d" not in notice]
