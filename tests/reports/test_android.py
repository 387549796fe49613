"""The Play Console's traces and ndk-stack's output, written as they stand in public bug reports."""

import zipfile

import pytest
from test_conventions import TWO_CALLS, Library
from truth.building import LLVM, Toolchain, run
from truth.judging import notation

from callsites import Session
from callsites.reports.text.dialects.ndk_stack import NdkStack

BANNER = "*** " * 15 + "***\n"
APP = "/data/app/~~z79Rbp26==/shop-P5_1=="

pytestmark = pytest.mark.needs("aarch64-linux-gnu-gcc")


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("lib") / "lib.so")


def rows(lib, template):
    places = [(lib.fault, "sink"), (lib.call, "two_calls")]
    return "".join(
        template.format(n=n, at=at, name=name, id=lib.id, app=APP) + "\n"
        for n, (at, name) in enumerate(places)
    )


@pytest.mark.parametrize(
    "template",
    [
        "  #0{n}  pc {at:#018x}  {app}/split_config.arm64_v8a.apk!lib.so (BuildId: {id})",
        "  #00  pc {at:016x}  {app}/base.apk!lib/arm64-v8a/lib.so (offset 0x1000) ({name}+4)",
        "  native: #0{n} pc {at:016x}  {app}/base.apk (offset 2dac000) (???) (BuildId: {id})",
        "#0{n} pc {at:#x} lib.so ({name} + 4) (BuildId: {id})",
        "#0{n} pc {at:#x} split_config.arm64_v8a.apk + 80625664 (BuildId: {id})",
        "Stack frame #0{n} pc {at:016x}  {app}/lib/arm64/lib.so: Routine {name} at ??:?",
        "Stack frame #0{n} pc {at:016x}  {app}/lib/arm64/lib.so ({name}+4): Unable to open x",
        "#0{n} {at:#018x} {app}/base.apk!lib.so (offset 0x7d4000) ({name}+4) (BuildId: {id})",
    ],
)
def test_rows(lib, template):
    report = rows(lib, template)
    assert lib.read(report) == TWO_CALLS
    assert "second" in lib.rewrite(report).splitlines()[1]


@pytest.mark.parametrize(
    "line", ["#10 0x55d0c0ffee12 <unknown>\n", "#00 0x0000007f12345678 /app/libchrome.so+0x1234\n"]
)
def test_chromiums_rows_are_not_ndk_stacks(line):
    assert NdkStack().find_row(line.rstrip()) is None


def test_the_threads_of_the_play_console(lib):
    stack = rows(lib, "  #0{n}  pc {at:#018x}  {app}/lib/arm64/lib.so")
    crash = f"{BANNER}pid: 0, tid: 6050 >>> shop <<<\n\nbacktrace:\n{stack}"
    (thread,) = Session([lib.path]).backtrace_report(crash.encode()).threads
    assert (thread.id, thread.crashed) == (6050, True)
    java = "  at android.os.Looper.loop (Looper.java:189)\n\n"
    hang = f'"main" tid=1 Native\n{stack}{java}"Thread-15" daemon prio=5 tid=33 Native\n{stack}'
    threads = Session([lib.path]).backtrace_report(hang.encode()).threads
    assert [(t.id, t.name, t.crashed) for t in threads] == [
        (1, "main", False),
        (33, "Thread-15", False),
    ]


def test_one_address_with_two_names_is_one_frame(lib):
    first, second = rows(lib, "  #00  pc {at:016x}  /lib.so ({name}+4) (BuildId: {id})").splitlines(
        True
    )
    assert lib.read(first + second.replace("two_calls", "inlined") + second) == TWO_CALLS


@pytest.mark.needs(LLVM / "llvm-symbolizer")
def test_ndk_stack_with_the_symbolizers_lines(lib):
    report = "********** Crash dump: **********\nBuild fingerprint: 'google/x'\n"
    for row in rows(lib, "#0{n} {at:#018x} {app}/lib/arm64/lib.so (BuildId: {id})").splitlines():
        lines = run(LLVM / "llvm-symbolizer", "-e", lib.path, row.split()[1]).split()
        report += row + "\n" + "".join(" " * (row.find("(") + 1) + line + "\n" for line in lines)
    report += "Crash dump is completed\n"
    assert lib.read(report) == TWO_CALLS
    added = lib.rewrite(report).splitlines()[5:9]
    assert (added[0][:6], added[1].strip(), added[3][:6]) == ("#01 0x", "second", "#02 0x")
    (alone,) = Session().backtrace_report(report.encode()).threads
    assert alone.crashed
    assert [(f.function, bool(f.line)) for f in alone.frames if f.kind == "physical"] == [
        ("sink", True),
        ("two_calls", True),
    ]


def test_without_an_id_the_library_is_told_by_its_abi_or_its_offset(lib, tmp_path):
    other = tmp_path / "other.so"
    Toolchain("gcc").compile("crashes", "walks.c", "-shared", "-fPIC", "-o", other)
    with zipfile.ZipFile(app := tmp_path / "app.apk", "w") as archive:
        archive.write(other, "lib/a/lib.so")
        archive.write(lib.path, "lib/b/lib.so")
    offset = app.read_bytes().index(lib.path.read_bytes())

    def read(report):
        result = Session([app]).backtrace_report(report.encode())
        return notation([f for f in result.threads[0].frames if f.function]), result.notices

    for module in (
        "lib/arm64/lib.so",
        "base.apk!lib.so ({name}+4)",
        f"base.apk (offset {offset:#x})",
    ):
        assert read(rows(lib, "#0{n} pc {at:016x}  {app}/" + module)) == (TWO_CALLS, [])
    top = f"#00 pc {lib.fault:016x}  {APP}/base.apk!lib.so\n"
    assert read("ABI: 'arm64'\n" + top) == ("sink", [])
