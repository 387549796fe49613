"""What settles a call through a pointer, with a dump or without. Real runs give the truth."""

import json
from functools import cache

import pytest
from support import command, frames_of, replay, with_tools
from truth.building import Toolchain, record_elf, run
from truth.crashing import crash
from truth.judging import event_for

from callsites import Session

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
ARM_GCC, ARM_CLANG = Toolchain("gcc", "arm64"), Toolchain("clang", "arm64")


def build(toolchain, out, source, *flags):
    toolchain.compile("hazards", "-c", "sink.c", *flags, "-o", out / "sink.o")
    cxx = source.endswith(".cpp")
    toolchain.compile("hazards", source, out / "sink.o", *flags, "-o", out / "program", cxx=cxx)
    return record_elf(out / "program", toolchain.arch)


def added(recording):
    """For each run of sink: the frames added above it, each of which must have run."""
    replay(recording)
    session, found = Session(likely=True), []
    for sample in recording["landmarks"]:
        frames = [f for f in frames_of(session, recording, sample) if f.kind == "tail_call"]
        assert {f.address for f in frames} <= {e["jump"] for e in sample[0]["erased"]}
        found.append(" ".join(f"{f.function} {f.evidence}" for f in frames))
    return found


@pytest.mark.parametrize(
    ("toolchain", "flag"),
    [
        *(with_tools(t, "-pie") for t in (GCC, CLANG, ARM_GCC, ARM_CLANG)),
        with_tools(GCC, "-static", id="static"),
        with_tools(GCC._replace(dwarf=0), "-pie"),
    ],
)
def test_each_kind_of_evidence(toolchain, flag, tmp_path):
    found = added(build(toolchain, tmp_path, "evidence.c", flag))
    table, argument, variable, slot, field, either = found
    assert (table, argument) == ("in_table proven", "passed_down proven")
    # On arm64 a variable's writes are not known to be all.
    assert variable == "in_variable " + ("likely" if toolchain.arch == "arm64" else "proven")
    assert slot == ("writes likely" if toolchain.dwarf else "")
    assert field == ("in_other_type likely" if toolchain.dwarf else "")
    assert either == ""


@pytest.mark.parametrize(
    "toolchain", [*map(with_tools, (GCC, CLANG, ARM_CLANG, CLANG._replace(dwarf=0)))]
)
def test_virtual_calls_by_slot_and_by_method(toolchain, tmp_path):
    flags = ["-fno-devirtualize-speculatively"] if toolchain is GCC else []
    assert added(build(toolchain, tmp_path, "methods.cpp", *flags)) == [
        "Reader::open likely",
        "Reader::read likely" if toolchain.dwarf else "",
    ]


@pytest.mark.parametrize("toolchain", [*map(with_tools, (CLANG, ARM_CLANG))])
def test_a_checked_type_is_proof(toolchain, tmp_path):
    recording = build(toolchain, tmp_path, "checked.c", "-fsanitize=kcfi")
    event = json.loads(event_for(recording, recording["landmarks"][0]))
    frames = Session().backtrace_report(json.dumps(event).encode()).threads[0].frames
    assert [(f.function, f.evidence) for f in frames if f.kind == "tail_call"] == [
        ("takes_long", "proven")
    ]


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
def test_a_rival_that_is_hard_to_see_stops_a_guess(toolchain, tmp_path):
    library = tmp_path / "libunseen.so"
    toolchain.compile("hazards", "unseen.c", "-DLIBRARY", "-shared", "-fPIC", "-o", library)
    assert added(build(toolchain, tmp_path, "unseen.c", library)) == ["", ""]


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
@pytest.mark.parametrize(("flag", "frames"), [("-URIVAL", "plug_in likely"), ("-DRIVAL", "")])
def test_a_function_from_dlsym_is_a_candidate(toolchain, flag, frames, tmp_path):
    library = tmp_path / "libplug.so"
    toolchain.compile("hazards", "looked_up.c", "-DLIBRARY", "-shared", "-fPIC", "-o", library)
    recording = build(toolchain, tmp_path, "looked_up.c", flag, "-Wl,--no-as-needed", library)
    assert added(recording) == [frames]


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
def test_what_lies_after_an_array_has_not_its_type(toolchain, tmp_path):
    toolchain.compile("hazards", "-c", "after_array.c", "-DSECOND_UNIT", "-o", tmp_path / "2.o")
    recording = build(toolchain, tmp_path, "after_array.c", tmp_path / "2.o")
    assert added(recording) == ["relay proven"]


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
def test_a_member_of_a_linker_set_is_not_private(toolchain, tmp_path):
    assert not any(
        "replaced" in each for each in replay(build(toolchain, tmp_path, "linker_set.c"))
    )


@pytest.mark.parametrize("toolchain", [with_tools(GCC._replace(dwarf=0))])
def test_a_number_that_equals_an_address_is_no_pointer(toolchain, tmp_path):
    build(toolchain, tmp_path, "lookalike.c", "-DNUMBER=1", "-DDATA=1")
    rows = [line.split() for line in run("nm", tmp_path / "program").splitlines()]
    at = {row[-1]: row[0] for row in rows}
    flags = [f"-DNUMBER=0x{at['bystander']}", f"-DDATA=0x{at['data']}"]
    assert added(build(toolchain, tmp_path, "lookalike.c", *flags)) == ["called likely"]


@pytest.fixture(scope="module")
def guessed_and_true(tmp_path_factory):
    """The frames added to a core of handlers.c, and the handler that said it ran."""

    @cache
    def built(toolchain):
        program = tmp_path_factory.mktemp("build") / "handlers"
        toolchain.compile("crashes", "handlers.c", "-o", program)
        return program

    def read(toolchain, way):
        folder = tmp_path_factory.mktemp(way) / "run"
        core, ran = crash(folder, built(toolchain), way, arch=toolchain.arch)
        frames = Session(likely=True).backtrace_report(core).threads[0].frames
        return [(f.function, f.evidence) for f in frames if f.kind == "tail_call"], ran

    return read


@pytest.mark.needs("cores")
@pytest.mark.parametrize("toolchain", [*map(with_tools, (GCC, CLANG))])
@pytest.mark.parametrize("way", ["steady", "index"])
def test_a_dump_shows_a_pointer_that_has_not_changed(toolchain, way, guessed_and_true):
    guessed, ran = guessed_and_true(toolchain, way)
    assert guessed == [(ran, "likely")]


@pytest.mark.needs("cores")
@pytest.mark.parametrize("toolchain", [*map(with_tools, (GCC, CLANG, ARM_GCC))])
@pytest.mark.parametrize(
    "way", ["field", "helper", "table", "loop", "either", "variable", "countdown"]
)
def test_the_next_handler_is_not_taken_for_the_one_that_ran(toolchain, way, guessed_and_true):
    guessed, ran = guessed_and_true(toolchain, way)
    assert ran
    assert guessed in ([], [(ran, "likely")])


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
def test_what_the_user_is_told(toolchain, tmp_path):
    recording = build(toolchain, tmp_path, "evidence.c")

    def text(landmark, *options):
        (tmp_path / "event").write_bytes(event_for(recording, recording["landmarks"][landmark]))
        return command("backtrace", *options, tmp_path / "event").out

    assert "by the read-only table at" in text(0, "--explain")
    assert "frames missing: likely writes" in text(3)
    assert "one_of_two or other_of_two" in text(5, "--explain")
    calls = command("dump", "--format", "json", tmp_path / "program").objects[0]["call_sites"]
    targets = {c["caller"]: (c["evidence"], set(c["targets"])) for c in calls if "targets" in c}
    assert targets["by_table"] == ("proven", {"idle", "in_table", "rests"})
    assert targets["by_slot"] == ("likely", {"writes"})
    assert '"by_table" -> "in_table"' in command("graph", tmp_path / "program").out
    assert "idle, in_table" in command("graph", "--format", "graphml", tmp_path / "program").out
    assert "by_table" not in command("graph", "--report", "gaps", tmp_path / "program").out
