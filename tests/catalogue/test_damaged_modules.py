"""Damage costs only its own module, and is told of whichever reports came before."""

import itertools
import os
import shutil
import time

import pytest
from elftools.elf.elffile import ELFFile
from support import FIXTURES, fixture_recording
from truth.building import Toolchain, build_situations
from truth.judging import event_for

from callsites import Session
from callsites.objects.isolation import run_in_child

ELF, MACH_O = "elf-x86_64-gcc-dwarf5", "macho-arm64-clang-dwarf5"


def answers_in_any_order(recording, folder):
    """The distinct lists of notices, once each answer has been held to a fresh session's."""
    events = [event_for(recording, sample) for sample in recording["landmarks"]]
    fresh = {event: Session([folder], cache=False).backtrace_report(event) for event in events}
    for order in (events, events[::-1]):
        session = Session([folder])
        for event in order * 2:
            assert session.backtrace_report(event) == fresh[event]
    return {tuple(n for n in each.notices if "libc.so" not in n) for each in fresh.values()}


@pytest.mark.parametrize("code", [b"\x7f", b"\xff" * 9 + b"\x01", b"\xff" * 10 + b"\x7f"])
def test_a_damaged_unit(code, tmp_path):
    """The longer abbreviation codes do not fit a machine word."""
    shutil.copytree(FIXTURES / ELF, tmp_path, dirs_exist_ok=True)
    with open(tmp_path / "situations", "r+b") as file:
        elf = ELFFile(file)
        unit = list(elf.get_dwarf_info().iter_CUs())[-1]
        child = next(unit.get_top_DIE().iter_children())
        file.seek(elf.get_section_by_name(".debug_info")["sh_offset"] + child.offset)
        file.write(code)
    unharmed, harmed = sorted(answers_in_any_order(fixture_recording(ELF), tmp_path))
    assert unharmed == ()
    assert f"the unit at {unit.cu_offset:#x}: " in harmed[0]


@pytest.mark.needs(*Toolchain("gcc").tools)
@pytest.mark.parametrize("version", [4, 5])
def test_missing_dwo_files(version, tmp_path, monkeypatch):
    recording = build_situations(Toolchain("gcc", dwarf=version), tmp_path, ["-gsplit-dwarf"])
    files = {path: path.read_bytes() for path in sorted(tmp_path.glob("situations*.dwo"))}
    assert len(files) == 2
    for absent in [*itertools.combinations(files, 1), files]:
        for path, content in files.items():
            path.unlink(missing_ok=True) if path in absent else path.write_bytes(content)
        assert "which was not found" in str(answers_in_any_order(recording, tmp_path))
    session, event = Session([tmp_path]), event_for(recording, recording["landmarks"][7])
    assert session.backtrace_report(event).notices == session.backtrace_report(event).notices != []
    for path, content in files.items():
        path.write_bytes(content)
    monkeypatch.setattr(time, "monotonic", lambda now=time.monotonic: now() + 5)
    assert session.backtrace_report(event).notices == []


def test_a_crash_of_lief_costs_that_module_only(monkeypatch):
    from callsites.objects import macho_linking

    recording, read = fixture_recording(MACH_O), macho_linking._read
    library = (FIXTURES / MACH_O / "libchain.dylib").read_bytes()
    monkeypatch.setattr(macho_linking, "_read", lambda b: os.abort() if b == library else read(b))
    session = Session([FIXTURES / MACH_O], cache=False)
    results = [session.backtrace_report(event_for(recording, s)) for s in recording["landmarks"]]
    assert "container" in [getattr(f, "function", None) for f in results[7].threads[0].frames]
    assert all("libchain.dylib" in notice for each in results for notice in each.notices)


def test_a_child_that_fails_leaves_nothing_behind():
    before = os.listdir("/proc/self/fd")
    assert [run_in_child(work) for work in (os.abort, lambda: 1 / 0, lambda: 7)] == [None, None, 7]
    assert os.listdir("/proc/self/fd") == before


def test_a_changed_byte_on_which_lief_1_0_crashes(tmp_path):
    shutil.copytree(FIXTURES / MACH_O, tmp_path, dirs_exist_ok=True)
    with open(tmp_path / "situations", "r+b") as file:
        file.seek(49662)
        file.write(b"v")
    recording = fixture_recording(MACH_O)
    result = Session([tmp_path]).backtrace_report(event_for(recording, recording["landmarks"][7]))
    assert result.threads[0].frames[0].function == "sink"
    assert "its Mach-O load commands are damaged" in result.notices[0]
