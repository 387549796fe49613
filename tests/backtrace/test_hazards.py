"""Code on which a careless reader invents or loses a frame, held to real runs."""

import subprocess

import pytest
from support import command, frames_of, replay, with_tools
from truth.building import Toolchain, record_elf, run
from truth.crashing import crash
from truth.judging import notation

from callsites import Session

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
ARM_GCC, ARM_CLANG = Toolchain("gcc", "arm64"), Toolchain("clang", "arm64")
WITH_DWARF = [GCC, CLANG, ARM_GCC, ARM_CLANG]
EVERY = [with_tools(t._replace(dwarf=dwarf)) for t in WITH_DWARF for dwarf in (5, 0)]


def build(toolchain, out, source, *flags):
    toolchain.compile("hazards", source, "sink.c", *flags, "-o", out / "program")
    return record_elf(out / "program", toolchain.arch)


def with_flags(*pairs):
    cases = [with_tools(t, flags.split(), id=f"{t} {flags}") for t, flags in pairs]
    return pytest.mark.parametrize(("toolchain", "flags"), cases)


@pytest.mark.parametrize("toolchain", [with_tools(GCC._replace(dwarf=n)) for n in (4, 5, 0)])
def test_a_cold_part_belongs_to_its_function(toolchain, tmp_path):
    recording = build(toolchain, tmp_path, "cold.c")
    assert run("nm", tmp_path / "program").count(".cold") >= 3
    expected = [
        "sink relay* calls_from_cold main",
        "sink relay* jumps_from_cold* main",
        "sink rarely* frameless_cold* main",
        "sink rarely* main",
    ]
    assert replay(recording) == expected
    run("strip", "--discard-all", "--keep-section=.debug_*", tmp_path / "program")
    assert replay(recording) == expected
    run("strip", tmp_path / "program")
    assert [frames.count("*") for frames in replay(recording)] == [1, 2, 2, 1]


@pytest.mark.parametrize("toolchain", EVERY)
def test_cxx_thunks_and_names(toolchain, tmp_path):
    toolchain.compile("hazards", "-c", "sink.c", "-o", tmp_path / "sink.o")
    program = tmp_path / "program"
    toolchain.compile("hazards", "thunks.cpp", tmp_path / "sink.o", "-o", program, cxx=True)
    assert replay(record_elf(program, toolchain.arch)) == [
        "sink shapes::measure* shapes::Box::size* shapes::scaled<int>* main"
    ]


@pytest.mark.parametrize("toolchain", EVERY)
def test_an_indirect_jump_hides_no_decoy(toolchain, tmp_path):
    assert replay(build(toolchain, tmp_path, "pointers.c")) == [
        "sink finish* ... dispatch* main",
        "sink finish* handler* main",
    ]


@with_flags(
    (GCC, "-mindirect-branch=thunk -mfunction-return=thunk"),
    (GCC._replace(dwarf=0), "-mindirect-branch=thunk"),
    (GCC, "-mindirect-branch=thunk-inline"),
    (CLANG, "-mretpoline -Wl,-z,retpolineplt"),
    (GCC, "-fno-pie -no-pie"),
    (GCC, "-static"),
    (GCC, "-mcmodel=large"),
    (CLANG, "-Wl,-z,pack-relative-relocs"),
    (ARM_GCC, "-fno-pie -no-pie -mcmodel=large"),
    (ARM_CLANG, "-fno-pie -no-pie -mcmodel=large"),
)
def test_retpolines_and_code_models(toolchain, flags, tmp_path):
    through_jump, _ = replay(build(toolchain, tmp_path, "pointers.c", *flags))
    assert "dispatch*" in through_jump or "large" in flags[-1]
    assert "decoy" not in through_jump


@pytest.mark.parametrize("toolchain", EVERY)
@pytest.mark.parametrize("flags", ["-fPIE -pie", "-fno-pie -no-pie"])
def test_a_jump_table_is_no_edge_but_a_function_table_is(toolchain, flags, tmp_path):
    assert replay(build(toolchain, tmp_path, "tables.c", *flags.split())) == [
        "sink only_way* switches* main",
        "sink indexes* main",
    ]


@pytest.mark.parametrize("toolchain", EVERY)
def test_an_ifunc_leads_to_its_implementations(toolchain, tmp_path):
    recording = build(toolchain, tmp_path, "ifunc.c")
    assert replay(recording) == ["sink common* ... enter* main"]
    gap = frames_of(Session(), recording, recording["landmarks"][0])[2]
    assert set(gap.candidates) == {"fast", "slow"}


@pytest.mark.parametrize("toolchain", [with_tools(toolchain) for toolchain in WITH_DWARF])
def test_an_interposed_symbol_leads_to_every_definition(toolchain, tmp_path):
    for role in ("LIBRARY", "INTERPOSER"):
        library = tmp_path / f"lib{role.lower()}.so"
        toolchain.compile("hazards", "interposed.c", f"-D{role}", "-shared", "-fPIC", "-o", library)
    linking = [f"-L{tmp_path}", "-llibrary", "-Wl,-rpath,$ORIGIN"]
    plain = build(toolchain, tmp_path, "interposed.c", *linking)
    assert replay(plain) == ["sink original* service* client* main"]

    preload = {"LD_PRELOAD": tmp_path / "libinterposer.so"}
    interposed = record_elf(tmp_path / "program", toolchain.arch, preload)
    assert replay(interposed) == ["sink ... client* main"]
    (tmp_path / "libinterposer.so").unlink()
    assert replay(interposed) == ["sink client* main"]


@pytest.mark.parametrize("toolchain", [with_tools(ARM_GCC), with_tools(ARM_CLANG)])
def test_veneers_are_seen_through(toolchain, tmp_path):
    recording = build(toolchain, tmp_path, "far.c", "-Wl,--section-start=.distant=0x10000000")
    assert replay(recording) == ["sink distant* nearby* main"]


@pytest.mark.parametrize("toolchain", [with_tools(GCC), with_tools(GCC._replace(dwarf=0))])
def test_handwritten_assembly(toolchain, tmp_path):
    assert replay(build(toolchain, tmp_path, "handwritten.S")) == [
        "sink fallen_into* falls* main",
        "sink fallen_into* enters_middle* main",
        "sink returns_to_jump* main",
        "sink hides_jump* main",
    ]


@with_flags((CLANG, "-fuse-ld=lld"), (GCC, "-fuse-ld=gold"), (ARM_CLANG, "-fuse-ld=lld"))
def test_the_call_site_names_a_folded_twin(toolchain, flags, tmp_path):
    folding = ["-ffunction-sections", "-Wl,--icf=all,--gc-sections"]
    recording = build(toolchain, tmp_path, "folded.c", *flags, *folding)
    first, second = (sample[0]["erased"][0]["entry"] for sample in recording["landmarks"])
    assert first == second
    assert replay(recording) == ["sink twin_a* to_a* main", "sink twin_b* to_b* main"]


@pytest.mark.parametrize("toolchain", [with_tools(GCC)])
@pytest.mark.parametrize("libc", ["found", "missing"])
def test_a_signal_frame_is_never_bridged(toolchain, libc, tmp_path):
    program = tmp_path / "program"
    toolchain.compile("hazards", "signal.c", "-o", program)
    stack = subprocess.run([program], capture_output=True, check=True).stdout
    if libc == "missing":
        stack = stack.replace(b"/lib/", b"/absent/")
    frames = notation(Session().backtrace_report(stack).threads[0].frames)
    assert frames.startswith("report ")
    assert frames.endswith(" faults main")
    assert "*" not in frames


def test_a_table_of_the_function_that_follows_is_no_switch(tmp_path):
    flags = ("-Os", "-fno-pie", "-no-pie", "-fno-toplevel-reorder")
    recording = build(GCC._replace(dwarf=0), tmp_path, "table_of_next.c", *flags)
    assert replay(recording) == ["sink next* choose* main"]


@pytest.mark.needs(*GCC.tools, "cores")
@pytest.mark.parametrize(
    ("words", "calls", "halves"),
    [
        ([], ["release", "main"], ["physical", "tail_call"]),
        (["inlined"], ["release", "release_two", "main"], ["physical", "inlined"]),
        (["back"], ["check", "main"], ["inlined", "physical"]),
    ],
)
def test_text_shows_a_split_function_once(tmp_path, words, calls, halves):
    GCC.compile("hazards", "split.c", "-o", tmp_path / "program")
    assert "release.part.0" in run("nm", tmp_path / "program")
    core, _ = crash(tmp_path / "run", tmp_path / "program", *words)
    rows = [line.split() for line in command(core).out.splitlines() if line.startswith("#")]
    assert [row[1] for row in rows if row[2].startswith("split.c")] == calls
    result = command("--format=json", core).objects[0]
    own = [each for each in result["threads"][0]["frames"] if each.get("function") == calls[0]]
    assert [each["kind"] for each in own] == halves
    assert [each.get("role") for each in own] == ["part", None]
    assert (result["crash"]["function"], result["crash"]["line"]) == (calls[0], own[0]["line"])


def crashed_stack(program, *arguments):
    core, _ = crash(program.parent / f"run{len(arguments)}", program, *arguments)
    return notation(Session().backtrace_report(core).threads[0].frames)


@pytest.mark.needs("cores")
def test_a_callee_reaches_only_the_variables_that_it_is_given(tmp_path):
    GCC.compile("hazards", "exposed_frames.c", "-o", tmp_path / "program")
    assert " store first* protect main" in crashed_stack(tmp_path / "program")
    assert "first*" not in crashed_stack(tmp_path / "program", "by the end")


@pytest.mark.needs("cores")
def test_a_computed_goto_into_a_part_that_has_lost_its_symbol(tmp_path):
    GCC.compile("hazards", "cold_label.c", "-rdynamic", "-o", tmp_path / "program")
    assert "dispatch.cold" in run("nm", tmp_path / "program")
    run("strip", tmp_path / "program")
    stack = crashed_stack(tmp_path / "program")
    assert ("dispatch* main" in stack, "relay" in stack) == (True, False)


@pytest.mark.needs("cores")
def test_a_call_in_a_loop_is_not_taken_for_a_merged_one(tmp_path):
    (tmp_path / "loop.c").write_text(
        """volatile int count; int *volatile nowhere; void *lock = &lock;
        __attribute__((noipa)) void take(void *it) { count++; }
        __attribute__((noipa)) void sleep_on(void *it, long time) { *nowhere = 1; }
        __attribute__((noipa)) int is_ready(void) { return count > 5; }
        static inline void await(void *it) { sleep_on(it, 0); }
        int main(void) {
            void *it = lock;
            if (it) take(it);
            while (!is_ready())
                await(it);
            return 0;
        }"""
    )
    GCC.compile(tmp_path, "loop.c", "-o", tmp_path / "program")
    core, _ = crash(tmp_path / "run", tmp_path / "program")
    frames = Session().backtrace_report(core).threads[0].frames
    assert [(each.function, each.line) for each in frames[1:3]] == [("await", 5), ("main", 10)]
