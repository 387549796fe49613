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
from truth.building import Toolchain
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
