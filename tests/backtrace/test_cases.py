"""Programs on which GDB or LLDB invents or loses a frame.

In each `expect.json`, `ran` is the true path and `must` what can be proven (model-labelled).
"""

import pytest
from support import build_case, cases_of_kind, frames_of, replay
from truth.building import record_elf

from callsites import Session


@pytest.mark.parametrize(("name", "expected"), cases_of_kind("backtrace"))
def test_all_that_can_be_proven_and_nothing_that_did_not_run(name, expected, tmp_path):
    recording = record_elf(build_case(name, tmp_path))
    replay(recording)
    aliases = {a: name for name, others in expected.get("aliases", {}).items() for a in others}
    frames = frames_of(Session(), recording, recording["landmarks"][-1])
    shown = [aliases.get(f.function, f.function) for f in frames if f.kind != "gap"]
    assert [name for name in expected["ran"] if name in shown] == shown
    assert set(expected["must"]) <= set(shown)
