"""`callsites backtrace --pid`, on processes that the tests start."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT, command
from truth.building import run
from truth.judging import notation

from callsites import Session
from callsites.live import snapshots
from callsites.model import limits

CHAIN = "sink relay* gate* work"
PYTHON = ROOT / ".venv/python3.13/bin/python3"


@pytest.fixture(scope="module")
def hang(tmp_path_factory):
    program = tmp_path_factory.mktemp("hang") / "hang"
    run("gcc", "-O2", "-g", "-w", ROOT / "testdata/programs/traces/hang.c", "-o", program)
    return program


def states(pid):
    files = Path(f"/proc/{pid}/task").glob("*/status")
    return "".join(sorted(re.search(r"State:\s+(\S)", file.read_text())[1] for file in files))


def settle(pid, expected):
    deadline = time.monotonic() + 20
    while states(pid) != expected:
        assert time.monotonic() < deadline, states(pid)
        time.sleep(0.01)


@contextlib.contextmanager
def started(*words, expected="SS"):
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        try:
            assert child.stdout.readline() == b"ready\n"
            settle(child.pid, expected)
            yield child
        finally:
            child.kill()


def answer(child):
    """How many signals it has handled."""
    child.stdin.write(b"?")
    return int(child.stdout.readline())


def chains(backtrace):
    return [notation([f for f in t.frames if f.kind != "inlined"]) for t in backtrace.threads]


def test_every_thread_is_shown_and_goes_on(hang):
    with started(hang, "read") as child:
        found = Session().backtrace_process(child.pid)
        assert [CHAIN in chain for chain in chains(found)] == [True, True]
        assert (found.threads[0].id, found.threads[0].name, found.crash) == (
            child.pid,
            "hang",
            None,
        )
        assert answer(child) == 0


def test_a_deadlock_on_the_heap(hang):
    with started(hang, "deadlock") as child:
        (found,) = command("backtrace", "--pid", child.pid, "--format=json").objects
    assert found["crash"]["kind"] == "deadlock"


@pytest.mark.parametrize("wakes", [False, True])
def test_sleepers_are_stopped_together_only_if_one_wakes(wakes, hang, monkeypatch):
    halt, stopped = snapshots.halt_together, []

    def noted(pid, waves, spared, copy):
        halt(pid, waves, spared, copy)
        stopped.append(sum(map(len, waves)))
        if wakes:
            answer(child)
            settle(child.pid, "SS")

    monkeypatch.setattr(snapshots, "halt_together", noted)
    with started(hang, "read") as child, snapshots._Snapshot(child.pid, set(), True) as snapshot:
        assert len(snapshot.take(is_together=True).threads) == 2
    assert stopped == ([0, 2] if wakes else [0])


def test_memory_that_was_not_copied_in_time_is_not_used(hang, monkeypatch):
    monkeypatch.setattr(limits, "PROCESS_STOPS", 1)
    with started(hang, "deadlock") as child:
        found = Session().backtrace_process(child.pid)
    assert not found.deadlocks
    assert any("changes too quickly" in notice for notice in found.notices)


def test_a_thread_that_cannot_be_stopped_holds_nothing_up(hang):
    with started(hang, "vfork", expected="DS") as child:
        found = Session().backtrace_process(child.pid)
        assert answer(child) == 0
    assert re.match(rf"\w*vfork (?:fail )?{re.escape(CHAIN)}", chains(found)[1])
    assert any("would not stop" in notice for notice in found.notices)


def test_a_process_whose_main_thread_has_ended(hang):
    with started(hang, "leaderless", expected="SZ") as child:
        (chain,) = chains(Session().backtrace_process(child.pid))
    assert CHAIN in chain


def test_a_stopped_process_stays_stopped(hang):
    with started(hang, "read") as child:
        child.send_signal(signal.SIGSTOP)
        settle(child.pid, "TT")
        assert CHAIN in chains(Session().backtrace_process(child.pid))[0]
        settle(child.pid, "TT")


@pytest.mark.parametrize("flags", [[], ["-Wl,--build-id=none"]])
def test_a_program_that_was_replaced(flags, tmp_path):
    program = tmp_path / "hang"
    run("gcc", "-O2", "-g", "-w", ROOT / "testdata/programs/traces/hang.c", *flags, "-o", program)
    with started(program, "read") as child:
        program.unlink()
        shutil.copy("/bin/true", program)
        assert CHAIN in chains(Session().backtrace_process(child.pid))[0]


@pytest.mark.needs("unshare")
def test_a_process_in_a_container(hang, tmp_path):
    """It has its own mounts and process ids. Its program is at a path where we see none."""
    inside = (
        f"mount -t tmpfs none {tmp_path} && cp {hang} {tmp_path} && exec {tmp_path}/hang deadlock"
    )
    words = ["unshare", "--map-root-user", "--mount", "--pid", "--kill-child", "sh", "-c", inside]
    with started(*words, expected="S") as outer:
        pid = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
        settle(pid, "SS")
        found = Session().backtrace_process(pid)
    assert CHAIN in chains(found)[0]
    assert (found.threads[0].id, found.crash.kind) == (1, "deadlock")


@pytest.mark.needs(PYTHON)
def test_python_frames():
    source = (
        "import ctypes, os\nctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))\n"
        "def waits():\n os.write(1, b'ready\\n'); os.read(0, 1)\nwaits()"
    )
    with started(PYTHON, "-c", source, expected="S") as child:
        (thread,) = Session().backtrace_process(child.pid).threads
    assert [f.function for f in thread.frames if f.kind == "managed"] == ["waits", "<module>"]


def test_the_process_goes_on_if_we_are_killed(hang):
    dies = (
        "import os, sys; from callsites.live import snapshots\n"
        "snapshots._Snapshot._copy = lambda _, spans, held: held and os.kill(os.getpid(), 9)\n"
        "snapshots.examine(int(sys.argv[1]), print)"
    )
    with started(hang, "read") as child:
        assert subprocess.run([sys.executable, "-c", dies, str(child.pid)]).returncode == -9
        settle(child.pid, "SS")
        assert answer(child) == 0


@pytest.mark.parametrize("is_together", [False, True])
def test_a_signal_that_stops_a_traced_thread_is_delivered(is_together, hang, monkeypatch):
    from callsites.live.halting import _Tracer

    stop = _Tracer._stop

    def signal_first(tracer, tasks):
        if tasks:
            os.kill(child.pid, signal.SIGRTMIN)
            sent.append(1)
            time.sleep(0.1)
        stop(tracer, tasks)

    monkeypatch.setattr(_Tracer, "_stop", signal_first)
    with started(hang, "read") as child:
        sent = []
        with snapshots._Snapshot(child.pid, set(), True) as snapshot:
            snapshot.take(is_together)
        settle(child.pid, "SS")
        assert answer(child) == len(sent) > 0


@pytest.mark.needs("gdb")
def test_a_process_that_is_traced_already(hang):
    with started(hang, "read") as child:
        words = ["gdb", "-nx", "-q", "-readnever", "-p", str(child.pid)]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as gdb:
            settle(child.pid, "tt")
            outcome = command("backtrace", "--pid", child.pid)
    assert outcome.status == 2
    assert f"process {gdb.pid} is tracing it already" in outcome.err


def test_a_refusal_says_how_to_allow_it():
    """Only root may trace a process that has made itself undumpable."""
    asks = (
        "import os, sys; from callsites.live.snapshots import examine\n"
        "os.getuid() or os.setuid(65534)\nexamine(int(sys.argv[1]), print)"
    )
    shy = (
        "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.write(1, b'ready\\n'); os.read(0, 1)"
    )
    with started(sys.executable, "-c", shy, expected="S") as child:
        done = subprocess.run([sys.executable, "-c", asks, str(child.pid)], capture_output=True)
    assert re.search(rb"ptrace is not allowed; .*ptrace_scope=0.*SYS_PTRACE", done.stderr)


def test_a_process_that_has_ended():
    with subprocess.Popen(["true"]) as child:
        pass
    outcome = command("backtrace", "--pid", child.pid)
    assert (outcome.status, "does not exist" in outcome.err) == (2, True)
