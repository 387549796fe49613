"""What a session remembers from one report never shows in the next."""

import io
import json
import random

import pytest
from support import DEMO, FIXTURES, fixture_recording
from truth.judging import event_for, faults

from callsites import Backtrace, Frame, Session, Thread, to_json

BUILD = "elf-x86_64-gcc-dwarf5"


def moved(recording, sample, slide, suffix):
    """The same crash in a process whose modules lie elsewhere, and may have other names."""
    images = [
        image
        | {"image_addr": hex(int(image["image_addr"], 16) + slide)}
        | {"code_file": image["code_file"] + suffix * image["code_file"].startswith("/app")}
        for image in recording["images"]
    ]
    frames = json.loads(json.dumps(sample))
    for frame in frames:
        frame["address"] += slide
        for erased in frame["erased"] or ():
            erased.update({key: erased[key] + slide for key in ("entry", "jump")})
    return event_for({"images": images}, frames), frames


@pytest.mark.parametrize("explain", [False, True])
def test_modules_that_move_or_are_renamed(explain):
    recording, chance = fixture_recording(BUILD), random.Random(1)
    session = Session([FIXTURES / BUILD], explain=explain)
    for sample in recording["landmarks"]:
        for slide, suffix in [(0, ""), (0, ""), (0, ".old"), (chance.randrange(1 << 30) << 12, "")]:
            event, truth = moved(recording, sample, slide, suffix)
            result = session.backtrace_report(event)
            assert faults(truth, result.threads[0].frames) == []
            assert result == Session([FIXTURES / BUILD], explain=explain).backtrace_report(event)


def test_changing_a_result_changes_no_later_one():
    session = Session([DEMO])
    session.backtrace_report(DEMO / "crash.json").threads[0].frames.clear()
    frames = session.backtrace_report(DEMO / "crash.json").threads[0].frames
    names = [frame.function for frame in frames if frame.kind != "gap"]
    assert names == ["store", "book", "pay", "checkout", "main"]


def test_frames_at_one_place_keep_their_own_json():
    name = 'operator""\\\n\udcff\u20ac'
    first = Frame("physical", 2**64 - 1, name, line=7, module_offset=0)
    frames = [first, first._replace(address=None, kind="inlined"), first._replace(line=8)]
    result = Backtrace(name, [Thread(name, None, True, [*frames, Frame("physical", 0)])], [name])
    shared = {"function": name, "module_offset": "0x0"}
    expected = [
        {"kind": "physical", "address": "0xffffffffffffffff", "line": 7, **shared},
        {"kind": "inlined", "line": 7, **shared},
        {"kind": "physical", "address": "0xffffffffffffffff", "line": 8, **shared},
        {"kind": "physical", "address": "0x0"},
    ]
    threads = [{"id": name, "crashed": True, "frames": expected}]
    head = {"version": 1, "input": name, "notices": [name], "modules": []}
    assert to_json(result) == {**head, "threads": threads}


class Trickle(io.BytesIO):
    def read1(self, size=-1):
        return self.read(7)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_reports_that_arrive_a_few_bytes_at_a_time(line_end):
    event = json.dumps(json.loads((DEMO / "crash.json").read_text())).encode()
    session = Session([DEMO])
    rewritten = session.rewrite_report(event)
    assert rewritten.count(b"tail_call") == 3
    assert session.rewrite_report(Trickle((event + line_end) * 3)) == (rewritten + line_end) * 3
