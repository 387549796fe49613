"""The situations that debuggers' own tests cover, held to real runs of each toolchain's output."""

import shutil

import pytest
from support import FIXTURES, fixture_recording, frames_of, replay, with_tools
from truth.building import PROGRAMS, Toolchain, build_situations, run

from callsites import Session

EXPECTED = [
    "sink alternate3* alternate2 alternate1* main",
    "sink either2* main",
    "sink used3* used1* main",
    "sink main",
    "sink detour* main",
    "sink ... fork_in_road* main",
    "sink mutual1* main",
    "sink inlined+ container* main",
    "sink static_in_other_object* in_other_object* main",
    "sink static_in_library* in_library* main",
    "sink recurse hop2* hop1* recurse hop2* hop1* recurse main",
    "sink countdown* main",
    "fatal gives_up jumper* main",
]
FORK, MUTUAL, INLINED = 5, 6, 7
WITHOUT_DWARF = [frames.replace("inlined+ ", "") for frames in EXPECTED]

MATRIX = [
    *(
        Toolchain(compiler, arch, dwarf)
        for compiler in ("gcc", "clang")
        for arch in ("x86_64", "arm64")
        for dwarf in (4, 5, 0)
    ),
    *(Toolchain("clang", arch, dwarf, "macho") for arch in ("arm64", "x86_64") for dwarf in (4, 5)),
]
VARIATIONS = [
    (Toolchain("gcc"), "-fno-plt"),
    (Toolchain("gcc"), "-fno-pie -no-pie -fPIC"),
    (Toolchain("gcc"), "-fcf-protection -Wl,-z,ibtplt"),
    (Toolchain("gcc"), "-gz=zlib-gnu"),
    (Toolchain("gcc"), "-gdwarf64"),
    (Toolchain("gcc"), "-fno-asynchronous-unwind-tables"),
    (Toolchain("gcc"), "-fuse-ld=gold"),
    (Toolchain("gcc"), "-fuse-ld=mold"),
    (Toolchain("gcc", "arm64"), "-mbranch-protection=standard"),
    (Toolchain("gcc", "arm64"), "-fno-plt"),
    (Toolchain("clang"), "-gz=zstd"),
    (Toolchain("clang"), "-Os"),
    (Toolchain("clang", dwarf=4), "-glldb"),
    (Toolchain("clang"), "-ffunction-sections -Wl,--gc-sections"),
    (Toolchain("clang", "arm64"), "-mbranch-protection=standard"),
]
COMMITTED = sorted(path.name for path in FIXTURES.iterdir() if (path / "recording.json").exists())


@pytest.mark.parametrize("toolchain", [with_tools(toolchain) for toolchain in MATRIX])
def test_each_toolchain(toolchain, tmp_path):
    recording = build_situations(toolchain, tmp_path)
    assert replay(recording) == (EXPECTED if toolchain.dwarf else WITHOUT_DWARF)


@pytest.mark.needs("mold")
@pytest.mark.parametrize(
    ("toolchain", "flags"), [with_tools(t, flags, id=f"{t} {flags}") for t, flags in VARIATIONS]
)
def test_compiler_and_linker_options(toolchain, flags, tmp_path):
    assert replay(build_situations(toolchain, tmp_path, flags.split())) == EXPECTED


@pytest.mark.parametrize("name", COMMITTED)
def test_committed_builds(name):
    assert replay(fixture_recording(name), Session([FIXTURES / name])) == EXPECTED


@pytest.mark.parametrize("name", COMMITTED)
def test_gaps_name_their_candidates(name):
    recording, session = fixture_recording(name), Session([FIXTURES / name])
    fork = frames_of(session, recording, recording["landmarks"][FORK])
    assert (fork[1].missing, set(fork[1].candidates)) == ("certain", {"left", "right"})
    assert (fork[2].file, fork[2].line) == ("situations/main.c", None)
    mutual = frames_of(session, recording, recording["landmarks"][MUTUAL])
    assert (mutual[1].missing, mutual[1].candidates) == ("possible", ("mutual2",))


@pytest.mark.parametrize("name", COMMITTED)
def test_a_jump_has_its_line_and_inlined_callers(name):
    source = (PROGRAMS / "situations" / "main.c").read_text().splitlines()
    recording = fixture_recording(name)
    frames = frames_of(Session([FIXTURES / name]), recording, recording["landmarks"][INLINED])
    assert "the jump in inlined" in source[frames[1].line - 1]
    assert "the call of inlined" in source[frames[2].line - 1]
    assert frames[2].address == recording["landmarks"][INLINED][0]["erased"][0]["jump"]


def test_without_code_llvm_proves_only_the_first_hop(tmp_path):
    name = "macho-arm64-clang-dwarf5"
    for bundle in (FIXTURES / name).glob("*.dSYM"):
        shutil.copytree(bundle, tmp_path / bundle.name)
    recording = fixture_recording(name)
    used = recording["landmarks"][2]
    assert replay(recording, Session([tmp_path]))[2] == "sink used1* main"
    gap = frames_of(Session([tmp_path]), recording, used)[1]
    assert (gap.missing, gap.candidates, gap.likely) == ("possible", ("used3",), ("used3",))

    likely = Session([tmp_path], likely=True)
    assert replay(recording, likely)[2] == "sink used3* used1* main"
    evidence = [f.evidence for f in frames_of(likely, recording, used) if f.kind == "tail_call"]
    assert evidence == ["likely", "proven"]


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("gcc", dwarf=n)) for n in (4, 5)])
def test_without_code_gcc_flags_are_proof(toolchain, tmp_path):
    recording = build_situations(toolchain, tmp_path)
    for name in ("situations", "libchain.so"):
        run("objcopy", "--only-keep-debug", tmp_path / name, tmp_path / f"{name}.debug")
        (tmp_path / name).unlink()
    recording["moments"] = [m for m in recording["moments"] if m[0]["function"]]
    assert replay(recording, Session([tmp_path]), slack=5) == EXPECTED


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain(c)) for c in ("gcc", "clang")])
def test_stripped_binaries_lose_names_but_no_frames(toolchain, tmp_path):
    recording = build_situations(toolchain, tmp_path)
    run("strip", tmp_path / "situations", tmp_path / "libchain.so")
    counts = [frames.count("*") for frames in replay(recording)]
    assert counts == [frames.count("*") for frames in EXPECTED]
