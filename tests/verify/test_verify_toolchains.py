"""`verify` on real compilers' output: it finds their faults, and is quiet on the rest."""

import re

import pytest
from mobile import framework, needs_mobile
from plant_faults import KINDS, trial
from support import LIBC, PYTHON, build_case, cases_of_kind, command, debug_file_of, with_tools
from truth.building import LLVM, Toolchain, run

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


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        with_tools(Toolchain("gcc", "x86"), "-fno-plt"),
        pytest.param(
            CLANG, "-fno-plt -fuse-ld=mold", marks=pytest.mark.needs(*CLANG.tools, "mold")
        ),
        with_tools(GCC, "-mfunction-return=thunk"),
        with_tools(GCC, "-mfunction-return=thunk-inline"),
        with_tools(Toolchain("gcc", "riscv64"), "-msave-restore"),
    ],
)
def test_relaxed_calls_and_returns_by_helpers(toolchain, flags, tmp_path):
    (tmp_path / "a.c").write_text(
        "int last(int); int jumps(int n) { return last(n + 1); }\n"
        "int calls(int n) { return last(n) * n; }"
    )
    (tmp_path / "b.c").write_text("int last(int n) { return n; } int main(void) { return 0; }")
    toolchain.compile(tmp_path, "a.c", "b.c", *flags.split(), "-o", tmp_path / "prog")
    graph = Session().call_graph(tmp_path / "prog")
    callees = {
        name: [to for _, to in graph.out_edges(name) if not re.search("get_pc|riscv_save", to)]
        for name in ("jumps", "calls", "last")
    }
    assert callees == {"jumps": ["last"], "calls": ["last"], "last": []}
    (audit,) = Session().verify(tmp_path / "prog")
    assert ([f.rule for f in audit.findings if f.severity == "error"], audit.skipped) == ([], [])


@pytest.mark.needs("gcc")
def test_a_call_through_an_undefined_table_has_no_callee(tmp_path):
    calls = command(
        "dump", "--format=json", build_case("verify-false-object-slot-callee", tmp_path)
    )
    assert re.findall(r'"callee": "(\w+)"', calls.out) == ["alpha", "beta", "gamma_"]


def kept_across(statement):
    """With -fipa-ra, GCC keeps arguments in the volatile registers that `leaf` leaves alone."""
    return f"""
    __thread long mine; long shared;
    __attribute__((noinline)) static long leaf(long a) {{ {statement}; }}
    long f(long a, long b, long c, long d, long e, long g) {{
      return leaf(a) + leaf(b) + leaf(c) + leaf(d) + leaf(e) + leaf(g) + a * b + c * d + e * g;
    }}"""


# With AddressSanitizer, a label follows the call that reports an error and never returns.
COMPUTED_GOTO = """
int f(const unsigned char *p, int (*step)(int)) {
  static void *labels[] = {&&again, &&done};
  int total = 0;
  goto *labels[*p++ % 2];
again: total += step(total); goto *labels[*p++ % 2];
done: return step(total + 1);
}"""
SMALL_PROGRAMS = {
    "a TLS descriptor": ("gcc -fPIC -mtls-dialect=gnu2", kept_across("return mine += a"), set()),
    "arm64's TLS": ("aarch64-linux-gnu-gcc -fPIC", kept_across("return mine += a"), set()),
    "arm64's atomics": (
        "aarch64-linux-gnu-gcc",
        "__attribute__((noinline)) static void set(long *p) { __atomic_store_n(p, 0, 3); }\n"
        "void f(long *p) { set(p); set(p); *p = 1; }",
        set(),
    ),
    "a return thunk": ("gcc -mfunction-return=thunk-extern", kept_across("return a * 3"), set()),
    "a computed goto": ("gcc -O1 -fsanitize=address,undefined", COMPUTED_GOTO, set()),
    "a thread_local": (
        "clang++-22 -xc++ -Os -fPIC",
        "struct T { T(); int n; }; thread_local T t; int f() { return t.n; }",
        {"llvm-undescribed-callee"},
    ),
    "a large frame": (
        "aarch64-linux-gnu-gcc -fstack-clash-protection",
        "void take(char *); int f(void) { char b[70000]; take(b); return b[0]; }",
        {"gcc-large-frame"},
    ),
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


@pytest.mark.needs("clang++-14", "clang-22", "aarch64-linux-gnu-gcc")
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
    assert sum(len(missed) for *_, missed in results) <= 0.01 * sum(row[1] for row in results)


@pytest.mark.needs(debug_file_of(LIBC), debug_file_of(PYTHON))
def test_debian_binaries_on_one_core_and_two():
    (python,) = Session().verify(PYTHON)
    assert python.tally.call_sites > 50_000
    (libc,) = Session().verify(LIBC, jobs=2)
    assert [libc] == Session().verify(LIBC, jobs=1)
    assert [f for f in python.findings + libc.findings if not f.known] == []


@needs_mobile
@pytest.mark.parametrize("platform", ["ios-arm64", "ios-arm64_x86_64-simulator"])
@pytest.mark.parametrize("name", ["SDWebImage", "SDWebImageWebPCoder", "ExpoModulesCore"])
def test_frameworks_from_xcode_pass(name, platform):
    binary, bundle = framework(name, platform)
    arch = "x86_64" if "simulator" in platform else "arm64"
    outcome = command("verify", "--fail-on=warning", "--arch", arch, binary, "-d", bundle.parent)
    assert outcome.status == 0
    assert "known[llvm-clobbered-target]" in outcome.out
    assert "skipped" not in outcome.out


def test_one_unit_shared_among_cores_gives_the_same_audit(tmp_path, monkeypatch):
    program = build(GCC, tmp_path, "")
    monkeypatch.setattr("callsites.tasks.units._WORTH_SHARING_BYTES", 0)
    alone, shared = (Session().verify(program, select="all", jobs=jobs) for jobs in (1, 3))
    assert alone[0].findings
    assert shared == alone


def test_a_folder_of_small_binaries_on_one_core_and_several(tmp_path):
    program = build(GCC, tmp_path, "")
    for name in "abc":
        (tmp_path / name).write_bytes(program.read_bytes())
    run("strip", tmp_path / "b")
    (tmp_path / "d").write_bytes(program.read_bytes()[:100])
    alone, shared = (command("verify", "--format=json", f"-j{n}", tmp_path) for n in (1, 3))
    assert len(alone.objects) >= 3
    assert shared == alone


def known_faults_in(path):
    outcome = command("verify", "--format=json", path)
    assert outcome.status == 0
    return {(each["rule"], each["known"]) for each in outcome.objects[0]["findings"]}


@pytest.mark.needs(*CLANG.tools, LLVM / "llvm-bolt")
def test_an_entry_that_bolt_moved_onto_another_is_a_known_fault(tmp_path):
    CLANG.compile("hazards", "conditional_calls.c", "-Wl,--emit-relocs", "-o", tmp_path / "plain")
    options = ["--update-debug-sections", "--reorder-blocks=reverse", "--lite=0"]
    run(LLVM / "llvm-bolt", tmp_path / "plain", "-o", tmp_path / "bolted", *options)
    assert ("duplicate-site", "bolt-moved-block") in known_faults_in(tmp_path / "bolted")


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("gcc", "arm"))])
def test_a_slot_below_an_arm_frame_is_a_known_fault(toolchain, tmp_path):
    toolchain.compile("hazards", "-shared", "-fPIC", "variadic.c", "-o", tmp_path / "library.so")
    assert known_faults_in(tmp_path / "library.so") == {("clobbered-value", "gcc-arm-frame-slot")}
