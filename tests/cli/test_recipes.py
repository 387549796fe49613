"""The pipelines of docs/recipes.md, run by a shell as they stand."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from pipelines import envelope
from support import DEMO, FIXTURES, ROOT, fixture_recording
from truth import reports
from truth.building import LLVM, Toolchain
from truth.crashing import crash

RECIPES = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)
GCC = Toolchain("gcc")


@pytest.fixture
def follow(tmp_path):
    def script(name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run(words, **stand_ins):
        for name, text in stand_ins.items():
            script(name, text)
        (recipe,) = (recipe for recipe in RECIPES if words in recipe)
        settings = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        return subprocess.run(
            ["bash", "-c", recipe], cwd=tmp_path, env=settings, text=True, capture_output=True
        )

    (tmp_path / "build").mkdir()
    script("callsites", f'exec "{sys.executable}" -m callsites "$@"')
    return run


def test_sentry(follow, tmp_path):
    shutil.copy(DEMO / "shop", tmp_path / "build")
    event = json.dumps(json.loads((DEMO / "crash.json").read_text()))
    (tmp_path / "events.jsonl").write_text(f"{event}\n" * 2)
    assert follow("events.jsonl").returncode == 0
    assert (tmp_path / "events-with-tail-calls.jsonl").read_text().count('"checkout"') == 2


def test_stored_envelopes(follow, tmp_path):
    shutil.copy(DEMO / "shop", tmp_path / "build")
    (tmp_path / "outbox").mkdir()
    (tmp_path / "outbox/a").write_bytes(envelope((b"event", (DEMO / "crash.json").read_bytes())))
    assert follow("outbox").returncode == 0
    assert '"checkout"' in (tmp_path / "outbox/a").read_text()


@pytest.mark.needs("cores")
def test_a_stored_core(follow, tmp_path):
    GCC.compile("crashes", "crashes.c", "-o", tmp_path / "build/server")
    core, _ = crash(tmp_path / "run", tmp_path / "build/server", "plain")
    assert re.search(r"relay .*tail call", follow("ctl dump", coredumpctl=f"cat {core}").stdout)


def test_coredumpctl_info(follow, tmp_path):
    shutil.copy(FIXTURES / "elf-x86_64-gcc-dwarf5/situations", tmp_path / "build")
    recording = fixture_recording("elf-x86_64-gcc-dwarf5")
    (tmp_path / "info").write_text(reports.coredumpctl(recording, recording["landmarks"][0]))
    assert "alternate3 [tail call]" in follow("info", coredumpctl="cat info").stdout


@pytest.mark.needs("g++")
def test_sanitizers(follow, tmp_path):
    GCC.compile("crashes", "reported.c", "-fsanitize=address", "-o", tmp_path / "build/real")
    done = follow("pipefail", **{"build/tests": "exec build/real overflow"})
    assert (done.returncode, done.stdout.count("gate [tail call]")) == (1, 1)


@pytest.mark.needs("perf")
def test_flame_graphs(follow, tmp_path):
    GCC.compile("crashes", "reported.c", "-o", tmp_path / "build/real")
    follow("perf record", **{"build/server": "exec build/real spin"})
    assert ";main;work;gate;relay;sink " in (tmp_path / "stacks.folded").read_text()


@pytest.mark.needs("g++", "/usr/include/glog")
def test_a_services_log(follow, tmp_path):
    GCC.compile("traces", "glog.cc", "-lglog", "-lstdc++", "-o", tmp_path / "build/server")
    journal = "ulimit -c 0; build/server 2>&1 | sed 's/^/Mar 01 10:11:12 web server[77]: /'"
    output = follow("journalctl", journalctl=journal).stdout
    assert re.findall(r"(?m)^Mar 01 .* (\w+)\(\) \[tail call\]$", output) == ["relay", "gate"]


def test_a_process_that_hangs(follow, tmp_path):
    GCC.compile("traces", "hang.c", "-w", "-o", tmp_path / "build/server")
    with subprocess.Popen(
        [tmp_path / "build/server", "deadlock"], stdout=subprocess.PIPE
    ) as server:
        try:
            server.stdout.readline()
            (tmp_path / "server.pid").write_text(str(server.pid))
            output = follow("--pid").stdout
        finally:
            server.kill()
    assert output.startswith("Deadlock")
    assert re.search(r"relay .*tail call", output)


@pytest.mark.needs("cores", "gdb", LLVM / "lldb")
@pytest.mark.parametrize("debugger", ["gdb", "lldb"])
def test_a_debugger(debugger, follow, tmp_path):
    GCC.compile("traces", "plain.c", "-o", tmp_path / "build/server")
    shutil.copy(crash(tmp_path / "run", tmp_path / "build/server")[0], tmp_path / "core")
    output = follow(f"plugin {debugger}", lldb=f'exec {LLVM}/lldb "$@"').stdout
    assert re.findall(r"(\w+) \[tail call\]", output) == ["relay", "gate"]
