"""The right files are found wherever users keep them, and the wrong ones are never used."""

import json
import shutil

import pytest
from support import FIXTURES, command, fixture_recording, frames_of, replay
from truth.building import LLVM, Toolchain, build_situations, run
from truth.judging import event_for, notation

from callsites import Session
from callsites.debugfiles import finder

ELF, MACH_O = "elf-x86_64-gcc-dwarf5", "macho-arm64-clang-dwarf5"
WITH_DWARF = "sink inlined+ container* main"
binutils = pytest.mark.needs("objcopy", "x86_64-linux-gnu-objcopy")


def inlined_chain(session, name=ELF, recording=None):
    recording = recording or fixture_recording(name)
    return notation(frames_of(session, recording, recording["landmarks"][7]))


def notices(session, name=ELF):
    recording = fixture_recording(name)
    return session.backtrace_report(event_for(recording, recording["landmarks"][7])).notices


def split(binary, debug):
    """Copies the fixture as a stripped binary and its debug file."""
    for path in (binary, debug):
        path.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", FIXTURES / ELF / "situations", debug)
    run("objcopy", "--strip-all", FIXTURES / ELF / "situations", binary)


def build_id_path(root):
    build_id = next(i for i in fixture_recording(ELF)["images"] if "situations" in i["code_file"])
    return root / ".build-id" / build_id["code_id"][:2] / f"{build_id['code_id'][2:]}.debug"


def test_a_renamed_file_deep_in_a_folder_is_found_by_its_id(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    shutil.copy(FIXTURES / ELF / "situations", tmp_path / "a" / "b" / "build-1234")
    assert inlined_chain(Session([tmp_path])) == WITH_DWARF


def test_another_build_is_never_used():
    other = FIXTURES / "elf-x86_64-clang-dwarf5"
    assert inlined_chain(Session([other])) == "None None"
    (notice,) = notices(Session([other]))
    assert f"looked in /app/situations, {other}" in notice
    assert f"{other}/situations was not used: its build id is" in notice


@binutils
def test_a_sysroot_with_its_build_id_folder(tmp_path):
    split(tmp_path / "app" / "situations", build_id_path(tmp_path / "usr/lib/debug"))
    assert inlined_chain(Session(sysroot=tmp_path)) == WITH_DWARF


@binutils
def test_a_sysroot_does_not_hide_the_hosts_debug_files(tmp_path, monkeypatch):
    split(tmp_path / "root/app/situations", build_id_path(tmp_path / "host"))
    monkeypatch.setattr(finder, "_SYSTEM_DEBUG_FOLDER", str(tmp_path / "host"))
    assert inlined_chain(Session(sysroot=tmp_path / "root")) == WITH_DWARF
    assert inlined_chain(Session(sysroot=tmp_path / "root", confine=True)) != WITH_DWARF


@pytest.mark.needs("dwz")
def test_a_dwz_file_in_a_relative_sysroot(tmp_path, monkeypatch):
    (app := tmp_path / "root/app").mkdir(parents=True)
    for name in ("situations", "twin"):
        shutil.copy(FIXTURES / ELF / "situations", app / name)
    run("dwz", "-m", "../common.debug", "-M", "/common.debug", "situations", "twin", cwd=app)
    monkeypatch.chdir(tmp_path)
    assert (inlined_chain(Session(sysroot="root")), notices(Session(sysroot="root"))) == (
        WITH_DWARF,
        [],
    )


@binutils
def test_a_build_id_folder_named_by_the_user(tmp_path):
    split(tmp_path / "bin" / "situations", build_id_path(tmp_path / "symbols"))
    assert inlined_chain(Session([tmp_path / "bin", tmp_path / "symbols"])) == WITH_DWARF


@binutils
@pytest.mark.parametrize("place", ["app", "app/.debug", "usr/lib/debug/app"])
def test_a_debug_link(place, tmp_path):
    binary, debug = tmp_path / "app" / "situations", tmp_path / place / "symbols.dbg"
    split(binary, debug)
    run("objcopy", f"--add-gnu-debuglink={debug}", binary)
    assert inlined_chain(Session(sysroot=tmp_path)) == WITH_DWARF


@pytest.mark.needs("dwz", *Toolchain("gcc").tools)
@pytest.mark.parametrize("form", [[], ["--dwarf-5"]])
def test_a_dwz_file(form, tmp_path):
    recording = build_situations(Toolchain("gcc"), tmp_path)
    expected = replay(recording)
    shutil.copy(tmp_path / "situations", tmp_path / "twin")
    run("dwz", *form, "-m", "common.debug", "situations", "twin", cwd=tmp_path)
    assert replay(recording) == expected
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "common.debug").rename(tmp_path / "elsewhere" / "common.debug")
    assert replay(recording, Session([tmp_path / "elsewhere"])) == expected
    lacking = Session().backtrace_report(event_for(recording, recording["landmarks"][0]))
    assert "common.debug, which was not found" in lacking.notices[0]


def test_a_dsym_and_its_executable_find_each_other_by_uuid(tmp_path):
    shutil.copytree(FIXTURES / MACH_O / "situations.dSYM", tmp_path / "archive" / "1.2.dSYM")
    shutil.copy(FIXTURES / MACH_O / "situations", tmp_path / "renamed")
    assert inlined_chain(Session([tmp_path]), MACH_O) == WITH_DWARF
    assert notices(Session([tmp_path]), MACH_O) == []
    (notice,) = notices(Session([tmp_path / "archive"]), MACH_O)
    assert "only its debug file was found" in notice


@pytest.mark.needs(*Toolchain("clang", container="macho").tools, LLVM / "llvm-lipo")
@pytest.mark.parametrize("header", [[], ["-fat64"]])
def test_universal_binaries(header, tmp_path):
    recordings = {}
    for arch in ("arm64", "x86_64"):
        (tmp_path / arch).mkdir()
        recordings[arch] = build_situations(Toolchain("clang", arch, 5, "macho"), tmp_path / arch)
    for file in ("situations", "situations.dSYM/Contents/Resources/DWARF/situations"):
        universal = tmp_path / "both" / file
        universal.parent.mkdir(parents=True, exist_ok=True)
        slices = [tmp_path / arch / file for arch in recordings]
        run(LLVM / "llvm-lipo", "-create", *header, *slices, "-output", universal)
    for arch, recording in recordings.items():
        shutil.rmtree(tmp_path / arch)
        assert inlined_chain(Session([tmp_path / "both"]), recording=recording) == WITH_DWARF

    (tmp_path / "stack").write_text("0x100000400\n")
    refused = command("backtrace", "--exe", tmp_path / "both" / "situations", tmp_path / "stack")
    assert (refused.status, "--arch" in refused.err) == (2, True)


def test_a_missing_module_keeps_the_frames_of_the_report():
    frame = {"instruction_addr": "0x1010", "function": "known", "filename": "a.c", "lineno": 3}
    image = {"type": "elf", "code_file": "/gone/app", "image_addr": "0x1000", "image_size": 4096}
    event = {"stacktrace": {"frames": [frame]}, "debug_meta": {"images": [image]}}
    result = Session().backtrace_report(json.dumps(event).encode())
    (kept,) = result.threads[0].frames
    assert (kept.address, kept.function, kept.file, kept.line) == (0x1010, "known", "a.c", 3)
    assert result.notices[0].startswith("app: not found; looked in /gone/app")
