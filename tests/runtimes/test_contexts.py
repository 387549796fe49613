"""Suspended stacks in real cores, against `backtrace()` and Delve."""

import re
import subprocess

import pytest
from support import ROOT, command, physical, with_tools
from truth.building import PROGRAMS, Toolchain, run
from truth.crashing import crash
from truth.judging import notation

from callsites import Session

pytestmark = pytest.mark.needs("cores")

# .ci/run unpacks the last two.
BOOST = {
    "1.74": (Toolchain("gcc"), "/usr/lib/x86_64-linux-gnu/libboost_context.a"),
    "1.81": (Toolchain("gcc"), ROOT / ".venv/boost/usr/lib/x86_64-linux-gnu/libboost_context.a"),
    "arm64": (
        Toolchain("gcc", "arm64"),
        ROOT / ".venv/boost/usr/lib/aarch64-linux-gnu/libboost_context.a",
    ),
}


def suspended(toolchain, kind, folder, *flags):
    toolchain.compile("crashes", "contexts.c", *flags, "-o", folder / "contexts")
    return crash(folder / "run", folder / "contexts", kind, arch=toolchain.arch)


def assert_walked(core, printed, request):
    session = Session(args=True, check=True)
    (thread,) = session.backtrace_report(core, contexts=[request]).threads
    assert notation(thread.frames).startswith("suspend relay* task")
    assert [frame.address for frame in physical(thread)[1:]] == [
        int(a, 16) for a in printed.split()
    ]
    assert thread.frames[1].args[0].value == 6
    assert (thread.end, thread.check.reason) == ("outermost frame", None)


@pytest.mark.parametrize("kind", ["ucontext", "jmp_buf"])
@pytest.mark.parametrize(
    "toolchain", [with_tools(Toolchain("gcc", a)) for a in ("x86_64", "arm64")]
)
def test_glibc(toolchain, kind, tmp_path):
    assert_walked(*suspended(toolchain, kind, tmp_path), f"{kind}:saved_{kind}")


@pytest.mark.parametrize(
    ("toolchain", "library"),
    [
        pytest.param(t, path, id=name, marks=pytest.mark.needs(path, *t.tools))
        for name, (t, path) in BOOST.items()
    ],
)
def test_boost(toolchain, library, tmp_path):
    flags = ["-u", "jump_fcontext", "-u", "make_fcontext", library]
    assert_walked(*suspended(toolchain, "fcontext", tmp_path, *flags), "fcontext:saved_fcontext")


def test_an_address_and_places_that_hold_no_context(tmp_path):
    core, printed = suspended(Toolchain("gcc"), "ucontext", tmp_path, "-no-pie")
    address = re.search(r"(\w+) B saved_ucontext", run("nm", tmp_path / "contexts"))[1]
    assert_walked(core, printed, f"ucontext:0x{address}")
    for request, message in {
        "jmp_buf:never_saved": "holds no jmp_buf",
        "jmp_buf:saved_ucontext": "holds no jmp_buf",
        "ucontext:0x10": "holds no ucontext",
        "fcontext:main": "holds no fcontext",
        "ucontext:nothing": "no module has a symbol nothing",
        "ucontex:home": "did you mean ucontext",
    }.items():
        outcome = command("backtrace", "--context", request, core)
        assert (outcome.status, outcome.out, message in outcome.err) == (2, "", True)
    assert "holds no Go program" in command("backtrace", "--goroutines", core).err


@pytest.mark.needs("go", "dlv")
def test_goroutines_agree_with_delve(tmp_path):
    program = tmp_path / "parked"
    run(
        "env",
        f"GOCACHE={tmp_path}/cache",
        "go",
        "build",
        "-o",
        program,
        PROGRAMS / "runtimes/parked.go",
    )
    core, _ = crash(tmp_path / "run", program, environment={"GOTRACEBACK": "crash"})
    words = [
        "env",
        f"HOME={tmp_path}",
        "dlv",
        "core",
        program,
        core,
        "--allow-non-terminal-interactive",
    ]
    text = subprocess.run(words, input="goroutines -t 50\n", capture_output=True, text=True).stdout
    theirs = {
        int(part.split()[0]): re.findall(r"\d+  0x\w+ in (\S+)\s+at (\S+):(\d+)", part)
        for part in text.split("Goroutine ")[1:]
    }
    threads = Session().backtrace_report(core, goroutines=True).threads
    assert len(threads) >= 8
    for thread in threads:
        ours = [
            (f.function, str(f.line)) for f in thread.frames if f.kind in ("physical", "inlined")
        ]
        expected = [(name, line) for name, _, line in theirs[thread.id]]
        # Delve starts a goroutine that is in a system call from its thread.
        expected = expected[-len(ours) if "syscall" in thread.name else 0 :]
        # It looks the first line up at the saved pc, which is a return address.
        assert (ours[0][0], ours[1:]) == (expected[0][0], expected[1:])
