"""Proofs hold for every form of the code: the small kernel runs as it was built, and patched."""

import pytest
from support import command
from truth.building import run as run_tool
from truth.judging import notation

from callsites import Session

SCENARIOS = {
    "system_call": "ksys_write sys_write* sys_call* system_call main",
    "retpoline": "read_page file_read* retpoline main",
    "static_call": "idle_loop ... static_call main",
    "alternative_jump": "copy_done copy_by_alternative* alternative_jump main",
    "static_key": "copy_done copy_by_key* static_key main",
    "alternative_call": "clear_done ... alternative_call main",
    "feature_test": "flush_done flush* feature_test main",
    "module": "exported_work exported_wrapper* demo_work demo_operation* module main",
}


@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_only_what_ran_in_every_form_is_claimed(kernel, scenario, is_patched):
    run = kernel.run(scenario, is_patched)
    result = Session([kernel.folder]).backtrace_report(run.log().encode())
    frames = result.threads[0].frames
    assert (notation(frames), result.notices) == (SCENARIOS[scenario], [])
    shown = [f.function for f in frames if f.kind != "gap" and "copy_by" not in f.function]
    assert shown == [name for name in run.functions if name in shown]
    candidates = [name for frame in frames if frame.kind == "gap" for name in frame.candidates]
    assert set(run.functions) <= {*shown, *candidates}


@pytest.mark.parametrize(
    "scenario", ["retpoline", "static_call", "alternative_jump", "static_key", "alternative_call"]
)
def test_the_patches_change_what_runs(kernel, scenario):
    assert kernel.run(scenario) != kernel.run(scenario, is_patched=True)


def test_a_table_of_an_unknown_layout_spoils_the_proofs(kernel, tmp_path):
    (tmp_path / "junk").write_bytes(b"\x01" * 14)
    changed = tmp_path / "vmlinux"
    run_tool("objcopy", f"--update-section=.altinstructions={tmp_path}/junk", kernel.image, changed)
    result = Session([changed]).backtrace_report(kernel.run("alternative_jump").log().encode())
    assert "copy_slowly" not in notation(result.threads[0].frames)
    assert "a layout that we do not know" in result.notices[0]


def test_verify_blames_no_patched_branch(kernel):
    outcome = command("verify", "--format=json", kernel.image, kernel.module)
    assert [each["findings"] for each in outcome.objects] == [[], []]


def test_dump_shows_what_the_branches_stand_for(kernel):
    calls = command("dump", "--format=json", kernel.image).objects[0]["call_sites"]
    by_caller = {}
    for call in calls:
        by_caller.setdefault(call["caller"], []).append(
            (call["kind"], None if call["indirect"] else call["callee"])
        )
    assert by_caller["sys_call"] == [("tail_call", "sys_write")]
    assert by_caller["retpoline"] == [("call", None)]
    assert by_caller["static_call"] == [("call", "__SCT__idle")]
    assert by_caller["flush"] == [("tail_call", "flush_done")]
    assert {callee for _, callee in by_caller["copy_by_key"]} == {"copy_slowly", "copy_quickly"}
