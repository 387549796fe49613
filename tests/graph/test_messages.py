"""Objective-C's messages in `dump` and `graph`, held to llvm-objdump."""

import pytest
from mobile import disassembled, framework, needs_mobile
from support import command
from truth.building import LLVM

pytestmark = [needs_mobile, pytest.mark.needs(LLVM / "llvm-objdump")]
NAME = "SDWebImageWebPCoder"


def json_of(verb, *options, platform="ios-arm64"):
    binary, dsym = framework(NAME, platform)
    (found,) = command(verb, binary, "-d", dsym, "--format", "json", *options).objects
    return found


@pytest.mark.parametrize(
    "slice_", [("ios-arm64", "arm64"), ("ios-arm64_x86_64-simulator", "x86_64")]
)
def test_dump_gives_each_selector_and_its_methods(slice_):
    code = disassembled(NAME, *slice_)
    calls = json_of("dump", "--arch", slice_[1], "--function", "?[*", platform=slice_[0])
    calls = {int(call["address"], 16): call for call in calls["call_sites"] if "address" in call}
    sends = [b for own in code.branches.values() for b in own if b.selector not in (None, "?")]
    sends = [send for send in sends if send.address in calls]
    assert len(sends) > 20
    for send in sends:
        call, methods = calls[send.address], code.methods.get(send.selector, [])
        assert (call["selector"], call["indirect"]) == (send.selector, True)
        assert set(call.get("targets", [])) == {code.symbols[each][0] for each in methods}
    assert not any("objc_msgSend" in call.get("callee", "") for call in calls.values())


def test_the_callers_of_a_method_are_those_that_send_its_selector():
    code, selector = disassembled(NAME), "sd_frameDurationWithIterator:"
    senders = {
        code.symbols[function][0]
        for function, branches in code.branches.items()
        if any(branch.selector == selector for branch in branches)
    }
    method = f"-[SDImageWebPCoder {selector}]"
    edges = json_of("graph", "--callers", "-[SDImageWebPCoder sd_frameDuration*]")["edges"]
    assert {edge["source"] for edge in edges} == senders != set()
    assert {(e["target"], e["selector"], e["evidence"]) for e in edges} == {
        (method, selector, "likely")
    }
