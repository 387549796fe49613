"""Files that are kept by their ids, on disk and on a debuginfod server on loopback."""

import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request

import pytest
from support import DEMO, FIXTURES, command, fixture_recording
from truth.building import run
from truth.judging import event_for

from callsites import Session
from callsites.model import limits

EVENT = DEMO / "crash.json"
BUILD_ID = json.loads(EVENT.read_text())["debug_meta"]["images"][0]["code_id"]


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def place(source, target):
    target.parent.mkdir(parents=True)
    shutil.copy(source, target)


@pytest.mark.parametrize(
    "layout",
    [
        ".build-id/{0:.2}/{1}",
        "{0:.2}/{1}/executable",
        "{0}/debuginfo",
        "buildid/{0}/executable",
        "_.debug/elf-buildid-sym-{0}/_.debug",
    ],
)
def test_build_id_layouts(layout, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", 0)  # A store is too large to list.
    place(DEMO / "shop", tmp_path / layout.format(BUILD_ID, BUILD_ID[2:]))
    assert "checkout" in command("backtrace", "-d", tmp_path, EVENT).out


def test_lldbs_uuid_layout(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOLDER_ENTRIES", 0)
    recording = fixture_recording("macho-arm64-clang-dwarf5")
    digits = recording["images"][0]["code_id"].upper()
    folders = [digits[at : at + 4] for at in range(0, 20, 4)]
    place(
        FIXTURES / "macho-arm64-clang-dwarf5/situations", tmp_path.joinpath(*folders, digits[20:])
    )
    result = Session([tmp_path]).backtrace_report(event_for(recording, recording["landmarks"][0]))
    assert result.threads[0].frames[0].function == "sink"


@pytest.mark.needs("debuginfod", "objcopy")
def test_elfutils_server(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    run("objcopy", "--only-keep-debug", DEMO / "shop", served / "a")
    run("objcopy", "--strip-all", DEMO / "shop", served / "b")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = ["debuginfod", "-F", "-c", "1", "-d", tmp_path / "index", "-p", str(port), served]
    server = subprocess.Popen(
        words, env=os.environ | {"DEBUGINFOD_URLS": ""}, stderr=subprocess.DEVNULL
    )
    try:
        url = f"http://127.0.0.1:{port}"
        for kind in ("executable", "debuginfo"):
            wait_for(f"{url}/buildid/{BUILD_ID}/{kind}")
        monkeypatch.setenv("DEBUGINFOD_URLS", url)
        assert "checkout" not in command("backtrace", EVENT).out
        outcome = command("backtrace", "--debuginfod", EVENT)
    finally:
        server.kill()
        server.wait()
    assert outcome == command("backtrace", "-d", DEMO, EVENT)
    assert command("backtrace", "--debuginfod", EVENT) == outcome  # From the cache.


def wait_for(url):
    for _ in range(200):
        try:
            return urllib.request.urlopen(url, timeout=5).close()
        except OSError:
            time.sleep(0.1)
    raise TimeoutError(url)


def test_a_file_with_another_id_is_not_kept(tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write((FIXTURES / "elf-x86_64-gcc-dwarf5/situations").read_bytes())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.server_port}")
        outcome = command("backtrace", "--debuginfod", EVENT)
        server.shutdown()
    assert "was not used: it has another build id" in outcome.err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_silent_server_is_asked_once(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        outcome = command("backtrace", "--debuginfod", EVENT)
    assert (outcome.status, outcome.err.count("timed out; it is not asked again")) == (0, 1)
