"""`verify` on real compilers' output: it finds their faults, and is quiet on the rest."""

import re

import pytest
from plant_faults import KINDS, trial
from support import LIBC, PYTHON, build_case, cases_of_kind, command, debug_file_of, with_tools
from truth.building import Toolchain, run

from callsites import Session

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
ARM_GCC, ARM_CLANG = Toolchain("gcc", "arm64"), Toolchain("clang", "arm64")
# The rule that each case breaks, and the known fault that this is.
CASE_FAULTS = {
    "verify-bolt-stale-return-pc": ("address-outside-function", "bolt-stale-return-pc"),
    "verify-lto-nameless-origin": ("anonymous-origin", "llvm-empty-origin"),
    "verify-memcpy-no-entry": ("missing-tail-call", "llvm-undescribed-callee"),
    "verify-memory-call-as-register": ("wrong-target", "llvm-target-is-base-register"),
    "verify-target-lacks-deref": ("ignored-by-gdb", None),
    "verify-value-bolt-stale-address": ("wrong-value", "bolt-stale-address"),
    "verify-value-clobbered-register": ("clobbered-value", "llvm-clobbered-index"),
    "verify-value-tail-popped-slot": ("popped-value", "gcc-popped-slot"),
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
def test_cases(name, expected, tmp_path):
    options = ["--format=json", *expected.get("options", [])]
    outcome = command("verify", *options, build_case(name, tmp_path))
    findings = [f for f in outcome.objects[0]["findings"] if f["function"] == expected["function"]]
    if expected.get("finding", True):
        assert CASE_FAULTS[name] in {(f["rule"], f.get("known")) for f in findings}
    else:
        assert findings == []
    assert outcome.status == 0


@pytest.mark.needs("gcc")
def test_a_call_through_an_undefined_table_has_no_callee(tmp_path):
    calls = command(
        "dump", "--format=json", build_case("verify-false-object-slot-callee", tmp_path)
    )
    assert re.findall(r'"callee": "(\w+)"', calls.out) == ["alpha", "beta", "gamma_"]


SMALL_PROGRAMS = {
    "make_shared": (
        "clang++-14 -xc++",
        "#include <memory>\nstd::shared_ptr<int> p;\nint main() { p = std::make_shared<int>(); }",
        {"llvm-clobbered-target", "llvm-target-is-base-register"},
    ),
    "vectors": (
        "gcc -O3 -march=x86-64-v3",
        "void add(float *a, float *b, int n) { while (n--) a[n] += b[n]; }",
        {"gcc-vzeroupper"},
    ),
    "the zero register": (
        "clang++-22 -xc++ --target=aarch64-linux-gnu",
        "struct T {}; void g(int, T); void f() { g(1, T()); g(2, T()); }",
        {"llvm-zero-as-stack-pointer"},
    ),
    "LVI returns": ("clang-22 -mlvi-hardening", "int f(int x) { return x + 1; }", set()),
    "instrumentation": (
        "clang-22 -fsanitize=thread -fstack-protector-all -finstrument-functions",
        "int f(int *x) { return *x; }",
        set(),
    ),
    "assembly in a leaf": ("clang-22", 'void f(void) { __asm__("call hook"); }', set()),
    "assembly among calls": (
        "gcc",
        'int g(void); int f(void) { __asm__("call hook"); return g() + 1; }',
        set(),
    ),
}


@pytest.mark.needs("clang++-14", "clang-22")
@pytest.mark.parametrize("case", SMALL_PROGRAMS)
def test_healthy_programs_pass(case, tmp_path):
    compiler, source, known = SMALL_PROGRAMS[case]
    (tmp_path / "a.c").write_text(source)
    name, *options = compiler.split()
    run(name, "-O2", "-g", *options, "-c", "a.c", cwd=tmp_path)
    outcome = command("verify", "--format=json", "--fail-on=warning", tmp_path / "a.o")
    found = {finding.get("known") for finding in outcome.objects[0]["findings"]}
    assert outcome.status == 0
    assert found >= known if known else not found


@pytest.mark.parametrize(
    ("toolchain", "flags"), [with_tools(t, f, id=f"{t} {f}") for t, f in OPTIONS]
)
def test_right_output(toolchain, flags, tmp_path):
    (audit,) = Session().verify(build(toolchain, tmp_path, flags))
    assert (audit.tally.call_sites > 30, audit.skipped) == (True, [])
    # LLVM does leave library calls out, but `computed_goto` makes no call at all.
    assert [f for f in audit.findings if not f.known or "goto" in f.function] == []


@pytest.mark.parametrize(
    "toolchain", [with_tools(t) for t in (GCC, CLANG, ARM_GCC, GCC._replace(dwarf=4))]
)
def test_planted_faults(toolchain, tmp_path):
    results = list(trial(build(toolchain, tmp_path, ""), KINDS))
    assert min(planted for _, planted, _ in results) >= 5
    assert sum(len(missed) for *_, missed in results) <= 0.02 * sum(row[1] for row in results)


@pytest.mark.needs(debug_file_of(LIBC), debug_file_of(PYTHON))
def test_debian_binaries_on_one_core_and_two():
    (python,) = Session().verify(PYTHON)
    assert python.tally.call_sites > 50_000
    (libc,) = Session().verify(LIBC, jobs=2)
    assert [libc] == Session().verify(LIBC, jobs=1)
    assert [f for f in python.findings + libc.findings if not f.known] == []
