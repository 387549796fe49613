"""The recorder behind the figures sees the tail calls of a program whose source tells them."""

import json

import pytest
from real_programs import scoring
from real_programs.recording import record
from truth.building import run

SOURCE = """
#define KEEP __attribute__((noinline))
volatile int sink;
KEEP int last(int n) { for (int i = 0; i < 9; i++) sink = n; return n; }
KEEP int second(int n) { return last(n + sink); }
KEEP int first(int n) { return second(n * sink); }
int main(void) { return first(sink) + sink; }
"""


@pytest.mark.needs("cores", "x86_64-linux-gnu-gcc")
def test_a_recording_holds_what_ran_and_the_score_notices_a_false_frame(tmp_path):
    (tmp_path / "chain.c").write_text(SOURCE)
    run("gcc", "-O2", "-g", tmp_path / "chain.c", "-o", tmp_path / "chain")
    record([tmp_path / "chain"], tmp_path / "samples", 100, 1)
    paths = sorted((tmp_path / "samples").glob("*.truth.json"))
    truths = {path: json.loads(path.read_text()) for path in paths}
    (path,) = [path for path in paths if truths[path]["frames"][0]["function"] == "last"]
    assert [each["name"] for each in truths[path]["frames"][0]["erased"]] == ["second", "first"]

    inputs = [str(path).replace(".truth.json", suffix) for suffix in (".core", ".event.json")]
    for stack in scoring.by_callsites(inputs, is_likely=False):
        sound = scoring.score([truths[path]], [stack])
        assert (sound["found"], sound["wrong"], sound["lost"]) == (2, 0, 0)
        stack[1], stack[2] = stack[2], stack[1]
        assert scoring.score([truths[path]], [stack])["wrong"] == 1
