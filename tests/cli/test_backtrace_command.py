"""`callsites backtrace` and the API, as users meet them."""

import json
import shutil
import subprocess
import sys

import jsonschema
import pytest
from support import DEMO, FIXTURES, ROOT, command, fixture_recording
from truth.judging import event_for, notation

from callsites import Module, Session

CRASH = DEMO / "crash.json"
CHAIN = "store book* ... pay* checkout* main"
SCHEMA = json.loads((ROOT / "docs" / "backtrace.schema.json").read_text())


def demo_addresses():
    event = json.loads(CRASH.read_text())
    rows = event["exception"]["values"][0]["stacktrace"]["frames"]
    image = next(i for i in event["debug_meta"]["images"] if i["code_file"].endswith("shop"))
    return [int(row["instruction_addr"], 16) for row in rows[::-1]], int(image["image_addr"], 16)


@pytest.fixture
def inlined_event(tmp_path):
    recording = fixture_recording("elf-x86_64-gcc-dwarf5")
    (tmp_path / "event.json").write_bytes(event_for(recording, recording["landmarks"][7]))
    return ["-d", FIXTURES / "elf-x86_64-gcc-dwarf5", tmp_path / "event.json"]


@pytest.mark.parametrize(
    "spelling",
    ["{address:#x}\n", "{address:#018X}\r\n", "  {address:x},\n\n", "shop+{offset:#x}\n"],
)
def test_plain_addresses(spelling, tmp_path):
    addresses, start = demo_addresses()
    lines = [spelling.format(address=address, offset=address - start) for address in addresses]
    (tmp_path / "stack").write_text("".join(lines), encoding="utf-8-sig")
    placing = ["--exe", DEMO / "shop", "--load-address", hex(start)]
    expected = command("backtrace", "-d", DEMO, CRASH).out
    stack = expected[expected.index("#0") :]  # Addresses state no cause.
    assert command("backtrace", *placing, tmp_path / "stack") == (0, stack, "")


def test_json_follows_the_schema(inlined_event, tmp_path):
    options = ["--format", "json", "--explain", "--likely", "-d", DEMO]
    outcome = command("backtrace", *options, *inlined_event, CRASH, tmp_path / "absent")
    kinds = set()
    for line in outcome.objects:
        jsonschema.validate(line, SCHEMA)
        kinds |= {frame["kind"] for thread in line["threads"] for frame in thread["frames"]}
    assert (len(outcome.objects), kinds) == (3, {"physical", "inlined", "tail_call", "gap"})


@pytest.mark.parametrize(
    ("choice", "functions"),
    [("all", "sink inlined container main"), ("skip", "sink container main"), ("only", "inlined")],
)
def test_selecting_inlined_frames(choice, functions, inlined_event):
    rows = command("backtrace", "--inlined", choice, *inlined_event).out.splitlines()
    assert [row.split()[1] for row in rows] == functions.split()


def test_explain_gives_the_reasoning():
    out = command("backtrace", "--explain", "-d", DEMO, CRASH).out
    assert "settled: every path from checkout goes straight to pay" in out
    assert "not settled: pay reaches book through pay_by_c" in out


def test_colour_only_on_request_or_on_a_terminal():
    assert "\x1b" not in command("backtrace", "-d", DEMO, CRASH).out
    assert "\x1b[36m#1" in command("backtrace", "--color", "always", "-d", DEMO, CRASH).out


def test_names_stay_text(tmp_path):
    frame = {"instruction_addr": "0x1", "function": "evil\x1b[2J\n#9 forged"}
    (tmp_path / "event").write_text(json.dumps({"stacktrace": {"frames": [frame]}}))
    assert command("backtrace", tmp_path / "event").out == "#0  evil\\x1b[2J\\n#9 forged  0x1\n"


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\x00\x01\xfe" * 50,
        b"dear diary",
        CRASH.read_bytes()[:300],
        (DEMO / "shop").read_bytes(),
    ],
    ids=["empty", "noise", "prose", "cut", "binary"],
)
def test_one_bad_input_gets_one_line_and_the_rest_go_on(content, tmp_path):
    (tmp_path / "bad").write_bytes(content)
    outcome = command("backtrace", "-d", DEMO, tmp_path / "bad", CRASH)
    (line,) = outcome.err.splitlines()
    assert line.startswith(f"callsites: error: {tmp_path / 'bad'}: ")
    assert (outcome.status, "checkout" in outcome.out) == (2, True)


@pytest.mark.parametrize("build", ["elf-x86_64-gcc-dwarf5", "macho-arm64-clang-dwarf5"])
@pytest.mark.parametrize("kept", [3, 20, 700, 9000])
def test_a_binary_that_is_cut_short(build, kept, tmp_path):
    (tmp_path / "cut").write_bytes((FIXTURES / build / "situations").read_bytes()[:kept])
    outcome = command("backtrace", "--exe", tmp_path / "cut", CRASH)
    assert (outcome.status, outcome.out, len(outcome.err.splitlines())) == (2, "", 1)


def test_damaged_dwarf_costs_lines_but_no_frames(tmp_path):
    image = bytearray((DEMO / "shop").read_bytes())
    header = image.index(b"\x05\x00\x01\x08\x00\x00\x00\x00")
    image[header + 8 : header + 40] = b"\xff" * 32
    (tmp_path / "shop").write_bytes(image)
    result = Session([tmp_path]).backtrace_report(CRASH)
    assert notation(result.threads[0].frames) == CHAIN
    assert "the unit at 0x0" in result.notices[0]


def test_standard_input():
    module = [sys.executable, "-m", "callsites", "backtrace", "-d", DEMO, "-"]
    done = subprocess.run(module, input=CRASH.read_text(), capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, command("backtrace", "-d", DEMO, CRASH).out)


def test_the_api_prints_nothing(capfd, tmp_path):
    addresses, start = demo_addresses()
    shutil.copy(DEMO / "shop", tmp_path)
    modules = [Module(tmp_path / "shop", start), Module("/gone/libz.so", 0x1000, 0x1000)]
    result = Session().backtrace([*addresses, 0x1234], modules)
    assert notation(result.threads[0].frames) == f"{CHAIN} None"
    assert result.notices[0].startswith("libz.so: not found")
    assert capfd.readouterr() == ("", "")
