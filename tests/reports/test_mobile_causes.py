"""What is made of mobile reports without any binary. Their layouts are those of public ones."""

import json

import pytest
from support import command

ABORT = """\
Exception Type:  EXC_CRASH (SIGABRT)

Last Exception Backtrace:
0   CoreFoundation                \t0x1907c55ec __exceptionPreprocess + 164 (NSException.m:249)
1   libobjc.A.dylib               \t0x18dad1244 objc_exception_throw + 88 (:-1)
2   My Shop                       \t0x104e5f3e0 {thrower} + 20 (Cart View.m:12)
3   My Shop                       \t0x104e5f4e0 main + 20 (main.m:3)

Thread 0 Crashed:
0   libsystem_kernel.dylib        \t0x1bb7e6bbc __pthread_kill + 8
1   libsystem_c.dylib             \t0x18b6056ac abort + 124
2   {aborter:30}\t0x198833dd8 give_up + 128
3   My Shop                       \t0x104e5f4e0 main + 20 (main.m:3)
"""
BAD_ACCESS = """\
Exception Type:  EXC_BAD_ACCESS (SIGSEGV)
Thread 0 Crashed:
0   com.apple.CoreFoundation      \t0x00000001a2791910 CFRetain + 372
1   PDFKit                        \t0x00000001b2791910 -[PDFView layout] + 372
2   Shop                          \t0x0000000100091910 Swift runtime failure: nil + 0 (<compiler-generated>:0)
3   Shop                          \t0x0000000100091910 Cart.pay() + 120 (Cart.swift:44)
4   ???                           \t               0x0 ???

Binary Images:
0x1b2700000 - 0x1b27fffff PDFKit arm64e  <{id}> /System/Library/Frameworks/PDFKit.framework/PDFKit
"""  # noqa: E501
CRASHLYTICS = """\
{kind} Exception: NSRangeException
*** index 3 beyond bounds
0  CoreFoundation                 0x9cb4 __exceptionPreprocess
1  My Shop                        0x1c5a0 Cart.pay() + 44 (Cart.swift:44)

AVAudioSession Notify Thread
0  libsystem_kernel.dylib         0xca4 mach_msg2_trap + 8
"""
TOMBSTONE = """\
signal 6 (SIGABRT), code -1 (SI_QUEUE), fault addr --------
  #00 pc 00000000000830f0  /apex/com.android.runtime/lib64/bionic/libc.so (abort+160)
  #01 pc 00000000004b81d0  /apex/com.android.art/lib64/libart.so (art::Runtime::Abort()+2280)
  #02 pc 000000000000b458  /system/lib64/libbase.so (android::base::LogMessage::~LogMessage()+5)
  #03 pc 0000000000010ab0  /data/app/x/base.apk!libshop.so (offset 0x1000) (Java_pay+20)
  #04 pc 00000000002a48ec  /data/app/x/oat/arm64/base.odex (Cart.pay+76)
  #05 pc 00000000002a49ec  [anon:dalvik-classes.dex extracted in memory from /x/base.apk] (A.b+2)
  #06 pc 00000000020a49ec  /memfd:jit-cache (deleted) (offset 0x2000000) (A.c+12)
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "report").write_text(text)
        assert command("backtrace", path, "--format", "same").out == text
        (backtrace,) = command("backtrace", path, "--format", "json").objects
        return backtrace

    return read


def functions(thread):
    return [frame.get("function") for frame in thread["frames"] if frame["kind"] != "gap"]


def test_an_uncaught_exception_is_blamed_on_its_thrower(read):
    pay, add = (
        read(ABORT.format(thrower=name, aborter="libc++abi.dylib"))
        for name in ("-[Cart pay]", "-[Cart add]")
    )
    wanted = {"kind": "uncaught-exception", "thread": "last exception"}
    wanted |= {"function": "-[Cart pay]", "file": "Cart View.m", "line": 12}
    assert {key: pay["crash"][key] for key in wanted} == wanted
    assert pay["threads"][1]["frames"][pay["crash"]["frame"]]["function"] == "-[Cart pay]"
    assert pay["signature"] != add["signature"]
    assert functions(pay["threads"][1])[1] == "objc_exception_throw"


def test_an_exception_that_was_caught_earlier_is_not_the_cause(read):
    crash = read(ABORT.format(thrower="-[Cart pay]", aborter="My Shop"))["crash"]
    assert (crash["kind"], crash["function"]) == ("abort", "give_up")


def test_the_system_is_known_by_its_names_and_by_its_paths(read):
    backtrace = read(BAD_ACCESS.format(id="1" * 32))
    assert backtrace["crash"]["function"] == "Cart.pay()"
    frames = [frame for frame in backtrace["threads"][0]["frames"] if frame["kind"] != "gap"]
    assert [f["kind"] for f in frames] == ["physical"] * 2 + ["inlined"] + ["physical"] * 2
    assert not any("role" in frame for frame in frames)


def test_only_a_fatal_exception_of_crashlytics_is_a_crash(read):
    fatal, logged = (read(CRASHLYTICS.format(kind=kind)) for kind in ("Fatal", "Non-fatal"))
    assert (fatal["crash"]["kind"], fatal["crash"]["line"]) == ("uncaught-exception", 44)
    assert [(thread["name"], thread["crashed"]) for thread in fatal["threads"]] == [
        ("Fatal Exception: NSRangeException", True),
        ("AVAudioSession Notify Thread", False),
    ]
    assert not logged.get("crash")
    assert not logged["threads"][0]["crashed"]


def test_androids_runtime_is_not_blamed_and_its_libraries_share_a_notice(read):
    backtrace = read(TOMBSTONE)
    assert backtrace["crash"]["function"] == "Java_pay"
    assert functions(backtrace["threads"][0])[4:] == ["Cart.pay", "A.b", "A.c"]
    own, system = backtrace["notices"]
    assert own.startswith("libshop.so: not found")
    assert ": libart.so, libbase.so, libc.so;" in system


def test_a_native_crash_from_crashlytics_on_android(read):
    rows = "#00 pc 0x190ba98 libshop.so (pay)\n#01 pc 0x7a1fefcd0\n#02 pc 0xb33a8 libc.so (run)\n"
    backtrace = read(f"Crashed: Thread: SIGSEGV  0x0000000000000018\n{rows}")
    assert (backtrace["crash"]["kind"], backtrace["crash"]["function"]) == (
        "null-dereference",
        "pay",
    )
    assert functions(backtrace["threads"][0]) == ["pay", None, "run"]
    hang = read(f"main (native):tid=1 systid=7 \n{rows}\nmy pool (waiting):tid=15 systid=9\n{rows}")
    assert [(each["id"], each["name"]) for each in hang["threads"]] == [
        (1, "main"),
        (15, "my pool"),
    ]


def test_an_ips_report_blames_the_thrower_too(read):
    paths = ["/usr/lib/libc++abi.dylib", "/private/Shop.app/Shop"]
    abort, main, pay = (
        {"imageIndex": image, "imageOffset": 64, "symbol": name}
        for image, name in [(0, "abort_message"), (1, "main"), (1, "pay")]
    )
    report = {
        "exception": {"type": "EXC_CRASH", "signal": "SIGABRT"},
        "usedImages": [{"path": path, "uuid": f"{n + 1:032x}"} for n, path in enumerate(paths)],
        "threads": [{"triggered": True, "frames": [abort, main]}],
        "lastExceptionBacktrace": [pay, main],
    }
    assert read(json.dumps(report))["crash"]["function"] == "pay"


def test_a_damaged_diagnostic_is_named_and_the_next_is_read(tmp_path):
    def diagnostic(offset):
        row = {"binaryUUID": "1" * 32, "binaryName": "Shop", "offsetIntoBinaryTextSegment": offset}
        return {"callStackTree": {"callStacks": [{"callStackRootFrames": [row]}]}}

    payload = {"crashDiagnostics": [diagnostic("N/A"), diagnostic(64)]}
    (tmp_path / "report").write_text(json.dumps(payload, indent=2))
    outcome = command("backtrace", tmp_path / "report")
    assert (outcome.status, "Shop+0x40" in outcome.out) == (2, True)
    assert "not a valid MetricKit diagnostic" in outcome.err
