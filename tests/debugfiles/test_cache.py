"""The cache changes how long an answer takes, and nothing else."""

import os
import random
import shutil
import subprocess
import sys
import threading

import pytest
from elftools.elf.elffile import ELFFile
from support import FIXTURES, fixture_recording
from truth.judging import event_for

from callsites import Session
from callsites.debugfiles.cache import Cache
from callsites.objects.opening import open_objects

BUILD = "elf-x86_64-clang-dwarf5"  # Its sections are compressed.


@pytest.fixture
def job(tmp_path):
    recording = fixture_recording(BUILD)
    shutil.copytree(FIXTURES / BUILD, tmp_path / "build")
    (tmp_path / "events").write_bytes(
        b"".join(event_for(recording, s) + b"\n" for s in recording["landmarks"])
    )

    def start(*words, **settings):
        words = words or ["backtrace", "--format=json", "--explain", "-d", "build", "events"]
        settings = os.environ | {"CALLSITES_CACHE_DIR": str(tmp_path / "cache"), **settings}
        command = [sys.executable, "-m", "callsites", *words, *settings.get("MORE", "").split()]
        return subprocess.Popen(
            command, cwd=tmp_path, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    return start


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0, text
    return text


def entries(folder):
    return {path: path.stat().st_ino for path in sorted((folder / "cache").glob("*"))}


def test_none_empty_warm_and_concurrent(job, tmp_path):
    expected = output(job(MORE="--no-cache"))
    assert entries(tmp_path) == {}
    assert [output(process) for process in [job() for _ in range(4)]] == [expected] * 4
    filled = entries(tmp_path)
    assert len(filled) > 4
    assert (output(job()), entries(tmp_path)) == (expected, filled)


def test_index_leaves_nothing_to_be_done(job, tmp_path):
    output(job("index", "build"))
    filled = entries(tmp_path)
    output(job())
    assert entries(tmp_path) == filled


@pytest.mark.parametrize("seed", range(4))
def test_damage_means_a_rebuild(seed, job, tmp_path):
    expected, chance = output(job()), random.Random(seed)
    whole = {path: path.read_bytes() for path in entries(tmp_path)}
    for path, data in whole.items():
        at = chance.randrange(len(data))
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :] * (seed % 2))
    assert output(job()) == expected
    assert {path: path.read_bytes() for path in entries(tmp_path)} == whole


def test_a_file_that_was_stripped_in_place_is_read_again(job, tmp_path):
    before = output(job())
    subprocess.run(["strip", "-s", tmp_path / "build/libchain.so"], check=True)
    assert before != output(job()) == output(job(MORE="--no-cache"))


def test_a_folder_that_cannot_be_written_and_a_small_budget(job, tmp_path):
    expected = output(job(CALLSITES_CACHE_DIR=str(tmp_path / "events/cache")))
    assert output(job(CALLSITES_CACHE_BYTES="3000")) == expected
    assert 0 < sum(path.stat().st_size for path in entries(tmp_path)) < 6000


def test_a_damaged_unit_is_named_in_every_run(job, tmp_path):
    program = tmp_path / "build/situations"
    subprocess.run(["objcopy", "--decompress-debug-sections", program], check=True)
    with open(program, "r+b") as file:
        start = ELFFile(file).get_section_by_name(".debug_info")["sh_offset"]
        file.seek(start)
        file.write(b"\xf0\xff\xff\x0f")  # A length beyond the section.
    first = output(job())
    assert b"the unit at 0x0" in first
    assert output(job()) == first


def test_the_folder_is_seldom_measured_and_keeps_to_its_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLSITES_CACHE_BYTES", "2000000")
    looks, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: looks.append(path) or scandir(path))
    files = open_objects(str(FIXTURES / BUILD / "situations"))
    for number in range(3000):  # Each as if from a process of its own.
        Cache(str(tmp_path)).tables(files, str(number), lambda: ([bytes(1000)], True))
    assert 0 < len(looks) < 400
    assert 1_500_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2_000_000


def test_a_failed_write_is_on_record(tmp_path):
    (tmp_path / "file").touch()
    cache, files = (
        Cache(str(tmp_path / "file/cache")),
        open_objects(str(FIXTURES / BUILD / "situations")),
    )
    assert cache.tables(files, "name", lambda: ([b"table"], True)) == [b"table"]
    assert isinstance(cache.write_error, NotADirectoryError)


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 0)])
def test_an_entry_that_goes_while_it_is_in_use(harm, tmp_path):
    cache, (file,) = Cache(str(tmp_path)), open_objects(str(FIXTURES / BUILD / "situations"))
    cache.section(file, ".debug_info")[1]()
    view, _ = cache.section(file, ".debug_info")
    harm(*tmp_path.iterdir())
    assert view.whole() == file.section_data(".debug_info")


@pytest.mark.parametrize("harm", [lambda path: None, os.unlink, lambda path: os.truncate(path, 99)])
def test_any_part_of_a_table_that_is_read_on_demand(harm, tmp_path):
    cache, files = Cache(str(tmp_path)), open_objects(str(FIXTURES / BUILD / "situations"))
    chance = random.Random(1)
    tables = [chance.randbytes(1000), chance.randbytes(100_000)]
    cache.tables_and_image(files, "test", lambda: (tables, True))
    builds = []
    (first,), last = cache.tables_and_image(files, "test", lambda: (tables, builds.append(1)))
    harm(*tmp_path.iterdir())
    for start, end in (sorted(chance.sample(range(100_001), 2)) for _ in range(200)):
        assert last[start:end] == tables[1][start:end]
    is_harmed = not any(path.stat().st_size > 99 for path in tmp_path.iterdir())
    assert (first, len(builds)) == (tables[0], is_harmed)


def test_no_thread_can_start_or_be_cut_off_while_the_process_exits(tmp_path, monkeypatch):
    """Exit waits for a thread only if that is no daemon, and was started before."""
    monkeypatch.setenv("CALLSITES_CACHE_DIR", str(tmp_path))
    starts, start = [], threading.Thread.start

    def note(thread):
        starts.append((threading.current_thread(), thread.daemon))
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", note)
    recording = fixture_recording(BUILD)
    with Session([FIXTURES / BUILD]) as session:
        session.backtrace_report(event_for(recording, recording["landmarks"][0]))
    assert set(starts) == {(threading.current_thread(), False)}
    assert {path.suffix for path in tmp_path.iterdir()} == {".tables"}
