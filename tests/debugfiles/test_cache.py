"""The cache changes how long an answer takes, and nothing else."""

import os
import random
import shutil
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile
from support import FIXTURES, fixture_recording
from truth.judging import event_for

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
