"""What a signature ignores, and what it tells apart."""

import pytest

from callsites.diagnosis.naming import plain_name
from callsites.diagnosis.reported import diagnose_report
from callsites.model.crash import Fault
from callsites.model.frames import Frame, Thread
from callsites.model.report import Report, Stack


def diagnosed(frames, signal):
    threads = [Thread(1, None, True, frames)]
    report = Report("-", [Stack([])], [], False, fault=Fault(signal))
    return diagnose_report(report, report.stacks, [frames], threads, [], False)


def named(names):
    return [Frame("physical", None, name) for name in names.split()]


def signature(names, signal="SIGSEGV"):
    return diagnosed(named(names), signal)[1]


def test_a_clone_is_its_function():
    assert signature("f.part.0 f a main") == signature("f a main")


def test_aborts_without_names_differ_by_their_far_frames():
    def aborted(*offsets):
        frames = [Frame("physical", None, module="app", module_offset=at) for at in offsets]
        return diagnosed(frames, "SIGABRT")

    (crash, one), (_, other) = aborted(1, 2, 3, 4, 5, 6, 7), aborted(1, 2, 3, 4, 5, 6, 8)
    assert one != other
    assert crash.frame is None


GO_PANIC = "runtime.raise runtime.dieFromSignal runtime.fatalpanic runtime.gopanic"


@pytest.mark.parametrize(
    ("names", "signal", "kind", "function"),
    [
        ("__restore_sigs raise abort __assert_fail f main", "SIGABRT", "assertion", "f"),
        ("get_meta __libc_free free f main", "SIGSEGV", None, "f"),
        ("get_meta f main", "SIGSEGV", None, "get_meta"),
        ("raise abort panic f main", "SIGABRT", "abort", "f"),
        (f"{GO_PANIC} runtime.panicmem runtime.sigpanic m.f", "SIGABRT", "null-dereference", "m.f"),
        (f"{GO_PANIC} runtime.panicdivide m.f", "SIGABRT", "division-by-zero", "m.f"),
        (f"{GO_PANIC} runtime.mapassign_fast64 m.f", "SIGABRT", "go-panic", "m.f"),
    ],
)
def test_the_machinery_of_musl_and_go(names, signal, kind, function):
    crash, _ = diagnosed(named(names), signal)
    assert (crash.kind, crash.function) == (kind, function)


def test_recursion_machinery_and_far_callers_play_no_part():
    stacks = ["f a main", "f a b a b a main", "memcpy f std::sort<int> a main", "f.cold a main x"]
    assert len({signature(stack) for stack in stacks}) == 1


def test_the_signal_and_each_near_frame_count():
    stacks = ["f a main", "g a main", "f b main", "f a serve", "a f main"]
    assert len({*map(signature, stacks), signature(stacks[0], "SIGBUS")}) == 6


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "a::f",
            "a::f<int>",
            "a::f(int) const",
            "void a::f<long>(long)",
            "a::f(int) [clone .cold]",
        ],
        ["a::f", "a::(anonymous namespace)::f", "a::f[abi:cxx11]", "a::f::h0123456789abcdef"],
        ["f::{closure}", "f(int)::{lambda(int)#1}::operator()", "f::$_0::operator()"],
        ["f::{closure}", "f::'lambda'(int)::operator()", "f::{{closure}}", "f::{closure#1}"],
        ["f", "f.isra.0", "f.part.0.cold", "f@@GLIBC_2.34", "__GI_f"],
        ["A::operator<", "A<int>::operator<(A<int> const&)"],
        ["a::Vec::index", "<a::Vec<T> as core::ops::Index<I>>::index"],
    ],
)
def test_each_spelling_of_a_name(spellings):
    assert {plain_name(each) for each in spellings} == {spellings[0]}
