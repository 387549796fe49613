"""`verify` on real compilers' output: it finds their faults, and is quiet on the rest."""

import pytest
from plant_faults import trial
from support import LIBC, PYTHON, build_case, cases_of_kind, debug_file_of, with_tools
from truth.building import Toolchain

from callsites import Session

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
ARM_GCC, ARM_CLANG = Toolchain("gcc", "arm64"), Toolchain("clang", "arm64")
CASE_RULES = {
    "verify-bolt-stale-return-pc": "address-outside-function",
    "verify-lto-nameless-origin": "anonymous-origin",
    "verify-memcpy-no-entry": "missing-tail-call",
    "verify-memory-call-as-register": "wrong-target",
}
FOLDING = "-ffunction-sections -Wl,--icf=all,--gc-sections"
OPTIONS = [
    (GCC, "-O2"),
    (GCC, "-O3 -flto"),
    (GCC._replace(dwarf=4), "-Os -fno-plt -fPIC -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64"),
    (GCC, "-fPIC -shared -mtls-dialect=gnu2"),
    (GCC, "-mindirect-branch=thunk -mfunction-return=thunk -pg"),
    (GCC, "-mindirect-branch=thunk-inline -mharden-sls=all"),
    (GCC, f"-fuse-ld=gold {FOLDING}"),
    (GCC, "-Wl,--wrap=getchar,--defsym=__wrap_getchar=real,-x"),
    (ARM_GCC, "-static"),
    (ARM_GCC, "-fPIC -shared -mharden-sls=all -mbranch-protection=standard"),
    (CLANG, f"-flto=thin {FOLDING}"),
    (CLANG, f"{FOLDING} -Wl,-x -mretpoline"),
    (CLANG, "-fbasic-block-sections=all"),
    (ARM_CLANG, "-Oz -static"),
]


def build(toolchain, folder, flags):
    toolchain.compile("idioms", "idioms.cpp", *flags.split(), "-o", folder / "idioms", cxx=True)
    return folder / "idioms"


@pytest.mark.parametrize(("name", "expected"), cases_of_kind("verify"))
def test_real_faults(name, expected, tmp_path):
    (audit,) = Session().verify(build_case(name, tmp_path))
    assert (CASE_RULES[name], expected["function"]) in {
        (f.rule, f.function) for f in audit.findings
    }


@pytest.mark.parametrize(
    ("toolchain", "flags"), [with_tools(t, f, id=f"{t} {f}") for t, f in OPTIONS]
)
def test_right_output(toolchain, flags, tmp_path):
    (audit,) = Session().verify(build(toolchain, tmp_path, flags))
    assert (audit.tally.call_sites > 30, audit.skipped) == (True, [])
    # LLVM does leave library calls out, but `computed_goto` makes no call at all.
    omissions = ("missing-call", "missing-tail-call") if toolchain.compiler == "clang" else ()
    assert [f for f in audit.findings if f.rule not in omissions or "goto" in f.function] == []


@pytest.mark.parametrize(
    "toolchain", [with_tools(t) for t in (GCC, CLANG, ARM_GCC, GCC._replace(dwarf=4))]
)
def test_planted_faults(toolchain, tmp_path):
    results = list(trial(build(toolchain, tmp_path, "")))
    assert min(planted for _, planted, _ in results) >= 5
    assert sum(len(missed) for *_, missed in results) <= 0.01 * sum(row[1] for row in results)


@pytest.mark.needs(debug_file_of(LIBC), debug_file_of(PYTHON))
def test_debian_binaries_on_one_core_and_two():
    (python,) = Session().verify(PYTHON)
    assert (python.findings, python.tally.call_sites > 50_000) == ([], True)
    (libc,) = Session().verify(LIBC, jobs=2)
    assert [libc] == Session().verify(LIBC, jobs=1)
    # GCC 12 takes `vzeroupper` for a call.
    assert {f.instruction for f in libc.findings if f.severity == "error"} <= {"vzeroupper"}
