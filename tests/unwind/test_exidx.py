"""Real crashes of stripped Arm programs, walked with `.ARM.exidx`."""

import pytest
from support import physical, with_tools
from truth.building import Toolchain, run
from truth.crashing import crash

from callsites import Session

OUTER = ["floating", "large", "growing", "variadic", "main"]


@pytest.mark.needs("cores")
@pytest.mark.parametrize("mode", ["-mthumb", "-marm"])
@pytest.mark.parametrize(
    "toolchain", [with_tools(Toolchain(c, "arm", 0)) for c in ("gcc", "clang")]
)
def test_a_stripped_program_is_walked(toolchain, mode, tmp_path):
    full, program = tmp_path / "full", tmp_path / "program"
    toolchain.compile("crashes", "frames.c", mode, "-funwind-tables", "-static", "-o", full)
    run("arm-linux-gnueabihf-strip", full, "-o", program)

    def names(frames):
        addresses = [hex(frame.address - (frame is not frames[0])) for frame in frames]
        lines = run("arm-linux-gnueabihf-addr2line", "-f", "-e", full, *addresses).splitlines()
        return [name.partition(".")[0] for name in lines[::2]]

    for arguments, inner in ([], ["store", "early"]), (["early"], ["early"]):
        core, _ = crash(tmp_path / f"run{len(arguments)}", program, *arguments, arch="arm")
        thread = Session().backtrace_report(core).threads[0]
        walked = physical(thread)
        assert names(walked)[: len(inner) + len(OUTER)] == inner + OUTER
        assert names(walked)[-1] == "_start"
        assert "exception index" in {frame.found_by for frame in walked}
        erased = [frame for frame in thread.frames if frame.kind == "tail_call"]
        assert names(walked[:1] + erased)[1:] == (["book"] if "store" in inner else [])
