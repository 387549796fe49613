"""MetricKit, Crashlytics and the one-line exception backtrace, on a path in a real framework.

The reports are written here, in the layouts that those tools' public samples have.
"""

import json
from functools import cache
from textwrap import indent

import pytest
from mobile import disassembled, framework, needs_mobile
from score_frameworks import LOAD_ADDRESS, SYSTEM_ADDRESS
from support import command
from truth.building import LLVM

pytestmark = [needs_mobile, pytest.mark.needs(LLVM / "llvm-objdump")]
NAME = "SDWebImage"
FILES = [word for path in framework(NAME) for word in ("-d", path)]
SYSTEM_UUID = "00000000-0000-0000-0000-000000000001"


@cache
def path():
    """The offsets of a running function's call and of its caller's, and the three names."""
    code = disassembled(NAME)
    for case in code.cases("one method", 100):
        calls = [branch for branch in code.branches.get(case.running, ()) if branch.is_call]
        if len(case.erased) == 1 and calls:
            functions = (case.running, case.erased[0], code.function_at(case.call.address))
            return calls[0].end, case.call.end, [code.symbols[each][0] for each in functions]
    raise AssertionError("the framework has no such path")


def nested(rows):
    return [rows[0] | ({"subFrames": nested(rows[1:])} if rows[1:] else {})]


def metrickit_rows(gives_load_address=False, samples=1):
    places = [("libobjc.A.dylib", SYSTEM_UUID, SYSTEM_ADDRESS, 0x20)]
    places += [(NAME, disassembled(NAME).uuid, LOAD_ADDRESS, at) for at in path()[:2]]
    return [
        {
            "binaryUUID": uuid,
            "offsetIntoBinaryTextSegment": start if gives_load_address else offset,
            "sampleCount": samples,
            "binaryName": name,
            "address": start + offset,
        }
        for name, uuid, start, offset in places
    ]


def diagnostic(rows, is_per_thread=True, **facts):
    stacks = [{"threadAttributed": True, "callStackRootFrames": nested(rows)}]
    tree = {"callStacks": stacks, "callStackPerThread": is_per_thread}
    return {"version": "1.0.0", "callStackTree": tree, "diagnosticMetaData": facts}


def payload(indent=2, **lists):
    whole = {"timeStampBegin": "2026-01-01 00:00:00", **lists}
    return json.dumps(whole, indent=indent, separators=(",", " : " if indent else ":")) + "\n"


def crashlytics(start, heading="Crashed: com.apple.main-thread"):
    running, caller, names = path()
    return (
        "# Crashlytics - Stack trace\n# Platform: apple\n\n"
        f"{heading}\n"
        f"0  libobjc.A.dylib                {(start and SYSTEM_ADDRESS) + 0x3020:#x} objc_retain\n"
        f"1  {NAME:30} {start + running:#x} {names[0]} + 12\n"
        f"2  {NAME:30} {start + caller:#x} {names[2]} + 34\n"
        f"3  UIKitCore                      {(start and SYSTEM_ADDRESS) + 0x9000:#x} (Missing)\n\n"
        "com.apple.uikit.eventfetch-thread\n"
        f"0  libsystem_kernel.dylib         {(start and SYSTEM_ADDRESS) + 0xCA4:#x} mach_msg + 8\n"
    )


def one_line():
    addresses = [SYSTEM_ADDRESS + 0x20, *(LOAD_ADDRESS + at for at in path()[:2])]
    return (
        "Incident Identifier: 1\nLast Exception Backtrace:\n"
        f"({' '.join(map(hex, addresses))})\n\nThread 0:\n"
        f"0   libobjc.A.dylib \t{SYSTEM_ADDRESS + 8:#018x} {SYSTEM_ADDRESS:#x} + 8\n\n"
        "Binary Images:\n"
        f"{LOAD_ADDRESS:#x} - {LOAD_ADDRESS + 0x7FFFF:#x} {NAME} arm64  "
        f"<{disassembled(NAME).uuid}> /private/App.app/{NAME}\n"
        f"{SYSTEM_ADDRESS:#x} - {SYSTEM_ADDRESS + 0xFFFF:#x} libobjc.A.dylib arm64e  "
        f"<{SYSTEM_UUID}> /usr/lib/libobjc.A.dylib\n"
    )


def without_images(symbol=""):
    """The top of a .crash report, as people paste it."""
    rows = [("libobjc.A.dylib", SYSTEM_ADDRESS, 0x20)]
    rows += [(NAME, LOAD_ADDRESS, at) for at in path()[:2]]
    names = ["objc_retain", path()[2][0], path()[2][2]]
    return "Thread 0 Crashed:\n" + "".join(
        f"{n}   {image:30}\t{start + at:#018x} {start:#x} + {at}{symbol.format(names[n])}\n"
        for n, (image, start, at) in enumerate(rows)
    )


REPORTS = {
    "metrickit": lambda: payload(crashDiagnostics=[diagnostic(metrickit_rows())]),
    "metrickit on one line": lambda: payload(None, hangDiagnostics=[diagnostic(metrickit_rows())]),
    "metrickit with load addresses": lambda: json.dumps(diagnostic(metrickit_rows(True))),
    "metrickit samples": lambda: payload(
        cpuExceptionDiagnostics=[diagnostic(metrickit_rows(samples=7)[::-1], False)]
    ),
    "crashlytics": lambda: crashlytics(0),
    "crashlytics exception": lambda: crashlytics(0, "Fatal Exception: NSRangeException"),
    "crashlytics before 2021": lambda: crashlytics(LOAD_ADDRESS, "#0. Crashed: main"),
    "last exception": one_line,
    "pasted without its images": without_images,
    "from App Center": lambda: without_images(" ({} + 8)"),
}


def run_on(tmp_path, text, *options):
    (tmp_path / "report").write_bytes(text.encode())
    outcome = command("backtrace", tmp_path / "report", "--likely", *FILES, *options)
    assert outcome.status == 0, outcome.err
    return outcome


def own_frames(backtrace):
    frames = backtrace["threads"][0]["frames"]
    own = [f for f in frames if f.get("module") == NAME and f["kind"] != "inlined"]
    return [(frame["kind"], frame["function"]) for frame in own]


@pytest.mark.parametrize("kind", REPORTS)
def test_the_erased_frame_is_found_and_written_back_once(tmp_path, kind):
    report = REPORTS[kind]()
    expected = list(zip(["physical", "tail_call", "physical"], path()[2], strict=True))
    (backtrace,) = run_on(tmp_path, report, "--format", "json").objects
    assert own_frames(backtrace) == expected
    assert ["system libraries" in notice for notice in backtrace["notices"]] == [True]

    written = run_on(tmp_path, report, "--format", "same").out
    assert written.count("tail call]") + written.count('"tail_call"') == 1
    assert run_on(tmp_path, written, "--format", "same").out == written
    (backtrace,) = run_on(tmp_path, written, "--format", "json").objects
    assert own_frames(backtrace) == expected
    characters = iter(written)
    assert kind.startswith(("crashlytics", "pasted", "from")) or all(
        each in characters for each in report
    )


def test_each_diagnostic_is_a_crash_of_its_own(tmp_path):
    null = {"signal": 11, "exceptionType": 1, "exceptionCode": 1}
    null["virtualMemoryRegionInfo"] = "0x10 is not in any region."
    crashes = [diagnostic(metrickit_rows(), **null), diagnostic(metrickit_rows(), signal=10)]
    found = run_on(tmp_path, payload(crashDiagnostics=crashes), "--format", "json").objects
    assert [each["crash"]["signal"] for each in found] == ["SIGSEGV", "SIGBUS"]
    assert found[0]["crash"]["kind"] == "null-dereference"


def test_the_stack_of_an_overflow_is_not_too_deep(tmp_path):
    row = json.dumps(metrickit_rows()[0]).removesuffix("}") + ', "subFrames": ['
    report = '{"callStacks": [{"callStackRootFrames": [' + row * 512 + "]}" * 514
    (backtrace,) = run_on(tmp_path, report, "--format", "json").objects
    assert sum(f["kind"] == "physical" for f in backtrace["threads"][0]["frames"]) == 512


@pytest.mark.parametrize("prefix", ["", "    ", "> "])
def test_crashlytics_names_its_threads(tmp_path, prefix):
    (backtrace,) = run_on(tmp_path, indent(crashlytics(0), prefix), "--format", "json").objects
    assert [(thread["name"], thread["crashed"]) for thread in backtrace["threads"]] == [
        ("com.apple.main-thread", True),
        ("com.apple.uikit.eventfetch-thread", False),
    ]


def test_another_build_is_told_by_the_names_of_methods(tmp_path):
    report = crashlytics(0).replace(path()[2][0], "-[Some other]")
    outcome = run_on(tmp_path, report)
    assert "tail call" not in outcome.out
    assert "does not fit" in outcome.err
