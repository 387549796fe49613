"""The traces that services log, as the real libraries print them.

Every program takes the path of testdata/programs/traces/chain.h: work, gate, relay, sink.
"""

import json
import os
import re
import subprocess
from collections import Counter
from functools import cache
from typing import NamedTuple

import pytest
from support import ROOT, command
from truth.building import LLVM, run
from truth.crashing import crash
from truth.judging import notation

from callsites import Session

SOURCES = ROOT / "testdata/programs/traces"
GXX16 = ROOT / ".venv/gcc16/bin/x86_64-conda-linux-gnu-g++"
ABSEIL = ROOT / ".venv/abseil"
PYTHON = ROOT / ".venv/python3.14/bin/python3"
FRAMES = "-fno-omit-frame-pointer -fno-shrink-wrap"
ABSEIL_FLAGS = (
    f"-idirafter {ABSEIL} -labsl_symbolize -labsl_raw_logging_internal -labsl_base -labsl_time "
    "-labsl_debugging_internal"
)
LIBRARY = "gcc addon.c -shared -fPIC -Wl,-Bsymbolic"  # Or the host, which is absent, may override.
CHAIN = "sink relay* gate* work"


class Trace(NamedTuple):
    needs: tuple
    build: str
    run: str = "./prog"


def header(name):
    return ("g++", f"/usr/include/{name}")


GLOG = Trace(header("glog"), "g++ glog.cc -lglog")
SIGNALLED_ABSEIL = Trace((*header("absl"), ABSEIL), f"g++ abseil.cc {FRAMES} {ABSEIL_FLAGS}")
BOOST = header("boost/stacktrace.hpp")
RUST = Trace(("rustc",), "rustc panic.rs", "RUST_BACKTRACE=full ./prog")
JAVA = f"java -XX:ErrorFile=hs_err {SOURCES}/Load.java $PWD/prog >/dev/null; cat hs_err"
TRACES = {
    "glog": GLOG,
    "glog-check": GLOG._replace(run="./prog check"),
    "abseil": SIGNALLED_ABSEIL,
    "abseil-check": SIGNALLED_ABSEIL._replace(run="./prog check"),
    "boost-addresses": Trace(BOOST, "g++ boost.cc -ldl"),
    "boost-names": Trace(BOOST, "g++ boost.cc -rdynamic -ldl"),
    "boost-lines": Trace(
        BOOST, "g++ boost.cc -DBOOST_STACKTRACE_LINK -lboost_stacktrace_backtrace"
    ),
    "std": Trace((GXX16,), f"{GXX16} standard.cc -std=c++23 -lstdc++exp -static-libstdc++"),
    "backward-addresses": Trace(header("backward.hpp"), "g++ backward.cc"),
    "backward-source": Trace(header("backward.hpp"), "g++ backward.cc -DBACKWARD_HAS_DW=1 -ldw"),
    "seastar": Trace((), "gcc seastar.c"),
    "seastar-one-line": Trace((), "gcc seastar.c", "./prog stall"),
    "rust": RUST,
    "valgrind": Trace(("valgrind",), "gcc plain.c", "valgrind -q ./prog"),
    "faulthandler": Trace(
        (PYTHON,),
        LIBRARY,
        f"{PYTHON} -X faulthandler -c 'import ctypes; ctypes.CDLL(\"./prog\").start()'",
    ),
    "node": Trace(
        ("node",),
        f"{LIBRARY} -DFOR_NODE",
        "node -e 'process.dlopen({exports: {}}, process.cwd() + \"/prog\")'",
    ),
    "hotspot": Trace(("java",), f"{LIBRARY} {FRAMES}", JAVA),
    "markup": Trace(
        ("clang-22",),
        "clang-22 plain.c -fsanitize=address -Dnoipa=noinline",
        "ASAN_OPTIONS=enable_symbolizer_markup=1 ./prog",
    ),
}


def traces(*names):
    return pytest.mark.parametrize(
        "trace",
        [
            pytest.param(TRACES[name], id=name, marks=pytest.mark.needs(*TRACES[name].needs))
            for name in names or TRACES
        ],
    )


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Gives a trace's text, and the folder of its program."""

    @cache
    def built(line):
        folder = tmp_path_factory.mktemp("trace")
        compiler, source, *flags = line.split()
        usual = ["-O", "-g"] if compiler == "rustc" else ["-O2", "-g", "-w"]
        run(compiler, *usual, SOURCES / source, *flags, "-o", folder / "prog")
        return folder

    @cache
    def printed(trace):
        folder = built(trace.build)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        line = f"ulimit -Sc 0; {trace.run}"
        return subprocess.run(["bash", "-c", line], cwd=folder, timeout=60, **pipes).stdout, folder

    return printed


def chains(text, folder):
    return [
        notation([frame for frame in thread.frames if frame.kind != "inlined"]).replace(
            "panic::", ""
        )
        for thread in Session([folder]).backtrace_report(text).threads
    ]


def has_chain(text, folder):
    return CHAIN in re.sub(r"\((int)?\)", "", chains(text, folder)[0])


def rewritten(text, folder):
    return Session([folder]).rewrite_report(text)


def without_numbers(text):
    return [
        re.sub(rb"^(?:#\d+ +| *\d+(?=[#:])|\{\{\{bt:\d+)", b"", row)
        for row in text.splitlines(True)
    ]


@traces()
def test_a_trace_gains_its_frames_and_loses_nothing(trace, logged):
    text, folder = logged(trace)
    output = rewritten(text, folder)
    assert has_chain(text, folder)
    assert output.count(b"[tail call]") >= 2
    assert rewritten(output, folder) == output
    assert chains(output, folder) == chains(text, folder)
    if "stall" in trace.run:
        assert re.sub(rb" \S+ \[tail call\]", b"", output) == text
    else:
        rest = re.sub(rb"(?m)^.*\[tail call\].*\n(?: {20,}at .*\n)?", b"", output)
        assert without_numbers(rest) == without_numbers(text)


WRAPPINGS = {
    "prefix": lambda row: b"2026-03-01T10:11:12.345Z web-1 app[77]: " + row,
    "ctest": lambda row: b"12: " + row,
    "crlf": lambda row: row.replace(b"\n", b"\r\n"),
    "two terminals": lambda row: row.replace(b"\n", b"\r\r\n"),
    "docker": lambda row: json.dumps({"log": row.decode(errors="replace")}).encode() + b"\n",
}


@traces(*(name for name in TRACES if name != "seastar-one-line"))
def test_a_trace_inside_a_log(trace, logged):
    text, folder = logged(trace)
    session = Session([folder])
    output = session.rewrite_report(text)
    for wrap in WRAPPINGS.values():
        before, after = (b"".join(map(wrap, each.splitlines(True))) for each in (text, output))
        assert session.rewrite_report(before) == after


@traces("glog", "abseil", "boost-lines", "std")
def test_other_threads_log_between_the_rows(trace, logged):
    text, folder = logged(trace)
    noisy = text.replace(b"\n", b"\nI0102 11:57:11.1 77 other.cc:3] request done\n")
    assert has_chain(noisy, folder)


@traces("backward-addresses", "backward-source")
def test_rows_with_quotes_in_the_journals_json(trace, logged):
    text, folder = logged(trace)
    records = "".join(json.dumps({"MESSAGE": row}) + "\n" for row in text.decode().splitlines())
    assert has_chain(records.encode(), folder)


@traces("abseil")
@pytest.mark.parametrize("size", [b" (unknown)", b" 687557728", b" 1494396784"])
def test_the_size_of_abseils_signal_frame_is_any_distance_between_stacks(trace, size, logged):
    text, folder = logged(trace)
    text, count = re.subn(rb"(SignalHandler\(\)\n +@ +\w+ ) *\S+", rb"\g<1>" + size, text)
    assert count == 1
    assert has_chain(text, folder)


@traces("glog-check")
def test_a_failed_check_is_the_cause(trace, logged):
    text, folder = logged(trace)
    crash = Session([folder]).backtrace_report(text).crash
    assert (crash.kind, crash.function) == ("assertion", "fail")


@pytest.mark.needs("g++", "c++filt")
def test_names_as_gccs_demangler_spells_them(tmp_path):
    (tmp_path / "a.cc").write_text(
        '#include <utility>\n#include "chain.h"\nstatic void fail() {}\n'
        "template <class... T> KEEP int serve(T...) { return gate(count) + count; }\n"
        "int main() { return serve([] {}, nullptr, std::pair<int, std::pair<int, int>>()) + 1; }\n"
    )
    run("g++", "-O2", "-g", f"-I{SOURCES}", "a.cc", "-o", "prog", cwd=tmp_path)
    name = run("c++filt", re.search(r"_Z5serve\S+", run("nm", tmp_path / "prog"))[0]).strip()
    assert "> >" in name
    output = rewritten(f" 0# sink(int) in prog\n 1# {name} in prog\n".encode(), tmp_path)
    assert re.findall(rb"(\w+) \[tail call\]", output) == [b"relay", b"gate"]


@pytest.mark.needs("valgrind")
def test_valgrinds_own_library_hides_no_frames(tmp_path):
    """If it were not found, it might have been preloaded to override the library's functions."""
    (tmp_path / "lib.c").write_text(
        '#include <stdlib.h>\n#include "chain.h"\nstatic void fail(void) { free((int *)&count); }\n'
    )
    (tmp_path / "a.c").write_text("int work(int); int main(void) { return work(1) + 1; }")
    run(
        "gcc",
        "-O2",
        "-g",
        "-w",
        "-shared",
        "-fPIC",
        f"-I{SOURCES}",
        "lib.c",
        "-o",
        "lib.so",
        cwd=tmp_path,
    )
    run("gcc", "-O2", "-g", "a.c", tmp_path / "lib.so", "-o", "prog", cwd=tmp_path)
    text = subprocess.run(["valgrind", "./prog"], cwd=tmp_path, capture_output=True).stderr
    assert b"vgpreload" in text
    assert has_chain(text, tmp_path)


@traces("glog", "abseil", "valgrind", "hotspot")
def test_the_signal_is_read(trace, logged):
    text, folder = logged(trace)
    found = Session([folder]).backtrace_report(text)
    assert (found.crash.signal, found.threads[0].crashed) == ("SIGSEGV", True)


@traces("glog", "boost-lines", "backward-source", "rust")
def test_without_the_binary_nothing_changes(trace, logged, tmp_path):
    text, _ = logged(trace)
    assert rewritten(text, tmp_path) == text


@traces("backward-source")
def test_rows_that_go_outermost_first_are_renumbered_upwards(trace, logged):
    rows = re.findall(rb"(?m)^#(\d+) .*?, in (\w*)", rewritten(*logged(trace)))
    assert [int(number) for number, _ in rows] == list(range(len(rows)))[::-1]
    assert [name for _, name in rows[-5:-1]] == [b"main", b"work", b"gate", b"relay"]


@traces("boost-lines")
def test_numbers_grow_to_the_left(trace, logged):
    text, folder = logged(trace)
    deeper = re.sub(rb"(?m)^ (\d)#", lambda m: b"%2d#" % (int(m[1]) + 5), text)
    numbers = re.findall(rb"(?m)^(.*?)#", rewritten(deeper, folder))
    assert numbers == [b"%2d" % number for number in range(5, 5 + text.count(b"\n") + 2)]


@traces("boost-lines")
def test_a_name_on_a_line_without_a_call_proves_nothing(trace, logged):
    text, folder = logged(trace)
    moved = text.replace(b"chain.h:11", b"chain.h:12")
    assert moved != text
    assert rewritten(moved, folder) == moved


@pytest.mark.parametrize(("other", "added"), [("count + 7", 1), ("sink(n) + 7", 0)])
def test_a_name_may_be_that_of_an_inlined_copy(other, added, tmp_path):
    """libstdc++ names the innermost inlined call, so `sink` may be the copy in `other`."""
    (tmp_path / "a.c").write_text(
        "#define KEEP __attribute__((noipa))\nvolatile int count;\n"
        "static inline __attribute__((always_inline)) int sink(int n) { return count += n; }\n"
        'extern int whole(int) __asm__("sink");\n'
        "static int sink(int) __attribute__((used));\n"
        "KEEP int relay(int n) { count++; return whole(n); }\n"
        f"KEEP int other(int n) {{ return {other}; }}\n"
        "KEEP int gate(int n) { return n > 1 ? relay(n) : other(n); }\n"
        "int main(int n, char **words) { return gate(n) + 1; }\n"
    )
    run("gcc", "-O2", "-g", "a.c", "-o", "prog", cwd=tmp_path)
    output = rewritten(b"   0# sink at a.c:3\n   1# main at a.c:9\n", tmp_path)
    assert output.count(b"relay [tail call]") == added


def test_frame_pointers_prove_nothing_above_a_function_without_one(logged):
    _, folder = logged(Trace((), "gcc plain.c"))
    symbols = dict(
        row.split()[::-2] for row in run("nm", folder / "prog").splitlines() if " T " in row
    )
    code = run("objdump", "-d", folder / "prog")
    after_call = re.search(r"call .*<gate>\n +(\w+):", code)[1]
    rows = [(int(symbols["sink"], 16) + 7, "sink()"), (int(after_call, 16), "work()")]
    pc, caller = (f"@     {0x555555554000 + at:#x}  (unknown)  {name}\n" for at, name in rows)
    text = f"PC: {pc}    @     0x7f57dfe5b050  (unknown)  (unknown)\n    {caller}".encode()
    frames = Session([folder]).backtrace_report(text).threads[0].frames
    assert [frame.reason for frame in frames if frame.kind == "gap"] == [
        "the frame pointer may have skipped a caller"
    ]


@traces("valgrind")
def test_rows_of_two_processes_are_left_alone(trace, logged):
    text, folder = logged(trace)
    mixed = re.sub(rb"==\d+==(?= +by \w+: work)", b"==1==", text)
    assert rewritten(mixed, folder) == mixed


@pytest.mark.needs("rustc")
def test_a_short_rust_trace_names_the_setting_that_gives_more(logged):
    text, folder = logged(RUST._replace(run="RUST_BACKTRACE=1 ./prog"))
    found = Session([folder]).backtrace_report(text)
    assert "RUST_BACKTRACE=full" in found.notices[0]
    assert ("panic::sink", 8) in [
        (f.function, f.line) for f in found.threads[0].frames if f.kind != "gap"
    ]
    assert rewritten(text, folder) == text


@traces("markup")
@pytest.mark.needs(LLVM / "llvm-symbolizer")
def test_llvm_reads_the_added_markup(trace, logged):
    text, folder = logged(trace)
    words = [LLVM / "llvm-symbolizer", "--filter-markup", "--debug-file-directory", folder]
    build_id = re.search(rb"prog:elf:(\w+)", text)[1].decode()
    (folder / ".build-id" / build_id[:2]).mkdir(parents=True)
    os.link(folder / "prog", folder / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug")
    shown = subprocess.run(words, input=rewritten(text, folder), capture_output=True).stdout
    assert re.findall(rb"#[123] +0x\w+ (?:in )?(\w+)", shown) == [b"relay", b"gate", b"work"]


def test_a_heading_alone_is_no_stack(tmp_path):
    text = b"Backtrace:\nnone\n0x1190\nNative frames: (none)\nstack backtrace:\n"
    (tmp_path / "log").write_bytes(text)
    assert "no stack was found" in command("backtrace", tmp_path / "log").err


def test_bidirectional_controls_are_escaped_in_added_rows(tmp_path):
    run(
        "gcc",
        "-O2",
        "-g",
        "-Drelay=re\\u202elay",
        "-w",
        SOURCES / "plain.c",
        "-o",
        tmp_path / "prog",
    )
    output = rewritten(b" 0# sink in prog\n 1# work in prog\n", tmp_path)
    assert b"re\\u202elay [tail call]" in output
    assert output.isascii()


def recorded(folder, *words):
    run(
        "perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-o", folder / "data", *words, cwd=folder
    )
    (folder / "script").write_text(run("perf", "script", "-i", folder / "data"))
    return folder / "script"


def weights(script, *options):
    outcome = command("backtrace", "--format=folded", script, *options)
    assert outcome.status == 0
    return {stack: int(n) for stack, n in re.findall(r"(.*) (\d+)\n", outcome.out)}


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    program = tmp_path_factory.mktemp("jit") / "jit"
    run("gcc", "-O2", "-g", "-fno-omit-frame-pointer", SOURCES / "jit.c", "-o", program)
    return program


@pytest.mark.needs("perf")
def test_a_profile_without_call_graphs_and_with_jit_code(jit, tmp_path):
    script = recorded(tmp_path, "-c", "2000000", jit)
    samples = script.read_text()
    made = len(re.findall(r"\[unknown\] \(/tmp/perf-\d+\.map\)", samples))
    assert made > 3
    (map_file,) = tmp_path.glob("perf-*.map")
    for given in (tmp_path, map_file):
        found = weights(script, "-d", given)
        assert found["jit;made at run time"] == made * 2_000_000
        assert sum(found.values()) == samples.count("\n") * 2_000_000
    assert command("backtrace", "--format=same", script).out == samples
    map_file.write_text(map_file.read_text() + map_file.read_text().replace("made", "remade"))
    assert not any("made" in stack for stack in weights(script, "-d", tmp_path))


@pytest.mark.needs("perf")
def test_the_periods_of_different_events_are_kept_apart(jit, tmp_path):
    script = recorded(tmp_path, "-e", "page-faults:u", "-g", jit)
    totals = Counter()
    for stack, weight in weights(script).items():
        totals[stack.partition(";")[0]] += weight
    for period, event in re.findall(r"(\d+) +(\S+:u):", script.read_text()):
        totals[event] -= int(period)
    assert totals == {"cpu-clock:u": 0, "page-faults:u": 0}


@pytest.mark.needs("perf")
def test_a_long_profile_is_shared_among_processes(jit, tmp_path):
    script = recorded(tmp_path, "-g", jit)
    once, times = weights(script), 1_000_000 // script.stat().st_size + 1
    script.write_text(script.read_text() * times)
    assert weights(script, "-j2") == {stack: weight * times for stack, weight in once.items()}


@pytest.mark.needs("cores")
def test_jit_code_in_a_core(jit, tmp_path):
    core, _ = crash(tmp_path / "run", jit, "crash")
    (map_file,) = (tmp_path / "run").glob("perf-*.map")
    for paths, name in ([], None), ([map_file], "made at run time"):
        frames = Session(paths).backtrace_report(core).threads[0].frames
        assert frames[0].function == name
