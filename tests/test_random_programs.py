"""Backtraces of random programs claim nothing false, and their judge would notice if they did."""

import copy
from collections import Counter

import pytest
from random_programs import verdicts
from random_programs.__main__ import main
from random_programs.corpus import load_or_build
from random_programs.judging import judge, judge_likely
from random_programs.reading import KINDS, judge_program, read_frames
from random_programs.summary import Summary, fault_lines
from random_programs.toolchains import NEW_GCC, TOOLS, prepare_support
from support import LIBC, debug_file_of

needs_toolchains = pytest.mark.needs(*TOOLS, "cores", debug_file_of(LIBC))
SEEDS = range(32)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random").resolve()
    prepare_support(folder / "support")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(NEW_GCC, raising=False)
        yield folder


@needs_toolchains
def test_random_programs_get_no_false_claim(work):
    summary, faults = Summary(), []
    for seed in SEEDS:
        truth = load_or_build(seed, work)
        results = judge_program(truth, work / str(seed))
        summary.add(truth, results)
        faults += fault_lines(truth, results, shows_lines=False)
    assert not faults, "\n".join(faults)
    # The run checked every kind of input, and enough of each kind of claim.
    assert summary.problems == 0
    assert all(summary.by_kind[kind]["physical frames"] for kind in KINDS)
    total = summary.by_kind["all"]
    assert total["recovered"] > total["erased"] / 2
    assert total["arguments"] > 200


RARE_SHAPES = {
    "a cold part of folded twins": 323,
    "an erased function with another convention": 361,
    "a clone's stale parameter register": 541,
    "a clone's constant after an assignment": 572,
    "a call merged with an inlined function's": 646,
    "an argument that only one twin is passed": 928,
    "folded thunks of folded methods": 1298,
    "start-up code named after an import": 1310,
    "a function folded with its own clone": 1635,
    "a clone of folded twins": 1810,
}


@needs_toolchains
@pytest.mark.parametrize("seed", RARE_SHAPES.values(), ids=RARE_SHAPES)
def test_a_rare_shape_gets_no_false_claim(work, seed):
    truth = load_or_build(seed, work)
    results = judge_program(truth, work / str(seed))
    assert results
    assert not list(fault_lines(truth, results, shows_lines=False))


@needs_toolchains
def test_few_likely_frames_are_wrong(work):
    """These programs overwrite their pointers, or call through one that might be `main`.

    The last two index a table in ways that hide its stride, or make it look like a vtable.
    """
    counts = Counter()
    for seed in (1606, 1621, 1677, 1784, 950, 511, 1325):
        for result in judge_program(load_or_build(seed, work), work / str(seed)):
            counts.update(result.verdict.counts)
    assert counts["likely right"] > 0
    assert counts["likely wrong"] == 0


@needs_toolchains
def test_a_second_run_only_judges(work, capsys, monkeypatch):
    command = ["--seed", "1", "--work", str(work)]
    main(command)
    first = capsys.readouterr().out
    monkeypatch.setenv("PATH", "")
    main(command)
    assert capsys.readouterr().out == first
    assert "1 programs, 4 crashes; 0 builds" in first


@needs_toolchains
def test_each_change_to_a_real_backtrace_is_noticed(work):
    truth = load_or_build(1, work)
    planted = set()
    for crash in truth["crashes"]:
        frames = read_frames(work / "1" / crash["inputs"]["core"], "core", truth["arch"])
        sound = judge(crash, frames).faults
        for index, frame in enumerate(frames):
            if frame["kind"] == "tail_call" and frame["function"].startswith(("fn", "Node")):
                for key, value in [("address", "0x1"), ("function", "fn99"), ("line", 9999)]:
                    changed = copy.deepcopy(frames)
                    changed[index][key] = value
                    planted.add(key)
                    assert set(judge(crash, changed).faults) - set(sound), (key, frame)
    assert planted


# main calls fn01, which jumps to fn02. Its inlined helper fn03 jumps to fn04, a twin of fn05.


def activation(name, line, twins=(), **arguments):
    lines = {name: line, **dict(twins)}
    return {"name": name, "file": "main.c", "lines": lines, "arguments": arguments}


def run(names, entry, first, last):
    reading = {"first": first, "last": last}
    reading |= dict.fromkeys(["goes_on", "is_prelude", "is_delegate"], False)
    place = {"entry": entry, "last": entry + 0x20, "last_size": 5}
    return {"symbols": names, "names": names, "readings": [reading], **place}


CRASH = {
    "way": "store",
    "module_starts": {"prog": 0},
    "activations": [
        activation("main", 5),
        activation("fn01", 10, a=-3),
        activation("fn02", 20),
        activation("fn03", 30),
        activation("fn04", 40, {"fn05": 50}, a=0x1234),
    ],
    "frames": [
        {
            "address": 0x420,
            "runs": [
                run(["fn01"], 0x200, 1, 1),
                run(["fn02"], 0x300, 2, 3),
                run(["fn04", "fn05"], 0x400, 4, 4),
            ],
        },
        {"address": 0x125, "runs": [run(["main"], 0x100, 0, 0)]},
        {"address": 0x9000, "runs": []},
    ],
}


def frame(kind, address, function, line, **more):
    place = {"address": hex(address), "module": "prog", "module_offset": hex(address)}
    return {"kind": kind, "function": function, "file": "/src/main.c", "line": line} | place | more


def passed(value):
    return [{"name": "a", "value": value}]


def gap(missing):
    return {"kind": "gap", "missing": missing, "reason": "planted", "candidates": []}


TOP = frame("physical", 0x420, "fn04", 40, args=passed("0x1234"))
HELPER = frame("inlined", 0x320, "fn03", 30)
SECOND = frame("tail_call", 0x320, "fn02", 20)
FIRST = frame("tail_call", 0x220, "fn01", 10, args=passed("-3"))
MAIN = [frame("physical", 0x125, "main", 5), {"kind": "physical", "address": "0x9000"}]
TWIN = frame("physical", 0x420, "fn05", 50)
STRANGER = frame("tail_call", 0x720, "fn07", 70)
ERASED = [HELPER, SECOND, FIRST]

SOUND = {
    "whole": [TOP, *ERASED, *MAIN],
    "certain gap": [TOP, gap("certain"), FIRST, *MAIN],
    "possible gap": [TOP, gap("possible"), *MAIN],
    "empty possible gap": [TOP, gap("possible"), *ERASED, *MAIN],
    "entry without a line": [TOP, frame("tail_call", 0x300, "fn02", None), FIRST, *MAIN],
    "marked twin": [TWIN | {"folded_with": ["fn04"]}, *ERASED, *MAIN],
    "unavailable argument": [TOP | {"args": passed(None)}, *ERASED, *MAIN],
}
PLANTED = {
    verdicts.FALSE_FRAME: [
        [TOP, STRANGER, *ERASED, *MAIN],
        [TOP, gap("possible"), STRANGER, gap("possible"), *MAIN],
        [TOP, *ERASED, FIRST, *MAIN],
        [TOP, gap("possible"), FIRST, HELPER, SECOND, gap("possible"), *MAIN],
        [TOP, gap("possible"), FIRST | {"address": "0x230"}, gap("possible"), *MAIN],
        [TOP, HELPER | {"function": "fn07"}, SECOND, FIRST, *MAIN],
        [TOP, STRANGER | {"kind": "physical"}, *MAIN],
    ],
    verdicts.FALSE_NAME: [
        [TWIN, *ERASED, *MAIN],
        [TWIN | {"folded_with": ["fn07"]}, *ERASED, *MAIN],
        [TOP | {"function": "fn07", "folded_with": ["fn04"]}, *ERASED, *MAIN],
        [TOP, HELPER, SECOND, FIRST | {"function": "fn07"}, *MAIN],
    ],
    verdicts.FALSE_INLINED_CALL: [[HELPER, TOP, *ERASED, *MAIN]],
    verdicts.FALSE_GAP: [[TOP, gap("certain"), *ERASED, *MAIN]],
    verdicts.SILENT_LOSS: [[TOP, FIRST, *MAIN], [TOP, FIRST, gap("possible"), *MAIN]],
    verdicts.LOST_FRAME: [[TOP, *ERASED, MAIN[0]], [TOP, gap("possible"), MAIN[1]]],
    verdicts.FALSE_ARGUMENT: [
        [TOP | {"args": passed("0x34")}, *ERASED, *MAIN],
        [TOP, HELPER, SECOND, FIRST | {"args": passed("253")}, *MAIN],
    ],
    verdicts.WRONG_LINE: [
        [TOP | {"line": 50}, *ERASED, *MAIN],
        [TOP | {"file": "other.c"}, *ERASED, *MAIN],
        [TOP, HELPER | {"line": 31}, SECOND, FIRST, *MAIN],
        [TOP, HELPER, SECOND, FIRST | {"line": 11}, *MAIN],
    ],
}


@pytest.mark.parametrize("frames", SOUND.values(), ids=SOUND)
def test_the_judge_accepts(frames):
    assert judge(CRASH, frames).faults == ()


@pytest.mark.parametrize(
    ("kind", "frames"),
    [
        pytest.param(kind, frames, id=f"{kind} {number}")
        for kind, examples in PLANTED.items()
        for number, frames in enumerate(examples)
    ],
)
def test_the_judge_rejects(kind, frames):
    assert [fault.kind for fault in judge(CRASH, frames).faults] == [kind]


def test_the_judge_counts_what_it_checked():
    counts = judge(CRASH, SOUND["certain gap"]).counts
    names = ["physical frames", "erased", "recovered", "lines", "arguments"]
    assert [counts[name] for name in names] == [3, 2, 1, 3, 2]


def test_a_frame_is_lost_only_if_the_report_had_it():
    frames = [TOP, gap("possible"), MAIN[1]]
    assert not judge(CRASH, frames, report="#0 0x420\n#1 0x9000").faults
    assert judge(CRASH, frames, report="#0 0x420\n#1 0x125\n#2 0x9000").faults


def test_likely_frames_are_counted_apart():
    guesses = [each | {"evidence": "likely"} for each in (STRANGER, SECOND)]
    verdict = judge_likely(CRASH, [TOP, *guesses, FIRST, *MAIN])
    assert (verdict.faults, verdict.counts) == ((), {"likely right": 1, "likely wrong": 1})
