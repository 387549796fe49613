"""Cores and minidumps of real crashes. The source and eu-stack tell what the stacks must be."""

import io
import re
import struct
from functools import cache

import pytest
import zstandard
from support import LIBC, command, debug_file_of, faults_among, physical, with_tools
from truth.building import LLVM, Toolchain
from truth.crashing import crash, eu_stack, gdb, lldb
from truth.judging import notation

from callsites import InputError, Session

pytestmark = pytest.mark.needs("cores")

NATIVE = Toolchain("gcc")
TOOLCHAINS = [NATIVE, Toolchain("clang"), Toolchain("gcc", "arm64"), Toolchain("clang", "arm64", 4)]
STACKS = {
    "plain": r"sink relay\* plain main",
    "in_handler": r"sink relay\* handler \S+ trap to_trap\* in_handler main",
    "null_call": r"None null_call main",
    "by_register": r"sink right\* repeat by_register main",
    "by_memory": r"sink \.\.\. perform by_memory main",
    "threads": r"sink relay\* threads main",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(toolchain=NATIVE, source="crashes", *flags):
        program = tmp_path_factory.mktemp("build") / source
        toolchain.compile("crashes", f"{source}.c", "-pthread", *flags, "-o", program)
        return program

    return build


@pytest.fixture
def core_of(built, tmp_path):
    def make(way, toolchain=NATIVE, *flags):
        return crash(tmp_path / way, built(toolchain, "crashes", *flags), way, arch=toolchain.arch)[
            0
        ]

    return make


def crashed_thread(core, **options):
    return Session(**options).backtrace_report(core).threads[0]


@pytest.mark.parametrize("way", STACKS)
@pytest.mark.parametrize("toolchain", [*map(with_tools, TOOLCHAINS)])
def test_each_way_to_crash(toolchain, way, core_of):
    result = Session(check=True).backtrace_report(core_of(way, toolchain))
    expected = STACKS[way].replace(r"\.\.\. ", r"(\.\.\. )?")
    if toolchain.compiler == "clang":  # It makes no tail call to a function that never returns.
        expected = expected.replace(r"to_trap\*", "to_trap")
    assert re.match(expected, notation(result.threads[0].frames))
    assert len(result.threads) == (3 if way == "threads" else 1)
    assert {thread.end for thread in result.threads} == {"outermost frame"}
    assert [thread.check.reason for thread in result.threads if way != "null_call"] in (
        [],
        [None] * len(result.threads),
    )
    assert faults_among(result.notices) == []


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("gcc", a)) for a in ("x86", "arm")])
def test_cores_of_32_bit_programs(toolchain, core_of):
    thread = crashed_thread(core_of("plain", toolchain, "-static"))
    assert notation(thread.frames).startswith("sink relay* plain main")


@pytest.mark.needs("eu-stack")
@pytest.mark.parametrize("way", ["plain", "in_handler", "in_vdso", "threads"])
def test_physical_frames_equal_eu_stacks(way, core_of):
    core = core_of(way)
    threads = Session().backtrace_report(core).threads
    assert {t.id: [f.address for f in physical(t)] for t in threads} == eu_stack(core)


def test_the_vdso_is_read_from_the_dump(core_of):
    frames = physical(crashed_thread(core_of("in_vdso")))
    assert (frames[0].module, frames[1].found_by) == ("[vdso]", "cfi")


def test_writable_memory_makes_a_frame_likely_only(core_of):
    frames = crashed_thread(core_of("by_memory"), likely=True).frames
    assert [(f.function, f.evidence) for f in frames if f.kind == "tail_call"][:1] == [
        ("right", "likely")
    ]


def test_an_overflow_is_walked_whole_and_folded(core_of):
    core = core_of("overflow")
    assert len(physical(crashed_thread(core))) > 100_000
    lines = command("backtrace", core).out.splitlines()
    assert len(lines) < 20
    assert any("repeat the 2 frames above" in line for line in lines)
    assert any(" main " in line for line in lines)


def test_the_code_serves_where_there_are_no_tables(core_of):
    flags = ["-g0", "-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer"]
    thread = crashed_thread(core_of("plain", NATIVE, *flags))
    assert notation(thread.frames).startswith("sink relay* plain main")
    assert [f.found_by for f in physical(thread)[:3]] == ["registers", "call", "code"]


def test_a_smashed_stack_is_shown_up_to_the_damage(core_of):
    outcome = command("backtrace", "--check", core_of("smash"))
    assert re.findall(r"#\d+ +(\w+)  ", outcome.out) == ["sink", "relay", "smash"]
    assert "check failed at #2: the saved return address is not in code" in outcome.out
    assert outcome.status == 1


def test_a_loop_ends_the_walk(core_of):
    core = core_of("plain", NATIVE, "-fno-omit-frame-pointer")
    slots = crashed_thread(core, slots=True).frames[2].slots
    saved, returns = (
        next(s for s in slots if s.role == r) for r in ("saved rbp", "return address")
    )
    record = struct.pack("<QQ", saved.value, returns.value)
    data = core.read_bytes().replace(record, struct.pack("<QQ", saved.address, returns.value))
    assert crashed_thread(data).end in ("the stack loops", "the stack does not advance")


def test_a_truncated_core_keeps_what_it_has(core_of):
    data = core_of("plain").read_bytes()
    result = Session().backtrace_report(data[: len(data) // 2])
    assert notation(result.threads[0].frames) == "sink"
    assert result.threads[0].end == "the dump lacks the stack memory"
    assert "lacks its last" in result.notices[0]
    with pytest.raises(InputError, match="cut short"):
        Session().backtrace_report(data[:700])


def test_a_compressed_or_piped_core_is_the_same(core_of):
    core = core_of("threads")
    expected = Session().backtrace_report(core).threads
    for data in (core.read_bytes(), zstandard.compress(core.read_bytes())):
        assert Session().backtrace_report(io.BytesIO(data)).threads == expected


def test_a_rebuilt_program_is_not_used(tmp_path):
    program = tmp_path / "program"
    NATIVE.compile("crashes", "crashes.c", "-o", program)
    core, _ = crash(tmp_path / "run", program, "plain")
    NATIVE.compile("crashes", "crashes.c", "-O1", "-o", program)
    result = Session().backtrace_report(core)
    assert result.threads[0].frames[0].function is None
    assert "was not used: its build id is" in result.notices[0]


def test_a_walk_from_given_registers(core_of):
    core = core_of("plain")
    _, _, caller, *outer = crashed_thread(core, slots=True).frames
    # As if `plain` were about to return.
    sp = next(slot.address for slot in caller.slots if slot.role == "return address")
    entry = caller.address - caller.module_offset + symbol_offset(core, "relay")
    outcome = command("backtrace", "--format=json", f"--registers=pc={entry:#x},sp={sp:#x}", core)
    frames = outcome.objects[0]["threads"][0]["frames"]
    addresses = [int(f["address"], 16) for f in frames if f["kind"] == "physical"]
    assert addresses[1:] == [f.address for f in outer if f.kind == "physical"]
    assert "needs pc and sp" in command("backtrace", "--registers=pc=0x1", core).err


def symbol_offset(core, name):
    return next(f.module_offset for f in crashed_thread(core).frames if f.function == name)


def test_memory_is_printed_only_on_request(core_of):
    core = core_of("plain")
    stack = command("backtrace", core).out.partition("Thread")[2]
    assert not re.search("0x|=", stack[: stack.index("main")])
    assert re.search(
        r"return address +crashes\+0x\w+ in main", command("backtrace", "--slots", core).out
    )


@pytest.mark.needs("gdb")
def test_gcore(built, tmp_path):
    gdb("--args", built(), "threads", commands=["run", f"gcore {tmp_path}/core"])
    threads = Session().backtrace_report(tmp_path / "core").threads
    assert re.match(STACKS["threads"], notation(threads[0].frames))
    assert sum("idle" in notation(thread.frames) for thread in threads) == 2


@pytest.mark.needs(LLVM / "lldb")
def test_a_minidump_gives_the_stacks_of_the_same_process_core(built, tmp_path):
    """The kernel writes the core once LLDB lets the process go on."""
    save = f"process save-core --plugin-name=minidump --style=stack {tmp_path}/dump"
    lldb(tmp_path, built(), "threads", commands=[save, "continue"])
    ours, theirs = (
        {t.id: [(f.kind, f.address) for f in t.frames if f.kind != "gap"] for t in result.threads}
        for result in map(Session().backtrace_report, (tmp_path / "dump", *tmp_path.glob("core*")))
    )
    assert len(ours) == 3
    assert ours == theirs


def shown_arguments(core):
    return {
        (frame.function, argument.name): argument.value
        for frame in crashed_thread(core, args=True).frames
        if frame.kind != "gap" and frame.module == "arguments"
        for argument in frame.args or ()
        if argument.value is not None
    }


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O2"])
@pytest.mark.parametrize("toolchain", [*map(with_tools, TOOLCHAINS)])
def test_arguments_are_what_was_passed(toolchain, level, built, tmp_path):
    core, printed = crash(
        tmp_path / "run", built(toolchain, "arguments", level), arch=toolchain.arch
    )
    passed = {(f, name): int(value, 0) for f, name, value in map(str.split, printed.splitlines())}
    shown = shown_arguments(core)
    assert shown.items() <= passed.items()
    assert len(shown) >= len(passed) // 2


@pytest.mark.needs("gdb")
@pytest.mark.parametrize("toolchain", [*map(with_tools, TOOLCHAINS[:2])])
def test_at_least_as_many_arguments_as_gdb(toolchain, built, tmp_path):
    program = built(toolchain, "arguments", "-O2")
    core, printed = crash(tmp_path / "run", program)
    text = gdb(program, core, commands=["set print entry-values preferred", "bt"])
    theirs = {
        f"{function} {name} {value}"
        for function, listed in re.findall(r"(\w+) \((.*)\) at", text)
        for name, value in re.findall(r"(\w+)(?:@entry)?=(-?\w+)", listed)
    } & set(printed.splitlines())
    assert len(shown_arguments(core)) >= len(theirs) > 10


@pytest.mark.needs(debug_file_of(LIBC))
def test_a_declaration_in_an_lto_program_does_not_rename_a_library_function(tmp_path):
    (tmp_path / "a.c").write_text("#include <signal.h>\nint main(void) { return raise(6) + 1; }")
    NATIVE.compile(tmp_path, "-flto", "a.c", "-o", "a")
    frames = physical(crashed_thread(crash(tmp_path / "run", tmp_path / "a")[0]))
    assert [f.file.rpartition("/")[2] for f in frames if f.function == "raise"] == ["raise.c"]


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("gcc", "arm64"))])
def test_start_up_code_runs_once(toolchain, core_of):
    assert (
        notation(crashed_thread(core_of("plain", toolchain, "-static")).frames).count(" _start")
        == 1
    )


def test_mistakes_are_named(core_of, built):
    core = core_of("plain")
    assert "it is a core dump" in command("verify", core).err
    assert "has its build id" in command("backtrace", "--exe", built(NATIVE, "arguments"), core).err
    with core.open() as text, pytest.raises(TypeError, match="not text"):
        Session().backtrace_report(text)
    with pytest.raises(TypeError, match="not dict"):
        Session().backtrace_report({})
    assert Session().backtrace_report(bytearray(core.read_bytes())).threads


@pytest.mark.parametrize(
    ("way", "turn"), [("direct", "descend relay* "), ("indirect", "visit forward* ")]
)
def test_each_turn_of_a_deep_recursion_gains_its_frame(way, turn, tmp_path):
    Toolchain("gcc").compile("benchmarks", "deep.c", "-o", tmp_path / "deep")
    core, _ = crash(tmp_path / "run", tmp_path / "deep", way, 300)
    assert notation(Session().backtrace_report(core).threads[0].frames).startswith(turn * 300)
