"""Twelve real bugs, each built four ways. What is expected comes from their sources."""

import json

import jsonschema
import pytest
from support import ROOT, command
from truth.bugs import SECRET, SOURCES, crash_all
from truth.building import LLVM

from callsites import Session, to_json
from callsites.render.backtrace_text import TextStyle, backtrace_lines
from callsites.render.palette import Palette

pytestmark = [
    pytest.mark.needs("cores", "gcc", "g++", LLVM / "clang", LLVM / "ld.lld"),
]

# The kind, signal, words of the summary, blamed function and signature. Users store the last.
EXPECTED = {
    "assertion": ("assertion", "SIGABRT", "count <= stock", "take", "v1-5ab3c53647693cf4"),
    "callback": ("bad-call", "SIGSEGV", "null pointer", "notify", "v1-ac0907bc6c78f72a"),
    "deadlock": ("deadlock", "SIGABRT", "wait for each other", "audit", "v1-8cbb162f60ac41db"),
    "division": ("division-by-zero", "SIGFPE", "by zero", "mean", "v1-ebb26cda209473ca"),
    "double_free": ("heap-corruption", "SIGABRT", "double free", "release", "v1-1f7425c6edcfe027"),
    "exception": (
        "uncaught-exception",
        "SIGABRT",
        "shop::Declined",
        "shop::(anonymous namespace)::Till::pay",
        "v1-4ffbab85387368ab",
    ),
    "fortify": ("buffer-overflow", "SIGABRT", "overflow", "remember", "v1-8a22a43eacffb6c4"),
    "handled": ("invalid-access", "SIGSEGV", "invalid", "censor", "v1-4a6b92f062ef025d"),
    "null": ("null-dereference", "SIGSEGV", "null", "balance_of", "v1-e17e753011c90ff7"),
    "overflow": ("stack-overflow", "SIGSEGV", "stack overflow", "parse_", "v1-d63a9f30106d73d9"),
    "smash": ("stack-smashing", "SIGABRT", "canary", "greet", "v1-8c0edaf3679ab009"),
    "trap": ("illegal-instruction", "SIGILL", "trap", "decode", "v1-cbbdc99ea7594516"),
}


@pytest.fixture(scope="module")
def cores(tmp_path_factory):
    return crash_all(tmp_path_factory.mktemp("bugs"))


@pytest.fixture(scope="module")
def session():
    with Session([ROOT / "testdata" / "programs"], source=True) as opened:
        yield opened


def text_of(backtrace, **style):
    return "\n".join(backtrace_lines(backtrace, TextStyle(Palette(False), **style)))


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_each_bug_is_explained_alike_in_every_build(source, cores, session):
    kind, signal, words, function, signature = EXPECTED[source.stem]
    marked = [n for n, line in enumerate(source.read_text().split("\n"), 1) if "BUG" in line]
    for core in cores[source.stem]:
        backtrace = session.backtrace_report(core)
        crash, text = backtrace.crash, text_of(backtrace, width=80)
        assert (crash.kind, crash.signal, backtrace.signature) == (kind, signal, signature)
        assert words in crash.summary
        assert crash.function.startswith(function)
        (thread,) = [each for each in backtrace.threads if each.id == crash.thread]
        assert thread.frames[crash.frame].function == crash.function
        if marked:
            assert [crash.line] == marked
            assert f"> {crash.line:>{len(str(crash.line + 2))}} | " in text
        assert max(map(len, text.split("\n"))) <= 80
        assert SECRET[4:12] not in text + repr(backtrace)


def test_the_bugs_fall_into_twelve_groups(cores):
    inputs = [core for each in cores.values() for core in each]
    outcome = command("group", "-j2", "--format", "json", *inputs)
    assert outcome.status == 0
    assert {group["signature"]: group["inputs"] for group in outcome.objects} == {
        EXPECTED[name][4]: [str(core) for core in each] for name, each in cores.items()
    }
    assert [group["count"] for group in outcome.objects] == [4] * 12
    assert SECRET[4:12] not in outcome.out + outcome.err


def test_only_strings_shows_the_secret(cores):
    inputs = [cores[name][1] for name in ("exception", "null", "assertion")]
    quiet = command("backtrace", "-j1", "--args", "-v", "--explain", *inputs)
    assert SECRET[4:12] not in quiet.out + quiet.err
    thrown, null, asserted = command("-j1", "--strings", "--format", "json", *inputs).objects
    assert thrown["crash"]["message"] == SECRET
    assert null["threads"][0]["frames"][0]["args"][1]["text"] == SECRET[1:]
    assert asserted["crash"]["message"].endswith("Assertion `count <= stock' failed.")
    assert str(inputs[1].parent.with_suffix(""))[:60] in null["command"]


def test_a_deadlock_names_its_mutexes_and_idle_threads_are_shown_once(cores, session):
    backtrace = session.backtrace_report(cores["deadlock"][1])
    running = {f.function: t for t in backtrace.threads for f in t.frames if f.kind != "gap"}
    post, audit, main = running["post"], running["audit"], running["main"]
    assert (post.waits_for.name, post.waits_for.owner) == ("journal", audit.id)
    assert (audit.waits_for.name, audit.waits_for.owner) == ("ledger", post.id)
    assert main.waits_for == (audit.id, None, None)
    assert [set(cycle) for cycle in backtrace.deadlocks] == [{post.id, audit.id}]
    assert "20 threads: " in text_of(backtrace)
    assert text_of(backtrace).count(" idle ") == 1
    assert text_of(backtrace, all_threads=True).count(" idle ") == 20
    schema = json.loads((ROOT / "docs" / "backtrace.schema.json").read_text())
    jsonschema.validate(to_json(backtrace), schema)


@pytest.mark.parametrize("options", [{"inlined": "skip"}, {"likely": True}], ids=str)
def test_options_do_not_change_a_signature(options, cores):
    with Session(**options) as other:
        assert other.backtrace_report(cores["division"][1]).signature == EXPECTED["division"][4]
