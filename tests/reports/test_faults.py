"""The cause that reports and minidumps state."""

import json
import struct
import subprocess

import pytest
from support import DEMO
from truth.bugs import crash_bug
from truth.building import LLVM, PROGRAMS, Toolchain
from truth.crashing import gdb, lldb

from callsites import Session, group_crashes
from callsites.dumps.minidump import read_minidump

ROW = "#0  0x0000000000001000 in f () at f.c:1\n"
ANDROID_ROW = "backtrace:\n      #00 pc 0000000000001000  /system/lib64/libf.so (f+4)\n"
GLOG_ROW = "    @     0x55d0c3a01000 f()\n"
NULL = ("null-dereference", "SIGSEGV", 8)


def cause(report, **options):
    data = report if isinstance(report, str) else json.dumps(report)
    return Session(**options).backtrace_report(data.encode()).crash


def event(**exception):
    report = json.loads((DEMO / "crash.json").read_text())
    report["exception"]["values"][0].update(exception)
    return report


def stackwalk(kind, address):
    crash = {"type": kind, "address": address, "crashing_thread": 0}
    return {"crash_info": crash, "threads": [{"frames": [{"offset": "0x1000"}]}]}


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (event(), (None, "SIGSEGV", None)),
        (
            event(type="SIGSEGV / SEGV_MAPERR", value="Fatal Error: SIGSEGV / SEGV_MAPERR / 0x8"),
            NULL,
        ),
        (stackwalk("SIGSEGV / SEGV_MAPERR", "0x0000000000000008"), NULL),
        (stackwalk("SIGSEGV / SI_KERNEL", "0x0"), ("invalid-access", "SIGSEGV", None)),
        (stackwalk("SIGSEGV", "0x0"), (None, "SIGSEGV", 0)),
        (
            {
                "usedImages": [],
                "threads": [{"triggered": True, "frames": [{"imageOffset": 4096}]}],
                "exception": {
                    "type": "EXC_BAD_ACCESS",
                    "signal": "SIGSEGV",
                    "subtype": "KERN_INVALID_ADDRESS at 0x0000000000000008",
                },
            },
            NULL,
        ),
        (f"signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x8\n{ANDROID_ROW}", NULL),
        (
            f"signal 6 (SIGABRT), code 0 (SI_USER from pid 12, uid 0)\n{ANDROID_ROW}",
            ("sent-signal", "SIGABRT", None),
        ),
        (
            f"*** SIGSEGV (@0x3e8) received by PID 7 (TID 0x1) from PID 1000; ***\n{GLOG_ROW}",
            (None, "SIGSEGV", None),
        ),
        (
            f"*** SIGILL received at time=1 on cpu 0 ***\n{GLOG_ROW}",
            ("illegal-instruction", "SIGILL", None),
        ),
        (f"Program received signal SIGBUS, Bus error.\r\n{ROW}", (None, "SIGBUS", None)),
    ],
)
def test_synthetic_reports(report, expected):
    found = cause(report)
    assert (found.kind, found.signal, found.address) == expected


def test_a_report_that_states_nothing_has_no_cause():
    assert cause(f"we handle SIGSEGV here\n{ROW}") is None
    assert cause(event(mechanism={"handled": True})) is None


def test_each_stop_in_gdb_is_a_report(tmp_path):
    stops = ["Program received signal SIGABRT, x.", 'Thread 1 "a" received signal SIGBUS, x.']
    stops.append("Breakpoint 1, f () at f.c:1")
    log = "".join(f"{stop}\n{ROW}#1  0x0000000000002000 in g () at f.c:2\n" for stop in stops)
    (tmp_path / "log").write_text(log)
    samples = [group.sample for group in group_crashes([tmp_path]).groups]
    found = [(each.crash and each.crash.signal, each.threads[0].crashed) for each in samples]
    assert found == [("SIGABRT", True), ("SIGBUS", True), (None, False)]


def test_undefined_behaviour_counts_only_right_above_its_stack():
    line = "u.c:7:26: runtime error: signed integer overflow: 3 + 2147483647 cannot be\n"
    found = cause(f"{line}    #0 0x55d4b8ddc585 in add u.c:7\n")
    assert (found.kind, found.function, found.message) == ("signed-integer-overflow", "add", None)
    assert cause(f"{line}served a request\n{ROW}") is None


def test_a_message_needs_strings():
    report = f"signal 6 (SIGABRT), code -1 (SI_QUEUE)\nAbort message: 'key=abc'\n{ANDROID_ROW}"
    assert (cause(report).message, cause(report, strings=True).message) == (None, "key=abc")


def test_a_report_cannot_name_a_file_to_be_shown(tmp_path):
    (tmp_path / "private.c").write_text("private\n")
    report = f"Program received signal SIGSEGV, x.\n{ROW.replace('f.c', f'{tmp_path}/private.c')}"
    assert cause(report, source=True).source is None
    assert cause(report, source=True, search_paths=[tmp_path]).source.lines == ("private",)


@pytest.mark.parametrize(
    ("code", "expected"), [(1, ("SEGV_MAPERR", 8)), (0, (None, None)), (-6, ("SI_TKILL", None))]
)
def test_a_synthetic_minidump(code, expected):
    streams = {
        3: struct.pack("<II44x", 1, 7),
        6: struct.pack("<I4xIi8xQ136x", 7, 11, code, 8),
        7: struct.pack("<H18xI32x", 9, 0x8201),
    }
    directory, content = b"", b""
    for kind, data in streams.items():
        directory += struct.pack("<III", kind, len(data), 16 + 36 + len(content))
        content += data
    fault = read_minidump(
        "dump", b"MDMP" + struct.pack("<III", 0xA793, 3, 16) + directory + content
    ).fault
    assert fault[:3] == ("SIGSEGV", *expected)


@pytest.mark.needs("cores", "gdb", LLVM / "lldb")
def test_real_debuggers(tmp_path):
    core = crash_bug(tmp_path, PROGRAMS / "bugs" / "null.c")
    program = core.parent.with_suffix("")
    found = cause(gdb(program, core, commands=["bt"]))
    assert (found.signal, found.function) == ("SIGSEGV", "balance_of")
    found = cause(lldb(tmp_path, program, "word", commands=["bt"]), search_paths=[program])
    assert (found.kind, found.signal, found.address, found.function) == (*NULL, "balance_of")


@pytest.mark.needs("gcc")
@pytest.mark.parametrize(
    ("bug", "kind", "function"),
    [("null", "null-dereference", "balance_of"), ("double_free", "double-free", "release")],
)
def test_a_real_sanitizer(bug, kind, function, tmp_path):
    Toolchain("gcc").compile("bugs", f"{bug}.c", "-fsanitize=address", "-o", tmp_path / bug)
    report = subprocess.run([tmp_path / bug, "word"], capture_output=True, text=True).stderr
    found = cause(report, search_paths=[tmp_path])
    assert (found.kind, found.function) == (kind, function)
