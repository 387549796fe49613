"""A session that runs for months: its descriptors, its memory, and files that change under it."""

import gc
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support import DEMO, FIXTURES, LIBC, ROOT
from truth.building import run
from truth.crashing import crash

from callsites import InputError, Module, Session
from callsites.debugfiles import finder, folders
from callsites.index.module import ModuleIndex
from callsites.objects import disk

EVENT = (DEMO / "crash.json").read_bytes()
SHOP = (DEMO / "shop").read_bytes()
BUILD_ID = json.loads(EVENT)["debug_meta"]["images"][0]["code_id"]
ELF = "elf-x86_64-gcc-dwarf5"


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by the five seconds within which a change must be seen."""
    real, skipped = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(skipped))
    return lambda: skipped.append(5)


def names(session, event=EVENT):
    frames = session.backtrace_report(event).threads[0].frames
    return [frame.function for frame in frames if frame.kind != "gap" and frame.function]


def builds(folder, count):
    """An event for each of so many builds, which all have one name."""
    events = []
    for number in range(count):
        own_id = f"{number + 1:040x}"
        (folder / str(number)).mkdir()
        content = SHOP.replace(bytes.fromhex(BUILD_ID), bytes.fromhex(own_id))
        (folder / str(number) / "shop").write_bytes(content)
        events.append(EVENT.replace(BUILD_ID.encode(), own_id.encode()).replace(b"/lib/", b"/no/"))
    return events


def live_modules():
    return sum(type(each) is ModuleIndex for each in gc.get_objects())


@pytest.fixture
def no_collector():
    """As good as that of the command, which raises the threshold."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_no_descriptor_or_mapping_is_kept(tmp_path):
    events, before = builds(tmp_path, 20), os.listdir("/proc/self/fd")
    for _ in ("cold", "warm"):
        session = Session([tmp_path])
        assert all("checkout" in names(session, event) for event in events)
        assert len(os.listdir("/proc/self/fd")) <= len(before)
        with open("/proc/self/maps") as maps:
            assert not [line for line in maps if str(tmp_path) in line or ".tables" in line]


def test_memory_keeps_to_the_budget(tmp_path, no_collector):
    events, budget = builds(tmp_path, 100), 1 << 20
    expected = [Session([tmp_path]).backtrace_report(events[0])]
    peaks = {}
    for allowed in (budget, 100 * budget):
        tracemalloc.start()
        with Session([tmp_path], memory_budget=allowed) as session:
            for event in events:
                assert "checkout" in names(session, event)
            assert [session.backtrace_report(events[0])] == expected
        peaks[allowed] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[budget] < 1.5 * budget < peaks[100 * budget] / 3


def test_the_least_recently_used_module_goes(tmp_path, monkeypatch):
    hot, *others = builds(tmp_path, 40)
    session, made, make = Session([tmp_path], memory_budget=1 << 20), [], ModuleIndex.__init__

    def note(index, main, files):
        made.append(main.path)
        make(index, main, files)

    monkeypatch.setattr(ModuleIndex, "__init__", note)
    for event in [*others, others[0]]:
        names(session, hot), names(session, event)
    assert (made.count(f"{tmp_path}/0/shop"), made.count(f"{tmp_path}/1/shop")) == (1, 2)


def test_closing_frees_everything(no_collector):
    before = live_modules()
    with Session([DEMO]) as session:
        assert "checkout" in names(session)
        assert live_modules() > before
    assert live_modules() <= before
    assert not [each for each in threading.enumerate() if each.name.startswith("callsites")]
    session.close()
    for call in (session.backtrace_report, session.verify, session.call_graph):
        with pytest.raises(ValueError, match="closed"):
            call(DEMO / "crash.json")


@pytest.mark.parametrize("place", ["shop", "deep/down/shop", "deep/down/renamed"])
def test_a_binary_that_arrives_changes_and_vanishes(place, tmp_path, wait):
    session, path = Session([tmp_path]), tmp_path / place
    other = (FIXTURES / ELF / "situations").read_bytes()
    assert names(session) == []
    path.parent.mkdir(parents=True, exist_ok=True)
    for content in (b"", SHOP[:5000], SHOP, other, SHOP, None):
        path.unlink() if content is None else path.write_bytes(content)
        wait()
        assert session.backtrace_report(EVENT) == Session([tmp_path]).backtrace_report(EVENT)
        assert ("checkout" in names(session)) == (content == SHOP)


@pytest.mark.needs("objcopy")
def test_a_debug_file_that_arrives_later(tmp_path, wait):
    run("objcopy", "--strip-all", DEMO / "shop", tmp_path / "shop")
    session = Session([tmp_path])
    assert names(session) == []
    run("objcopy", "--only-keep-debug", DEMO / "shop", tmp_path / "symbols")
    wait()
    assert "checkout" in names(session)


@pytest.fixture
def library(tmp_path):
    """A file that takes many reads, its bytes, and a way to name the function at one address."""
    with open(LIBC, "rb") as file:
        (symbol,) = ELFFile(file).get_section_by_name(".dynsym").get_symbol_by_name("qsort")
    # Without its id, the system's debug file for it is not found.
    content = Path(LIBC).read_bytes().replace(b"\3\0\0\0GNU\0", b"\x09\0\0\0GNU\0")
    (path := tmp_path / "library").write_bytes(content)

    def name():
        result = Session(cache=False).backtrace([symbol["st_value"]], [Module(path, 0)])
        return result.threads[0].frames[0].function

    return path, content, name


@pytest.mark.needs(LIBC)
@pytest.mark.parametrize("new_name", [None, "QSORT"])
def test_a_file_that_is_emptied_or_overwritten_at_any_read(new_name, library, monkeypatch):
    (path, content, name), read_range, found = library, disk.read_range, []

    def read_after_overwriting(read, *bounds):
        if read == str(path) and next(reads) == len(found):
            path.write_bytes(content.replace(b"qsort\0", b"QSORT\0") if new_name else b"")
        return read_range(read, *bounds)

    monkeypatch.setattr(disk, "read_range", read_after_overwriting)
    while "qsort" not in found:  # At last the change comes too late.
        path.write_bytes(content)
        reads = itertools.count()
        found.append(name())
    assert (set(found[:-1]) - {None, new_name}, found[-3:-1]) == (set(), [new_name] * 2)


@pytest.mark.needs(LIBC)
def test_a_file_that_never_stops_changing_is_an_error(library, monkeypatch):
    (path, _, name), make, times = library, ModuleIndex.__init__, itertools.count()

    def touch_and_make(*arguments):
        os.utime(path, (0, next(times)))
        make(*arguments)

    monkeypatch.setattr(ModuleIndex, "__init__", touch_and_make)
    with pytest.raises(InputError, match="library: it changed while it was being read"):
        name()


def test_debug_files_are_sought_only_for_modules_that_play_a_part(monkeypatch):
    sought, seek = [], finder.FileFinder.debug_files
    monkeypatch.setattr(
        finder.FileFinder, "debug_files", lambda self, f: sought.append(f.path) or seek(self, f)
    )
    event = json.loads(EVENT)
    library = {"code_file": "libchain.so", "image_addr": "0x10000", "image_size": 4096}
    event["debug_meta"]["images"].append(library)
    assert "checkout" in names(Session([DEMO, FIXTURES / ELF]), json.dumps(event).encode())
    assert sought == [str(DEMO / "shop")]


def test_a_large_folder_is_read_once(tmp_path, monkeypatch, wait):
    events, opened, read_ids = builds(tmp_path, 30), [], folders._read_ids
    monkeypatch.setattr(folders, "_read_ids", lambda *a: opened.append(a[0]) or read_ids(*a))
    session = Session([tmp_path])
    for event in events:
        wait()
        assert "checkout" in names(session, event)
    assert len(opened) == 30


def test_absent_images_cost_no_module(monkeypatch):
    session, event, made = Session([DEMO]), json.loads(EVENT), []
    assert "checkout" in names(session)
    monkeypatch.setattr(ModuleIndex, "__init__", lambda *arguments: made.append(arguments))
    own = event["debug_meta"]["images"]
    for version in [1, 2, 3] * 2:
        event["debug_meta"]["images"] = own + [
            {"code_file": f"/no/{n}.so", "code_id": f"{version}{n:039}", "image_addr": hex(n << 12)}
            for n in range(400)
        ]
        assert "store" in names(session, json.dumps(event).encode())
    assert made == []


def test_threads_may_share_a_session(tmp_path):
    events = builds(tmp_path, 10)
    expected = [Session([tmp_path]).backtrace_report(event) for event in events]
    with Session([tmp_path], memory_budget=300_000) as session, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(session.backtrace_report, events * 3)) == expected * 3


def test_a_short_soak():
    sizes = ["--reports=1000", "--builds=150", "--megabytes=8", "--changes=20", "--short"]
    words = [sys.executable, ROOT / "tools/soak.py", *sizes]
    soak = subprocess.run(words, capture_output=True, text=True)
    assert (soak.returncode, soak.stdout.splitlines()[-1:]) == (0, ["passed"]), soak


@pytest.mark.needs("cores", "gcc")
def test_a_core_that_is_emptied_while_it_is_read(tmp_path, monkeypatch):
    (tmp_path / "crash.c").write_text("int main(void) { *(volatile int *)0 = 0; }")
    run("gcc", "crash.c", "-o", "crash", cwd=tmp_path)
    (core, _), make = crash(tmp_path / "run", tmp_path / "crash"), ModuleIndex.__init__
    monkeypatch.setattr(ModuleIndex, "__init__", lambda *a: os.truncate(core, 0) or make(*a))
    with pytest.raises(InputError, match="cut short while it was being read"):
        Session().backtrace_report(core)


@pytest.mark.parametrize("option", ["search_paths", "sysroot"])
def test_a_confined_session_follows_a_link_that_is_switched(option, tmp_path, wait):
    event = json.loads(EVENT)
    event["debug_meta"]["images"][0]["code_file"] = "/shop"
    event = json.dumps(event).encode()
    for release in ("old", "new"):
        (tmp_path / release).mkdir()
    shutil.copy(DEMO / "shop", tmp_path / "new")
    (tmp_path / "current").symlink_to("old")
    session = Session(**{option: tmp_path / "current"}, confine=True)
    assert names(session, event) == []
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to("new")
    wait()
    assert "checkout" in names(session, event)


def test_a_confined_session_does_not_follow_the_process_to_another_folder(
    tmp_path, monkeypatch, wait
):
    monkeypatch.chdir(tmp_path)
    session = Session(["."], confine=True)
    monkeypatch.chdir(DEMO)
    wait()
    assert names(session) == []


def test_a_search_path_may_step_back_from_a_link(tmp_path):
    for folder in ("release/bin", "release/symbols"):
        (tmp_path / folder).mkdir(parents=True)
    shutil.copy(DEMO / "shop", tmp_path / "release/symbols")
    (tmp_path / "current").symlink_to("release/bin")
    assert "checkout" in names(Session([f"{tmp_path}/current/../symbols"], confine=True))


@pytest.mark.needs("objcopy")
@pytest.mark.parametrize("stripping", ["--strip-all", "--strip-debug"])
def test_a_debug_file_without_dwarf_hides_none_that_has_it(stripping, tmp_path):
    (tmp_path / "later").mkdir()
    run("objcopy", stripping, DEMO / "shop", tmp_path / "shop")
    run("objcopy", "--only-keep-debug", tmp_path / "shop", tmp_path / "shop.debug")
    run("objcopy", "--only-keep-debug", DEMO / "shop", tmp_path / "later/shop.debug")
    assert Session([tmp_path]).backtrace_report(EVENT).threads[0].frames[0].line == 7


def test_an_executable_may_be_a_path():
    executable = Module(DEMO / "shop")
    entry = int(re.search(r"(\w+) T store", run("nm", executable.path))[1], 16)
    found = Session().backtrace_report(b"%#x\n" % entry, executable=executable)
    assert found.threads[0].frames[0].function == "store"


def test_an_event_given_as_text_is_not_taken_for_a_path():
    with pytest.raises(TypeError, match="not text"):
        Session().backtrace_report(json.dumps(json.loads(EVENT)))
