"""Each format is read, and written back with the frames that really ran and nothing else."""

import difflib
import json
import os
import re
import subprocess
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from support import FIXTURES, LIBC, command, debug_file_of, fixture_recording
from truth import reports as writers
from truth.building import LLVM, PROGRAMS, Toolchain, run
from truth.crashing import PEER_ENVIRONMENT, crash
from truth.judging import faults, notation

from callsites import InputError, Session

ELF, MACH_O = "elf-arm64-gcc-dwarf4", "macho-arm64-clang-dwarf5"
WRITTEN = {
    writers.sentry: ELF,
    writers.stackwalk: ELF,
    writers.tombstone: ELF,
    writers.logcat: ELF,
    writers.coredumpctl: ELF,
    writers.ips: MACH_O,
    writers.apple_crash: MACH_O,
}
each_writer = pytest.mark.parametrize("write", WRITTEN, ids=lambda write: write.__name__)
GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
CHAIN = "sink relay* gate* work main"


def rewritten(session, report, **options):
    """Also holds the filter to its promises."""
    output = session.rewrite_report(report, **options)
    assert session.rewrite_report(output, **options) == output
    before, after = (session.backtrace_report(text).threads for text in (report, output))
    assert after == before
    return output.decode()


def first_sample(write):
    recording = fixture_recording(WRITTEN[write])
    return Session([FIXTURES / WRITTEN[write]]), write(recording, recording["landmarks"][0])


@each_writer
def test_reports_of_recorded_runs(write):
    recording, session = fixture_recording(WRITTEN[write]), Session([FIXTURES / WRITTEN[write]])
    for sample in recording["landmarks"]:
        report = write(recording, sample).encode()
        (thread,) = session.backtrace_report(report).threads
        found = [f for f in thread.frames if f.kind == "tail_call"]
        if write not in (writers.tombstone, writers.logcat):  # They have no run-time addresses.
            assert faults(sample, thread.frames) == []
        assert notation(thread.frames) == notation(
            session.backtrace_report(writers.sentry(recording, sample).encode()).threads[0].frames
        )
        # The one has the stack twice, and the other two marks on a frame.
        copies = 2 if write in (writers.stackwalk, writers.sentry) else 1
        assert len(re.findall("tail.call", rewritten(session, report))) == copies * len(found)


@each_writer
def test_without_binaries_nothing_changes(write):
    report = b"\xef\xbb\xbf" + first_sample(write)[1].replace("\n", "\r\n").encode()
    assert Session().rewrite_report(report) == report


@each_writer
@pytest.mark.parametrize("end", ["\r\n", "\r\r\n"], ids=repr)
def test_line_ends_are_kept(write, end):
    session, report = first_sample(write)
    output = rewritten(session, report.encode())
    assert rewritten(session, report.replace("\n", end).encode()) == output.replace("\n", end)


@pytest.mark.parametrize("write", [writers.sentry, writers.ips])
def test_json_is_only_added_to(write):
    session, report = first_sample(write)
    changes = difflib.ndiff(report.splitlines(), rewritten(session, report.encode()).splitlines())
    assert {line[0] for line in changes} == {" ", "+"}


def test_sentry_gets_the_address_after_the_jump():
    session, report = first_sample(writers.sentry)
    sample = fixture_recording(ELF)["landmarks"][0]
    event = json.loads(rewritten(session, report.encode()))
    rows = event["exception"]["values"][0]["stacktrace"]["frames"]
    true = [
        address
        for frame in sample
        for address in (frame["address"], *(e["jump"] + 4 for e in frame["erased"] or ()))
    ]
    assert [int(row["instruction_addr"], 16) for row in reversed(rows)] == true


def test_stackwalk_is_renumbered_in_both_copies():
    session, report = first_sample(writers.stackwalk)
    output = json.loads(rewritten(session, report.encode()))
    thread = output["threads"][0]
    assert [row["frame"] for row in thread["frames"]] == list(range(5))
    assert (thread["frame_count"], output["crashing_thread"]) == (5, thread)


@pytest.mark.parametrize("write", [writers.sentry, writers.stackwalk])
def test_annotation_leaves_the_frames_alone(write):
    session, report = first_sample(write)
    output = json.loads(rewritten(session, report.encode(), annotate=True))
    note = (output.pop("contexts", None) or output).pop("callsites")
    assert [row["function"] for row in note["tail_calls"]] == ["alternate3", "alternate1"]
    assert output == json.loads(report)


def test_interleaved_stacks_are_left_alone():
    session, report = first_sample(writers.tombstone)
    doubled = "".join(2 * line for line in report.splitlines(True)).encode()
    assert session.rewrite_report(doubled) == doubled


def test_a_format_can_be_forced():
    session, report = first_sample(writers.tombstone)
    assert session.backtrace_report(report.encode(), input_format="tombstone").threads
    with pytest.raises(InputError, match="no stack was found"):
        session.backtrace_report(report.encode(), input_format="gdb")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(toolchain, *flags, source="reported"):
        program = tmp_path_factory.mktemp("build") / source
        toolchain.compile("crashes", f"{source}.c", *flags, "-o", program)
        return program

    return build


def printed(*words, **settings):
    settings = [f"{name}={value}" for name, value in settings.items()]
    words = [*PEER_ENVIRONMENT, *settings, *map(str, words)]
    return subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=50
    ).stdout


def assert_chain(report, *paths, chain=CHAIN):
    """In our own output, and among the report's rows, whether or not a log has prefixed them."""
    session = Session(paths)
    stacks = [notation(thread.frames) for thread in session.backtrace_report(report).threads]
    assert any(chain in stack for stack in stacks), (stacks, report.decode())
    output = rewritten(session, report)
    names = [name.rstrip("*") for name in chain.split() if "*" in name]
    assert re.search(r"\b.*\n(?:    .*\n)*.*\b".join(names), output), output
    numbers = [int(n) for n in re.findall(r"#(\d+)[ :]", output)]
    assert all(b in (a + 1, 0, 1) for a, b in pairwise(numbers)), output

    def logged(text):
        return b"".join(b"2027-01-01T10:00:00Z app[7]: " + line for line in text.splitlines(True))

    assert session.rewrite_report(logged(report)) == logged(output.encode())


@pytest.mark.parametrize("flags", [[], ["-rdynamic"], ["-no-pie"]], ids=str)
@pytest.mark.parametrize("way", ["fd", "strings"])
def test_glibc(way, flags, built):
    assert_chain(printed(built(GCC, *flags), way))


def test_glibc_rows_in_a_json_log(built):
    def logged(text):
        return b"".join(b'{"msg": "%s"}\n' % line for line in text.splitlines())

    report, session = printed(built(GCC, "-rdynamic"), "fd"), Session()
    assert session.rewrite_report(report) != report
    assert session.rewrite_report(logged(report)) == logged(session.rewrite_report(report))


def test_a_rebuilt_program_without_an_id_in_the_report_is_not_used(tmp_path):
    GCC.compile("crashes", "reported.c", "-o", tmp_path / "program")
    report = printed(tmp_path / "program", "fd")
    GCC.compile("crashes", "crashes.c", "-o", tmp_path / "program")
    result = Session().backtrace_report(report)
    assert result.threads[0].frames[0].function is None
    assert "does not fit its code" in result.notices[0]


@pytest.mark.needs(*CLANG.tools, LLVM / "llvm-symbolizer")
@pytest.mark.parametrize("options", ["symbolize=1", "symbolize=0", "color=always"])
@pytest.mark.parametrize("toolchain", [GCC, CLANG], ids=str)
@pytest.mark.parametrize(("tool", "way"), [("address", "overflow"), ("undefined", "undefined")])
def test_sanitizers(tool, way, toolchain, options, built):
    program = built(toolchain, f"-fsanitize={tool}")
    settings = dict.fromkeys(["ASAN_OPTIONS", "UBSAN_OPTIONS"], f"{options}:print_stacktrace=1")
    assert_chain(printed(program, way, **settings))


@pytest.mark.needs(*CLANG.tools, LLVM / "llvm-symbolizer")
def test_thread_sanitizer(built):
    """Its own shadow stack has every function that it instruments, and those keep their frames."""
    crashing = built(CLANG, "-fsanitize=thread", source="crashes")
    report = printed(crashing, "plain")
    session = Session([crashing])
    assert notation(session.backtrace_report(report).threads[0].frames).startswith(
        "sink relay plain"
    )
    assert session.rewrite_report(report) == report


@pytest.mark.needs("g++")
def test_allocation_stacks_come_from_frame_pointers(tmp_path):
    """Only `grab` has none, so the report skips `work`."""
    source = (PROGRAMS / "crashes/allocating.cpp").read_text().replace("../", f"{PROGRAMS}/")
    marked = 'KEEP __attribute__((optimize("omit-frame-pointer"))) int grab'
    (tmp_path / "a.cpp").write_text(source.replace("KEEP int grab", marked))
    GCC.compile(
        tmp_path, "-fsanitize=address", "-fno-omit-frame-pointer", "a.cpp", "-o", "a", cxx=True
    )
    session = Session([tmp_path / "a"])
    allocation = session.backtrace_report(printed(tmp_path / "a")).threads[1]
    assert (allocation.name, allocation.id) == ("allocated by", "T0")
    assert re.match(r"\w*malloc grab main", notation(allocation.frames))
    freeing = session.backtrace_report(printed(tmp_path / "a", "again")).threads[1]
    assert notation(freeing.frames).startswith("operator delete drop* main")


@pytest.mark.needs("cores", "gdb")
def test_another_build_is_not_placed_and_does_not_hide_the_right_one(built, tmp_path):
    right, wrong = (
        built(GCC._replace(dwarf=0), *flags, source="crashes") for flags in (["-g1"], ["-no-pie"])
    )
    report = printed(*DEBUGGERS["gdb"](right, crash(tmp_path / "run", right, "plain")[0]))
    rows = b"".join(line for line in report.splitlines(True) if line.startswith(b"#"))
    assert "fit no binary" in Session([wrong]).backtrace_report(rows).notices[0]
    assert b"relay [tail call]" in Session([wrong, right]).rewrite_report(rows)


@pytest.mark.needs(debug_file_of(LIBC))
def test_a_first_frame_that_gdb_gives_only_by_name(built):
    program = built(GCC, "-no-pie")
    call = re.search(r"(\w+):.*call.*<malloc@plt>", run("objdump", "-d", program))[1]
    rows = f"#0  _int_malloc () at malloc.c:1\n#1  {int(call, 16) + 5:#018x} in main () at a.c:1\n"
    (thread,) = Session([program]).backtrace_report(rows.encode()).threads
    assert thread.frames[0].module == "libc.so.6"


DEBUGGERS = {
    "gdb": lambda p, core: [
        os.environ.get("GDB", "gdb"),
        "-nx",
        "-batch",
        "-ex",
        "bt full",
        p,
        core,
    ],
    "lldb": lambda p, core: [LLVM / "lldb", "-x", "-b", "-c", core, p, "-o", "bt all"],
    "eu-stack": lambda p, core: ["eu-stack", "--core", core],
    "eu-stack -v": lambda p, core: ["eu-stack", "-v", "-b", "--core", core],
}


@pytest.mark.needs("cores", "gdb", "eu-stack", LLVM / "lldb")
@pytest.mark.parametrize("flags", [["-g1"], ["-g"], ["-g", "-no-pie"]], ids=str)
@pytest.mark.parametrize("debugger", DEBUGGERS)
def test_debuggers(debugger, flags, built, tmp_path):
    """With whole DWARF they find some of the frames themselves, and those are not added again."""
    program = built(GCC._replace(dwarf=0), *flags, source="crashes")
    report = printed(
        *DEBUGGERS[debugger](program, crash(tmp_path / "run", program, "in_handler")[0])
    )
    assert_chain(report, program.parent, chain="sink relay* handler")
    assert_chain(report, program, chain="trap to_trap* in_handler main")
    assert (
        len(re.findall(r"#\d.*\brelay\b", Session([program]).rewrite_report(report).decode())) == 1
    )


@pytest.mark.needs("cores", "eu-stack")
def test_a_stack_that_fits_no_binary_is_left_alone(built, tmp_path):
    core, _ = crash(tmp_path / "run", built(GCC, source="crashes"), "plain")
    (tmp_path / "report").write_bytes(report := printed("eu-stack", "--core", core))
    outcome = command("backtrace", "--format=same", tmp_path / "report")
    assert (outcome.status, outcome.out) == (0, report.decode())
    assert "--exe or -d" in outcome.err


@pytest.mark.needs("perf")
@pytest.mark.parametrize("flags", [[], ["-no-pie"]], ids=str)
def test_perf(flags, built, tmp_path):
    record = [
        "perf",
        "record",
        "-q",
        "-N",
        "-e",
        "cpu-clock:u",
        "-F",
        "200",
        "--call-graph",
        "dwarf",
    ]
    printed(*record, "-o", tmp_path / "data", built(GCC, *flags), "spin")
    (tmp_path / "script").write_bytes(script := printed("perf", "script", "-i", tmp_path / "data"))
    hot = script.count(b" sink+")
    assert hot > 3
    rows = r" sink\+.*\n.* relay\+0x\w+ \(tail-call\)\n.* gate\+0x\w+ \(tail-call\)\n.* work\+"
    assert len(re.findall(rows, rewritten(Session(), script))) == hot
    folded = command("backtrace", "--format=folded", tmp_path / "script").out
    (tmp_path / "lines").write_bytes(re.sub(rb"(?m)^(\t.*\n)", rb"\1  a.c:1\n", script))
    assert command("backtrace", "--format=folded", tmp_path / "lines").out == folded
    assert re.search(rf"^reported;.*;main;work;gate;relay;sink {hot * 5_000_000}$", folded, re.M)
    flat = printed("perf", "script", "-i", tmp_path / "data", "-G", "-F", "ip,sym,symoff,dso")
    threads = Session().backtrace_report(flat).threads
    assert len(threads) == flat.count(b"\n")
    # A function that keeps no frame pointer makes junk of its callers, in any real profile.
    top = re.search(rb"\S.*\n\t *(\w+) sink\+(\w+) (.*)\n", script)
    entry = int(top[1], 16) - int(top[2], 16)
    junk = top[0] + b"\t%16x [unknown] ([unknown])\n\t%16x sink+0x0 %s\n" % (6, entry, top[3])
    assert not [n for n in Session().backtrace_report(junk).notices if "follows a call" in n]


def test_reports_of_other_projects_come_back_unchanged():
    folder = os.environ.get("CALLSITES_SAMPLES")
    if not folder:
        pytest.skip("CALLSITES_SAMPLES names no folder of other projects' reports")
    paths = [p for p in Path(folder).iterdir() if p.suffix not in (".md", ".dmp")]
    assert_unchanged_without_binaries([path.read_bytes() for path in paths])


def test_our_reports_come_back_unchanged():
    assert_unchanged_without_binaries([first_sample(writer)[1].encode() for writer in WRITTEN])


def assert_unchanged_without_binaries(reports):
    assert reports
    for report in reports:
        assert Session().backtrace_report(report).threads
        assert Session().rewrite_report(report) == report


def test_an_image_that_is_added_to_an_ips_report():
    recording, session = fixture_recording(MACH_O), Session([FIXTURES / MACH_O])
    sample = next(each for each in recording["landmarks"] if "'in_library'" in str(each))
    program, library = recording["images"]
    report = writers.ips(recording | {"images": [program]}, sample).encode()
    output = session.rewrite_report(report)
    assert session.rewrite_report(output) == output
    body = json.loads(output.partition(b"\n")[2])
    image = body["usedImages"][1]
    assert (image["name"], image["base"]) == ("libchain.dylib", 0)
    assert image["uuid"].replace("-", "") == library["code_id"]
    offsets = [row["imageOffset"] for row in body["threads"][0]["frames"] if row["imageIndex"]]
    start = int(library["image_addr"], 16)
    assert offsets == [erased["jump"] + 4 - start for erased in sample[0]["erased"]]
    assert max(offsets) < image["size"] <= library["image_size"]


@pytest.mark.parametrize(
    ("write", "line"),
    [
        (writers.tombstone, "signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x0\n"),
        (writers.coredumpctl, "Message: Process 7 (situations) of user 0 dumped core.\n"),
    ],
)
def test_a_thread_has_crashed_only_if_the_report_says_so(write, line):
    session, report = first_sample(write)
    for text, expected in [(report * 2, [False, False]), (line + report * 2, [True, False])]:
        assert [t.crashed for t in session.backtrace_report(text.encode()).threads] == expected
