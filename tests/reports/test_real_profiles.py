"""The traps in what `perf script` really prints."""

import pytest
from real_tools import built, printed, threads
from support import physical
from truth.judging import notation

from callsites import Session


@pytest.mark.needs("perf")
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("worker 12", []),
        ("worker 12", ["-F", "+cpu"]),
        ("worker", ["-F", "+misc"]),
        ("worker", ["--show-mmap-events", "--show-task-events"]),
        ("", []),
    ],
    ids=str,
)
def test_the_header_of_a_sample(tmp_path, name, fields):
    source = f"""#include <sys/prctl.h>
    int main(void) {{ prctl(PR_SET_NAME, "{name}"); while (count < 50000000) count++; }}"""
    program, data = built(tmp_path, source), tmp_path / "data"
    options = ["-g", "--sample-cpu", "-e", "cpu-clock:u", "-c", "1000000", "-o", data]
    printed("perf", "record", *options, program)
    samples = threads(printed("perf", "script", "-i", data, *fields), program)
    assert (samples[-1].name or "") == name
    assert {each.weight for each in samples} == {1000000}


@pytest.mark.needs("perf")
def test_samples_in_a_stub_a_handler_or_the_kernel_lose_no_frame_and_doubt_no_build(tmp_path):
    source = """#include <signal.h>
    KEEP void spin(int number) { while (count++ % 9000000) {} }
    int main(void) { signal(SIGUSR1, spin), count = 1; for (int n = 0; n < 9; n++) raise(SIGUSR1); }
    """
    program, data = built(tmp_path, source), tmp_path / "data"
    options = ["--call-graph=dwarf", "-e", "cpu-clock:u", "-c", "1000000", "-o", data]
    printed("perf", "record", *options, program)
    sample = next(s for s in printed("perf", "script", "-i", data).split(b"\n\n") if b"spin" in s)
    header, _, rows = sample.partition(b"\n")
    kernel = b"\tffffffff81000cb2 asm_exc_page_fault+0x22 ([kernel.kallsyms])\n"
    stub = b"\t            1030 raise@plt+0x0 (%s)\n" % bytes(program)
    plain, in_kernel, in_stub = (
        Session([program]).backtrace_report(b"%s\n%s\n\n" % (header, each))
        for each in (rows, kernel + rows, stub)
    )
    assert physical(plain.threads[0])[1].role == "signal"
    assert notation(in_kernel.threads[0].frames).endswith(notation(plain.threads[0].frames))
    assert not any("very build" in each for each in plain.notices + in_stub.notices)
