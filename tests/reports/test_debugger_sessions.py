"""Which stack is whose, in what GDB and LLDB really print for several commands."""

import re

import pytest
from real_tools import grouped, printed, threads, with_debuggers
from truth.building import LLVM
from truth.crashing import crash
from truth.judging import notation

from callsites import Session

pytestmark = with_debuggers


@pytest.fixture(scope="module")
def threads_core(crashes):
    return crash(crashes.parent / "run", crashes, "threads")[0]


def test_a_frame_that_gdb_shows_alone_is_no_thread(crashes, threads_core):
    typed = printed("gdb", "-nx", "-q", crashes, threads_core, typed=b"p 1\nbt\nup\n")
    batch = printed("gdb", "-nx", "-batch", "-ex", "bt", "-ex", "up", crashes, threads_core)
    rows = b"".join(re.findall(rb"(?m)^#.*\n", batch))
    for report in (typed.replace(b"(gdb) ", b"(gdb) \n"), batch, rows):
        (thread,) = threads(report, crashes)
        assert notation(thread.frames).startswith("sink relay* threads main")
        assert thread.crashed == (report is not rows)


def test_a_frame_at_which_lldb_stops_is_no_thread(crashes):
    report = printed(
        LLVM / "lldb",
        "-x",
        "-b",
        "-o",
        "run",
        "-k",
        "bt",
        "-k",
        "up",
        "-k",
        "quit",
        crashes,
        "plain",
    )
    (thread,) = threads(report, crashes)
    assert notation(thread.frames).startswith("sink relay* plain main")
    assert thread.crashed


def lldb_lists_all(program, core, thread, frame=0):
    """Selecting by script prints nothing, so the lines always come in one order."""
    script = (
        f"script thread = lldb.process.GetThreadByIndexID({thread}); "
        f"_ = lldb.process.SetSelectedThread(thread), thread.SetSelectedFrame({frame})"
    )
    return printed(LLVM / "lldb", "-x", "-b", "-c", core, "-o", script, "-o", "bt all", program)


@pytest.mark.parametrize(("thread", "frame"), [(1, 0), (2, 0), (3, 0), (1, 2), (2, 1)])
def test_lldb_may_show_the_selected_thread_between_any_two_lines(
    crashes, threads_core, thread, frame
):
    before, prompt, listing = lldb_lists_all(crashes, threads_core, thread, frame).partition(
        b"(lldb) bt all\n"
    )
    lines = listing.splitlines(keepends=True)
    heading, row = (line for line in lines if line.lstrip().startswith(b"* "))
    notice = heading + row.replace(b"* ", b"  ", 1)

    def stacks(lines):
        found = threads(before + prompt + b"".join(lines), crashes)
        return [(each.id, each.crashed, each.frames) for each in found]

    expected = stacks(lines)
    assert [(number, crashed) for number, crashed, _ in expected] == [
        (1, True),
        (2, False),
        (3, False),
    ]
    assert notation(expected[0][2]).startswith("sink relay* threads main")
    for at in range(len(lines) + 1):
        assert stacks([*lines[:at], notice, *lines[at:]]) == expected, at


def test_only_the_thread_that_took_the_signal_has_crashed(crashes, threads_core):
    gdb = printed("gdb", "-nx", "-batch", "-ex", "thread apply all bt", crashes, threads_core)
    lldb = lldb_lists_all(crashes, threads_core, 2)
    for report in (gdb, lldb):
        found = [(t.crashed, t.frames[0].function == "sink") for t in threads(report, crashes)]
        assert found == [(True, True), (False, False), (False, False)]
    stacks = threads(printed("eu-stack", "--core", threads_core), crashes)
    assert [thread.crashed for thread in stacks] == [False, False, False]


def gdb_session(program, core, commands, is_typed):
    if is_typed:  # As on a terminal, where each command stands after its prompt.
        commands = [part for each in commands for part in (f"echo (gdb) {each}\\n", each)]
    words = [word for each in commands for word in ("-ex", each)]
    return printed("gdb", "-nx", "-batch", *words, program, core)


def lldb_session(program, core, commands):
    words = [word for each in commands for word in ("-o", each)]
    return printed(LLVM / "lldb", "-x", "-b", "-c", core, *words, program)


@pytest.mark.parametrize("is_typed", [False, True])
def test_gdb_goes_back_to_its_thread_after_thread_apply(crashes, threads_core, is_typed, tmp_path):
    report = gdb_session(crashes, threads_core, ["thread apply 2 bt", "bt", "up"], is_typed)
    result = Session([crashes]).backtrace_report(report)
    assert [(each.id, each.crashed) for each in result.threads] == [(1, True), (2, False)]
    assert result.crash.function == "sink"
    assert grouped(report, crashes, tmp_path) == [(1, "stopped by SIGSEGV in sink")]


@pytest.mark.parametrize(
    ("commands", "is_typed"),
    [
        (["thread 2", "bt"], False),
        (["thread 2", "bt"], True),
        (["thread apply 3 bt"], False),
        (["bt -2"], True),
    ],
)
def test_no_blame_if_gdb_did_not_show_the_fault(
    crashes, threads_core, commands, is_typed, tmp_path
):
    report = gdb_session(crashes, threads_core, commands, is_typed)
    cause = Session([crashes]).backtrace_report(report).crash
    assert (cause.signal, cause.function, cause.thread) == ("SIGSEGV", None, None)
    assert grouped(report, crashes, tmp_path) == [(1, "stopped by SIGSEGV")]


def test_lldb_lists_a_part_of_a_stack_or_those_that_differ(crashes, threads_core, tmp_path):
    session = Session([crashes])
    part = lldb_session(crashes, threads_core, ["thread backtrace -s 2"])
    assert session.backtrace_report(part).crash.function is None
    whole = lldb_session(crashes, threads_core, ["thread backtrace -s 2", "bt", "up", "bt 2"])
    assert grouped(whole, crashes, tmp_path) == [(1, "null pointer dereference in sink")]
    listed = lldb_session(crashes, threads_core, ["bt 1", "thread backtrace unique"])
    stacks = session.backtrace_report(listed).threads
    assert {(each.id, each.crashed) for each in stacks} == {(1, True), (2, False)}


def test_the_frame_that_lldb_selects_continues_no_stack(crashes, threads_core):
    report = lldb_session(crashes, threads_core, ["bt 2", "frame select 2"])
    (thread,) = threads(re.sub(rb"(?m)^\(lldb\).*\n", b"", report), crashes)
    assert notation(thread.frames) == "sink"


def test_a_breakpoint_is_no_crash(crashes):
    commands = ["-ex", "break sink", "-ex", "run plain", "-ex", "bt"]
    assert [t.crashed for t in threads(printed("gdb", "-nx", "-batch", *commands, crashes))] == [
        False
    ]


def test_gdb_lists_threads_without_their_headings(crashes, threads_core):
    report = gdb_session(crashes, threads_core, ["thread apply all -q bt"], False)
    assert [each.crashed for each in threads(report, crashes)] == [False, False, False]


def test_gdb_prints_no_addresses(crashes, threads_core):
    report = gdb_session(crashes, threads_core, ["set print address off", "bt"], False)
    frames = threads(report)[0].frames
    assert (frames[0].function, frames[0].kind) == ("sink", "physical")


def test_lldb_shows_the_thread_that_crashed_last(crashes, threads_core, tmp_path):
    select = "script _ = lldb.process.SetSelectedThreadByIndexID({})".format
    report = lldb_session(crashes, threads_core, [select(2), "bt", select(1), "bt"])
    # As on a terminal, where what `thread select` prints may stand behind the next prompt.
    notice = re.search(rb"\* thread #2.*\n.*\n", report)[0].replace(b"  * frame", b"    frame")
    report = re.sub(rb"script .*\(2\)\n", b"thread select 2\n(lldb) " + notice, report)
    report = re.sub(rb"script .*", b"thread select 1", report)
    assert [(each.id, each.crashed) for each in threads(report, crashes)] == [(1, True), (2, False)]
    assert grouped(report, crashes, tmp_path) == [(1, "null pointer dereference in sink")]


def test_a_harmless_signal_is_not_the_cause(crashes):
    stop = "handle SIGUSR1 stop nopass"
    send = "python import os; os.kill(gdb.selected_inferior().pid, 10)"
    commands = [stop, "break main", "run plain", send, "continue", "bt", "continue", "bt"]
    report = printed("gdb", "-nx", "-batch", *(w for c in commands for w in ("-ex", c)), crashes)
    assert b"received signal SIGUSR1" in report
    cause = Session([crashes]).backtrace_report(report).crash
    assert (cause.signal, cause.function) == ("SIGSEGV", "sink")
