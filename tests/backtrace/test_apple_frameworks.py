"""Backtraces in frameworks that Xcode built, held to what llvm-objdump shows of their code."""

import json
import shutil

import pytest
from mobile import disassembled, framework, needs_mobile
from score_frameworks import KINDS, Branch, Case, score
from support import command
from truth.building import LLVM

from callsites import Session
from callsites.index.names import function_name

pytestmark = [needs_mobile, pytest.mark.needs(LLVM / "llvm-objdump")]
OBJC, SWIFT = "SDWebImage", "ExpoModulesCore"
SIMULATOR = "ios-arm64_x86_64-simulator"


@pytest.fixture(scope="module")
def session():
    with Session([*framework(OBJC), *framework(SWIFT)], likely=True) as opened:
        yield opened


def frames_of(session, report):
    frames = session.backtrace_report(json.dumps(report).encode()).threads[0].frames
    return [frame for frame in frames if frame.kind in ("physical", "tail_call")]


def rows_of(report):
    return report["threads"][0]["frames"]


def function_with(code, ending):
    """The first function that has one symbol, with this ending."""
    symbols = {start: code.symbols[start] for start in code.starts}
    return next(at for at, own in symbols.items() if len(own) == 1 and own[0].endswith(ending))


@pytest.mark.parametrize("name", [OBJC, SWIFT])
def test_no_proven_frame_is_false_and_direct_chains_are_whole(session, name):
    tallies = {kind: score(disassembled(name), session, kind, 60) for kind in KINDS}
    assert [kind for kind, tally in tallies.items() if tally["false proven"]] == []
    for kind in ("direct", "into system"):
        assert tallies[kind]["proven"] == tallies[kind]["erased"] > 0
    assert name == OBJC or tallies["from system"]["proven"] > 10


@pytest.mark.parametrize("slice_", [(), (SIMULATOR, "x86_64")], ids=["stubs", "loads at the call"])
def test_a_chain_behind_a_message_is_likely(slice_):
    with Session(framework(OBJC, *slice_[:1]), likely=True) as session:
        tally = score(disassembled(OBJC, *slice_), session, "one method", 60)
    assert tally["likely"] == tally["erased"] > 10
    assert tally["proven"] == tally["false likely"] == 0


def test_the_name_of_a_system_function_tells_which_chain_is_likely(session):
    code = disassembled(OBJC)
    call, method, jump = next(
        (call, methods[0], jump)
        for calls in code.branches.values()
        for call in calls
        if call.is_call and len(methods := code.methods.get(call.selector, [])) == 1
        for jump in code.branches.get(methods[0], ())
        if jump.imported and not jump.is_call
    )
    found = {}
    for name in (jump.imported, "objc_msgSend", f"-[NSObject {call.selector}]", "unrelated"):
        report = code.report(Case(call, [], None))
        rows_of(report)[0]["symbol"] = name
        found[name] = [f.function for f in frames_of(session, report) if f.kind == "tail_call"]
    assert found.pop(jump.imported) == code.symbols[method]
    assert not any(found.values())


def test_thunks_that_relative_pointers_name_prove_nothing(session):
    report = disassembled(SWIFT).report(Case(Branch(0x5C3D8, 0x5C3DC, True), [], 0x3F0D0))
    assert [frame.kind for frame in frames_of(session, report)] == ["physical", "physical"]


@pytest.mark.parametrize("added", [0, 1])
def test_an_async_frame_is_its_continuation(added):
    code = disassembled(SWIFT)
    report = code.report(Case(None, [], function_with(code, "FTY0_")))
    waiting = function_with(code, "TG5TQ0_")
    rows_of(report)[1] = {"imageIndex": 0, "imageOffset": waiting + added}
    with Session(framework(SWIFT), check=True) as session:
        backtrace = session.backtrace_report(json.dumps(report).encode())
    (thread,) = backtrace.threads
    assert (thread.frames[-1].symbol, thread.frames[-1].role) == (code.symbols[waiting][0], "async")
    assert (thread.check.frame, backtrace.notices) == (None, [])


def test_made_up_functions_are_not_blamed(session):
    code = disassembled(SWIFT)
    call = next(
        call
        for caller, calls in code.branches.items()
        for call in calls
        if "".join(code.symbols[caller]).endswith("F")
        if call.is_call and "".join(code.symbols[call.target]).endswith("g5Tm")
    )
    report = code.report(Case(call, [], call.target)) | {"exception": {"signal": "SIGTRAP"}}
    backtrace = session.backtrace_report(json.dumps(report).encode())
    assert frames_of(session, report)[0].role == "merged"
    assert backtrace.threads[0].frames[backtrace.crash.frame].role is None


def test_the_system_s_frames_are_not_blamed(session):
    code = disassembled(OBJC)
    report = code.report(Case(None, [], code.starts[0])) | {"exception": {"signal": "SIGTRAP"}}
    rows_of(report).reverse()
    rows_of(report)[1]["imageOffset"] += 4
    crash = session.backtrace_report(json.dumps(report).encode()).crash
    assert crash.function == code.symbols[code.starts[0]][0]


def test_folded_functions_are_marked(session):
    code = disassembled(SWIFT)
    folded = [at for at in code.starts if len({*map(function_name, code.symbols[at])}) > 1]
    frames = [frames_of(session, code.report(Case(None, [], at)))[0] for at in folded[::10]]
    assert len(frames) > 30
    assert [frame for frame in frames if not frame.folded_with] == []


def test_a_report_s_own_swift_names_are_demangled(session):
    report = disassembled(SWIFT).report(Case(None, [], None))
    rows_of(report)[0]["symbol"] = "$s10Foundation4DataV5countSivg"
    assert frames_of(session, report)[0].function == "Data.count.getter"


def test_a_name_that_we_cannot_read_replaces_no_good_one(tmp_path):
    code, (_, dsym) = disassembled(SWIFT), framework(SWIFT)
    start = function_with(code, "yyF")
    symbol = code.symbols[start][0].encode()
    dwarf = dsym / "Contents/Resources/DWARF" / SWIFT
    (tmp_path / SWIFT).write_bytes(dwarf.read_bytes().replace(symbol, symbol[:-3] + b"???"))
    report = code.report(Case(None, [], start))
    rows_of(report)[0]["symbol"] = "Good.name()"
    with Session([tmp_path]) as session:
        frame = frames_of(session, report)[0]
    assert (frame.function, frame.file is None) == ("Good.name()", False)


def test_notices_say_once_what_is_lacking(tmp_path):
    dsym = shutil.copytree(framework(SWIFT)[1], tmp_path / "Alone.dSYM")
    code = disassembled(SWIFT)
    report = code.report(Case(None, [], None))
    rows_of(report).append({"imageIndex": 0, "imageOffset": code.starts[0] + 8})
    with Session([dsym]) as session:
        notices = session.backtrace_report(json.dumps(report).encode()).notices
    assert sum("Swift needs the binary" in notice for notice in notices) == 1
    (system,) = [notice for notice in notices if "UIKitCore" in notice or "libsystem" in notice]
    assert "UIKitCore, libsystem_kernel.dylib" in system


@pytest.mark.parametrize(("name", "part"), [(OBJC, ".cold.1"), (SWIFT, "OUTLINED_FUNCTION_0")])
@pytest.mark.parametrize("is_erased", [False, True])
def test_outlined_code_is_its_caller_s_in_text(tmp_path, name, part, is_erased):
    code = disassembled(name)
    call = next(
        call
        for calls in code.branches.values()
        for call in calls
        if call.is_call and "".join(code.symbols[call.target]).endswith(part)
        if any(jump.imported and not jump.is_call for jump in code.branches[call.target])
    )
    report = code.report(Case(call, [], None if is_erased else call.target))
    (tmp_path / "crash.ips").write_text(json.dumps(report))
    arguments = ["backtrace", tmp_path / "crash.ips", "--inlined", "skip"]
    arguments += [word for path in framework(name) for word in ("-d", path)]
    text = command(*arguments).out
    assert part not in text
    assert text.count("#") == 1 + is_erased
    (backtrace,) = command(*arguments, "--format", "json").objects
    assert [f.get("role") for f in backtrace["threads"][0]["frames"]].count("outlined") > 0
