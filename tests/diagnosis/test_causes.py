"""Real crashes that look like another kind, or hide their cause."""

import os
import shutil

import pytest
from support import command
from truth.bugs import crash_bug
from truth.building import PROGRAMS, Toolchain, run
from truth.crashing import crash

from callsites import Session

pytestmark = pytest.mark.needs("cores", "g++")
BUGS = PROGRAMS / "bugs"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("causes") / "causes"
    Toolchain("gcc").compile("crashes", "causes.cc", "-pthread", "-o", path, cxx=True)
    return path


@pytest.fixture(scope="module")
def session():
    with Session() as opened:
        yield opened


@pytest.mark.parametrize(
    ("which", "kind", "function", "ending"),
    [
        ("wild", "invalid-access", "poke", ""),  # The kernel gives it the address 0.
        ("far", "invalid-access", "poke", ""),
        ("wild-call", "bad-call", "enter", "bad pointer"),
        ("data-call", "bad-call", "enter", "bad pointer (or a callee's tail call through one)"),
        ("quotient", "division-overflow", "divide", ""),
        ("library", "null-dereference", "measure", ""),
        ("raised", None, "main", ""),
        ("sent", "sent-signal", None, ""),
        ("raised-again", "null-dereference", "poke", ""),
        ("raised-later", "null-dereference", "poke", ""),
        ("raised-elsewhere", "null-dereference", "poke", ""),
        ("divided-later", "division-by-zero", "divide", "by zero"),
        ("watched", None, "spin", "SIGSEGV was raised or sent"),
        ("bare-throw", "abort", "rethrow", "or nothing caught it"),
        ("panic", "null-dereference", "panic", ""),
        ("descriptor", "buffer-overflow", "mark", ""),
        ("faulty-handler", "null-dereference", "faulty_handler", ""),
        ("second-fault", "invalid-access", "poke", "then the signal's handler faulted too"),
        ("asserting-handler", "assertion", "asserting_handler", ": zero"),
        ("hook", "uncaught-exception", "toss", "of type int"),
        ("noexcept", "uncaught-exception", "toss", "of type int"),
        ("replaced", "uncaught-exception", "replace", "std::out_of_range"),
        ("relayed", "uncaught-exception", "relay", "std::length_error"),
        ("terminate", "abort", "give_up", "std::terminate was called"),
        ("terminate-handling", "abort", "give_up_handling", "std::terminate was called"),
        ("watchdog", "deadlock", "relock", "a mutex that it holds"),
        ("relock", "deadlock", "relock", "a mutex that it holds"),
        ("timed", "sent-signal", None, ""),
    ],
)
def test_only_what_the_evidence_shows(which, kind, function, ending, program, session, tmp_path):
    backtrace = session.backtrace_report(crash(tmp_path / "run", program, which)[0])
    cause = backtrace.crash
    assert (cause.kind, cause.function) == (kind, function)
    assert cause.summary.endswith(ending)
    assert (cause.sender is not None) == (which in ("sent", "relock", "timed"))
    assert cause.sender != backtrace.threads[0].id
    if which in ("wild", "far", "sent"):
        assert cause.address == (0x123456780 if which == "far" else None)


def test_a_static_c_library_is_not_blamed(program, session, tmp_path):
    static = tmp_path / "static"
    Toolchain("gcc").compile("crashes", "causes.cc", "-static", "-o", static, cxx=True)
    ours, usual = (
        session.backtrace_report(crash(tmp_path / f"{each.name}.run", each, "number")[0])
        for each in (static, program)
    )
    assert (ours.crash.function, ours.signature) == (usual.crash.function, usual.signature)


def test_a_name_that_opens_the_summary_keeps_its_case(program, tmp_path):
    core, _ = crash(tmp_path / "run", program, "terminate")
    assert "std::terminate was called" in command(core).out


def test_arguments_are_shown_as_their_types(program, tmp_path):
    core, _ = crash(tmp_path / "run", program, "typed")
    (row,) = [row for row in command("--strings", core).out.split("\n") if " typed(" in row]
    for shown in ("mode=SLOW", "on=true", " <farewell>", " <counters+8>", ' "typed"'):
        assert shown in row


@pytest.mark.parametrize(
    ("bug", "summary"),
    [
        ("assertion.c", "failed assertion: count <= stock"),
        ("double_free.c", "failed heap check: free(): double free detected in tcache 2"),
        ("smash.c", "smashed stack: the frame's canary was overwritten"),
    ],
)
def test_a_signature_is_the_same_whatever_is_known_of_the_c_library(
    bug, summary, session, tmp_path
):
    (tmp_path / "static").mkdir()
    core = crash_bug(tmp_path, BUGS / bug)
    static = crash_bug(tmp_path / "static", BUGS / bug, "gcc", "-O2", "-static")
    with Session(
        [tmp_path, os.path.realpath("/lib/x86_64-linux-gnu/libc.so.6")], confine=True
    ) as bare:
        stripped = bare.backtrace_report(core)
    libc = next(module for module in stripped.modules if module.name == "libc.so.6")
    assert libc.status == "stripped"
    assert sum(libc.build_id in notice for notice in stripped.notices) == 1
    results = [session.backtrace_report(core), session.backtrace_report(static), stripped]
    assert [each.crash.summary for each in results] == [summary] * 3
    assert len({each.signature for each in results}) == 1


def test_an_overwritten_return_address(session, tmp_path):
    core = crash_bug(tmp_path, BUGS / "smash.c", "gcc", "-O2", "-fno-stack-protector")
    cause = session.backtrace_report(core).crash
    assert (cause.kind, cause.function, cause.instruction) == ("stack-smashing", "greet", "ret")


@pytest.mark.needs("rustc")
def test_a_rust_panic(session, tmp_path):
    run("rustc", "-O", "-g", "-Cpanic=abort", "-o", tmp_path / "panic", BUGS / "panic.rs")
    cause = session.backtrace_report(crash(tmp_path / "run", tmp_path / "panic", "more")[0]).crash
    assert cause.summary == "Rust panic: index out of bounds"
    assert (cause.kind, cause.function, cause.line) == ("rust-panic", "panic::price", 3)


@pytest.mark.needs("rustc")
def test_a_rust_panic_in_a_destructor(session, tmp_path):
    if int(run("rustc", "--version").split(".")[1]) < 76:
        pytest.skip("older versions of Rust abort within the second panic")
    (tmp_path / "twice.rs").write_text(
        "struct Guard;\n"
        'impl Drop for Guard { fn drop(&mut self) { panic!("second") } }\n'
        'fn main() { let _guard = Guard; panic!("first") }\n'
    )
    run("rustc", "-g", "-o", tmp_path / "twice", tmp_path / "twice.rs")
    cause = session.backtrace_report(crash(tmp_path / "run", tmp_path / "twice")[0]).crash
    assert cause.summary == "Rust panic: a destructor panicked while another panic unwound"


def test_source_is_read_only_where_that_is_allowed(tmp_path):
    for folder in ("sources", "built"):
        (tmp_path / folder).mkdir()
    source = tmp_path / "sources" / "null.c"
    shutil.copy(BUGS / "null.c", source)
    shutil.copy(BUGS / "bug.h", source.parent)
    core = crash_bug(tmp_path / "built", source)
    assert "account->balance" in command(core).out
    assert "newer than the binary" not in command(core).out
    assert "account->balance" not in command("--no-source", core).out
    assert "account->balance" not in command("--confine", "-d", tmp_path / "built", core).out
    os.utime(source, (2**32, 2**32))
    assert "newer than the binary" in command(core).out


def test_a_bad_call_that_only_the_c_library_made(tmp_path, session):
    source = "int atexit(void (*)(void)); int main(void) { return atexit((void (*)(void))8192); }"
    (tmp_path / "prog.c").write_text(source)
    Toolchain("gcc").compile(tmp_path, "prog.c", "-o", tmp_path / "prog")
    core, _ = crash(tmp_path / "run", tmp_path / "prog")
    assert session.backtrace_report(core).crash.kind == "bad-call"
