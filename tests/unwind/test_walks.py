"""Walks through code whose unwind tables are wrong, unusual or absent."""

import pytest
from support import physical, with_tools
from truth.building import PROGRAMS, Toolchain, run
from truth.crashing import crash
from truth.judging import notation

from callsites import Session

pytestmark = pytest.mark.needs("cores")


def crashed(tmp_path, arch="x86_64", **options):
    core, _ = crash(tmp_path / "run", tmp_path / "program", arch=arch)
    return Session(**options).backtrace_report(core).threads[0]


@pytest.mark.parametrize(
    ("toolchain", "flag"),
    [
        with_tools(Toolchain("gcc"), "-DBY_RETURN", id="at a return"),
        with_tools(Toolchain("gcc"), "-DBY_JUMP", id="at a jump"),
        with_tools(Toolchain("gcc", "arm64"), "-DARM", id="set_ra_state"),
    ],
)
def test_past_a_wrong_or_unusual_table(toolchain, flag, tmp_path):
    toolchain.compile("crashes", "walks.c", "bad_tables.S", flag, "-o", tmp_path / "program")
    thread = crashed(tmp_path, toolchain.arch)
    assert notation(thread.frames).startswith("stops middle relay* main")
    assert thread.end == "outermost frame"


@pytest.mark.needs("musl-gcc")
@pytest.mark.parametrize("linking", ["-static", "-pie"])
def test_through_musl_which_has_no_tables(linking, tmp_path):
    run("musl-gcc", "-O2", "-g", linking, PROGRAMS / "crashes/walks.c", "-o", tmp_path / "program")
    thread = crashed(tmp_path)
    shown = notation(thread.frames).split()
    assert [name for name in shown if name in ("abort", "compare", "middle", "relay*", "main")] == [
        "abort",
        "compare",
        "middle",
        "relay*",
        "main",
    ]
    assert "..." not in shown
    assert thread.end != "outermost frame" or physical(thread)[-1].function == "_start"


@pytest.mark.needs("node")
def test_a_healthy_core_of_node_has_no_certain_gap(tmp_path):
    script = "setTimeout(() => [1].forEach(() => process.abort()), 1)"
    core, _ = crash(tmp_path / "run", "node", "-e", script)
    thread = Session(check=True).backtrace_report(core).threads[0]
    assert "node::Start" in [frame.function for frame in physical(thread)]
    assert [gap for gap in thread.frames if gap.kind == "gap" and gap.missing == "certain"] == []
    assert thread.check.reason is None


def test_a_return_address_that_was_zeroed_is_damage(tmp_path):
    flags = ("-fno-stack-protector", "-U_FORTIFY_SOURCE")
    Toolchain("gcc").compile("crashes", "zeroed.c", *flags, "-o", tmp_path / "program")
    thread = crashed(tmp_path, check=True)
    assert notation(thread.frames) == "use clear"
    assert thread.check.reason == "the saved return address is not in code"


def test_raise_is_not_named_by_its_obsolete_alias(tmp_path):
    run("gcc", "-O2", "-static", PROGRAMS / "crashes/walks.c", "-o", tmp_path / "program")
    assert "raise" in [frame.function for frame in physical(crashed(tmp_path))]
