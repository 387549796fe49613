"""What Valgrind's tools really print of known errors."""

import re

import pytest
from real_tools import grouped, printed
from support import ROOT
from truth.building import run
from truth.judging import notation

from callsites import Session

pytestmark = pytest.mark.needs("valgrind", "g++")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("valgrind") / "prog"
    run("g++", "-O2", "-g", "-pthread", ROOT / "testdata/programs/memory_errors.cc", "-o", path)
    return path


def explained(report, program):
    return Session([program]).backtrace_report(report)


@pytest.mark.parametrize("options", [[], ["-q"], ["-s"], ["--time-stamp=yes"]], ids=str)
def test_each_error_is_a_bug_of_its_own(program, tmp_path, options):
    report = printed("valgrind", "--leak-check=full", *options, program, "errors")
    assert grouped(report, program, tmp_path) == [
        (1, "invalid read in peek"),
        (1, "invalid write in poke"),
        (1, "uninitialised value in main"),
        (1, "memory leak in make"),
    ]


def test_the_stacks_of_an_error_are_named_and_have_their_tail_calls(program):
    found = explained(printed("valgrind", program, "errors"), program)
    assert (found.crash.kind, found.crash.function) == ("invalid-read", "peek")
    assert [(each.name, notation(each.frames)) for each in found.threads[:3]] == [
        (None, "peek look* main"),
        ("freed", "operator delete(void*, unsigned long) drop_object* main"),
        ("allocated", "operator new(unsigned long) make_object* main"),
    ]
    assert not any(each.crashed for each in found.threads)
    assert not any("very build" in notice for notice in found.notices)


def test_an_allocation_is_not_given_to_the_thread_of_the_error(program):
    threads = explained(printed("valgrind", program, "errors"), program).threads
    assert [(each.id, each.name) for each in threads[3:6]] == [
        (2, None),
        ("?", "allocated"),
        (1, None),
    ]


def test_a_replaced_ifunc_leaves_a_possible_gap(program):
    frames = explained(printed("valgrind", program, "errors"), program).threads[5].frames
    assert frames[0].function.endswith("strlen")
    assert [each.missing for each in frames if each.kind == "gap"] == ["possible"]


@pytest.mark.parametrize(
    ("mode", "kind", "function"),
    [("null", "null-dereference", "peek"), ("recursion", "stack-overflow", "descend")],
)
def test_a_fatal_signal_counts_for_more_than_the_errors_before_it(program, mode, kind, function):
    crash = explained(printed("valgrind", program, mode), program).crash
    assert (crash.kind, crash.signal, crash.function) == (kind, "SIGSEGV", function)


@pytest.mark.parametrize("tool", ["helgrind", "drd"])
def test_a_race_is_blamed_on_the_access(program, tmp_path, tool):
    report = printed("valgrind", f"--tool={tool}", program, "race")
    assert {title for _, title in grouped(report, program, tmp_path)} == {"data race in bump"}
    found = explained(report, program)
    assert found.crash.function == "bump"
    assert notation(found.threads[0].frames).startswith("bump step*")


def test_the_errors_of_a_stripped_program_are_told_apart(program, tmp_path):
    run("strip", program, "-o", tmp_path / "bare")
    report = printed("valgrind", tmp_path / "bare", "null")
    reads = [count for count, title in grouped(report, program, tmp_path) if "read" in title]
    assert reads == [1, 1]


def test_frames_in_a_library_that_has_no_row_are_added_once(tmp_path):
    (tmp_path / "lib.c").write_text(
        """void free(void *); volatile int count;
        __attribute__((noipa)) static void inner(void *at) { count++; free(at); }
        void outer(void *at) { count--; inner(at); }"""
    )
    (tmp_path / "a.c").write_text("void outer(void *); int main(int n) { outer(&n); return 0; }")
    run("gcc", "-O2", "-g", "-shared", "-fPIC", "lib.c", "-o", "lib.so", cwd=tmp_path)
    run("gcc", "-O2", "-g", "-w", "a.c", tmp_path / "lib.so", "-o", "prog", cwd=tmp_path)
    session = Session([tmp_path])
    once = session.rewrite_report(printed("valgrind", tmp_path / "prog"))
    assert re.findall(rb"(\w+) \[tail call\]", once) == [b"inner", b"outer"]
    assert session.rewrite_report(once) == once
