"""Files that are kept by their ids, on disk and on a debuginfod server on loopback."""

import http.server
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.request

import pytest
from support import DEMO, FIXTURES, command, fixture_recording
from truth.building import run
from truth.crashing import crash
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


@pytest.fixture
def server(monkeypatch):
    """It gives `content`, and records the Authorization header of each request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.logins.append(self.headers["Authorization"])
            if server.status is not None:  # Otherwise the connection drops.
                self.send_response(server.status)
                self.send_header("Content-Length", str(len(server.content) + server.withheld))
                self.end_headers()
                self.wfile.write(server.content)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.logins, server.status, server.withheld = [], 200, 0
        server.content, server.place = (
            (DEMO / "shop").read_bytes(),
            f"127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://{server.place}")
        yield server
        server.shutdown()


@pytest.mark.parametrize("cause", ["it has another build id", "it was cut short"])
def test_a_bad_file_leaves_no_trace_in_the_cache(cause, server, tmp_path):
    if cause == "it was cut short":
        server.withheld = 100
    else:
        server.content = (FIXTURES / "elf-x86_64-gcc-dwarf5/situations").read_bytes()
    assert f"was not used: {cause}" in command("backtrace", "--debuginfod", EVENT).err
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.needs("objcopy")
def test_a_stripped_file_is_not_kept_as_a_debug_file(server, tmp_path):
    run("objcopy", "--strip-all", DEMO / "shop", tmp_path / "stripped")
    server.content = (tmp_path / "stripped").read_bytes()
    assert "was not used: it has no DWARF" in command("backtrace", "--debuginfod", EVENT).err
    assert os.listdir(tmp_path / "cache" / BUILD_ID) == ["executable"]


@pytest.mark.parametrize("status", [200, 401, None])
def test_a_password_is_sent_and_never_shown(status, server, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_URLS", f"http://me:hunter%402@{server.place}/")
    server.status = status
    outcome = command("backtrace", "--debuginfod", EVENT)
    assert set(server.logins) == {"Basic bWU6aHVudGVyQDI="}
    assert ("checkout" in outcome.out, "debuginfod at" in outcome.err) == (
        status == 200,
        status != 200,
    )
    assert "hunter" not in outcome.out + outcome.err


@pytest.mark.parametrize("status", [None, 404, 503])
def test_a_server_is_asked_again_after_a_few_seconds(status, server, monkeypatch):
    session, server.status = Session(debuginfod=True), status
    first, asked = session.backtrace_report(EVENT), len(server.logins)
    server.status = 200
    assert (session.backtrace_report(EVENT), len(server.logins)) == (first, asked)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 5)
    assert session.backtrace_report(EVENT) == Session([DEMO]).backtrace_report(EVENT) != first


def test_a_folder_as_a_server_outlives_a_miss(tmp_path, monkeypatch):
    place(DEMO / "shop", tmp_path / "served/buildid" / BUILD_ID / "debuginfo")
    monkeypatch.setenv("DEBUGINFOD_URLS", (tmp_path / "served").as_uri())
    outcome = command("backtrace", "--debuginfod", EVENT)  # The executable is asked for first.
    assert ("checkout" in outcome.out, outcome.err) == (True, "")


def test_a_server_whose_files_must_be_signed_is_not_used(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing http://{server.place}")
    assert "ima:enforcing" in command("backtrace", "--debuginfod", EVENT).err
    assert (server.logins, list(tmp_path.iterdir())) == ([], [])
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:enforcing ima:ignore http://{server.place}")
    assert "checkout" in command("backtrace", "--debuginfod", EVENT).out


def test_a_silent_server_is_asked_once(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        outcome = command("backtrace", "--debuginfod", EVENT)
    assert (outcome.status, outcome.err.count("timed out; it is not asked again")) == (0, 1)


@pytest.mark.needs("cores")
def test_a_library_with_only_an_erased_frame_is_fetched(tmp_path, monkeypatch):
    (tmp_path / "relay.c").write_text("int store(int); int relay(int n) { return store(n + 1); }")
    (tmp_path / "prog.c").write_text(
        "int relay(int); int *volatile nowhere; int store(int n) { return *nowhere = n; }\n"
        "int main(int n, char **words) { return relay(n) + 1; }"
    )
    library, program = tmp_path / "librelay.so", tmp_path / "prog"
    run("gcc", "-O2", "-g", "-shared", "-fPIC", tmp_path / "relay.c", "-o", library)
    run("gcc", "-O2", "-g", tmp_path / "prog.c", library, "-o", program)
    core, _ = crash(tmp_path / "run", program)
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", library))[1]
    served = tmp_path / "served/buildid" / build_id
    served.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", library, served / "debuginfo")
    run("objcopy", "--strip-all", library, served / "executable")
    library.unlink()
    monkeypatch.setenv("DEBUGINFOD_URLS", (tmp_path / "served").as_uri())
    erased = Session(debuginfod=True).backtrace_report(core).threads[0].frames[1]
    assert (erased.kind, erased.function, erased.line) == ("tail_call", "relay", 1)


def test_what_a_killed_download_left_is_removed(tmp_path, monkeypatch):
    place(DEMO / "shop", tmp_path / "served/buildid" / BUILD_ID / "debuginfo")
    monkeypatch.setenv("DEBUGINFOD_URLS", (tmp_path / "served").as_uri())
    abandoned, growing = (tmp_path / "cache" / f".callsites.{n}.tmp" for n in (1, 2))
    place(DEMO / "shop", abandoned)
    shutil.copy(abandoned, growing)
    os.utime(abandoned, (0, 0))
    command("backtrace", "--debuginfod", EVENT)
    assert (abandoned.exists(), growing.exists()) == (False, True)
