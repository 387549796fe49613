"""Every cell of the toolchain matrix, on a small program, and the files that are not linked."""

import pytest
from support import command, fixture_recording, replay, with_tools
from toolchain_matrix import CELLS, check, dumped, sites_by_llvm
from truth.building import LLVM, PROGRAMS, Toolchain, build_situations, run
from truth.recording import record
from truth.tracing import trace_mach_o

from callsites import Session

SOURCES = sorted((PROGRAMS / "situations").glob("*.c"))
ARCHES = ("x86_64", "arm64", "x86", "arm", "riscv64")
EVERY_ARCH = [
    with_tools(Toolchain(compiler, arch)) for arch in ARCHES for compiler in ("gcc", "clang")
]
MACH_O = [with_tools(Toolchain("clang", arch, 5, "macho")) for arch in ARCHES[:2]]


@pytest.mark.parametrize(
    "cell",
    [pytest.param(cell, id=cell.name, marks=pytest.mark.needs(*cell.tools)) for cell in CELLS],
)
def test_matrix(cell, tmp_path):
    counts, wrong = check(cell, SOURCES, [], tmp_path)
    assert wrong == []
    assert counts["found"] >= 0.4 * counts["erased"] > 0


@pytest.mark.parametrize("toolchain", EVERY_ARCH + MACH_O)
def test_an_object_has_the_calls_of_its_linked_form(toolchain, tmp_path):
    def calls(path):
        sites = (s for s in dumped(path) if s.get("file", "").endswith("main.c"))
        return sorted(
            (s["caller"], s.get("callee", ""), s["kind"], s["line"], s["described_by"])
            for s in sites
            if "line" in s
        )

    build_situations(toolchain, tmp_path)
    extra = ["-ffreestanding"] * (toolchain.container == "macho")
    toolchain.compile("situations", *extra, "-c", "main.c", "-o", tmp_path / "main.o")
    assert len(calls(tmp_path / "main.o")) > 30
    assert calls(tmp_path / "main.o") == calls(tmp_path / "situations")
    theirs = {address for address, is_return in sites_by_llvm(tmp_path / "main.o") if is_return}
    assert theirs <= {int(site["return_address"], 16) for site in dumped(tmp_path / "main.o")}
    (audit,) = Session().verify(tmp_path / "main.o")
    assert [
        f
        for f in audit.findings
        if f.rule not in ("wrong-target", "clobbered-target", "missing-call")
    ] == []


@pytest.mark.needs("xz", "zstd", "ar")
@pytest.mark.parametrize("packer", ["xz", "zstd", "gzip"])
def test_a_kernel_module(packer, tmp_path):
    """It is an object that was linked from others, with kernel flags, and often packed."""
    flags = [
        "-mcmodel=kernel",
        "-fno-pic",
        "-mindirect-branch=thunk-extern",
        "-fcf-protection=none",
    ]
    Toolchain("gcc").compile("situations", *flags, "-r", *SOURCES, "-o", tmp_path / "a.ko")
    expected = dumped(tmp_path / "a.ko")
    run(packer, "-k", tmp_path / "a.ko")
    (packed,) = tmp_path.glob("a.ko.*")
    assert dumped(packed) == expected
    assert [audit.findings for audit in Session().verify(packed)] == [[]]


@pytest.mark.parametrize("form", ["rc", "rcT"])
def test_an_archive_is_its_members(form, tmp_path):
    for source in SOURCES:
        Toolchain("gcc").compile(
            "situations", "-c", source, "-o", tmp_path / f"a_long_name_{source.stem}.o"
        )
    members = sorted(path.name for path in tmp_path.glob("*.o"))
    run("ar", form, "all.a", *members, cwd=tmp_path)
    audits = Session().verify(tmp_path / "all.a")
    assert [audit.input for audit in audits] == [f"{tmp_path}/all.a({name})" for name in members]
    assert dumped(tmp_path / "all.a") == [
        site for name in members for site in dumped(tmp_path / name)
    ]


def test_split_dwarf_that_is_missing_or_stale(tmp_path):
    gcc = Toolchain("gcc")
    gcc.compile("demo", "-gsplit-dwarf", "shop.c", "-o", tmp_path / "shop")
    (dwo,) = tmp_path.glob("*.dwo")
    (tmp_path / "kept").mkdir()
    dwo.rename(tmp_path / "kept" / dwo.name)
    outcome = command("verify", tmp_path / "shop")
    assert (outcome.status, "shop.dwo, which was not found" in outcome.err) == (2, True)
    assert command("verify", "-d", tmp_path / "kept", tmp_path / "shop").status == 0
    gcc.compile("situations", "-gsplit-dwarf", "-c", "other.c", "-o", dwo.with_suffix(".o"))
    assert "another build's was found" in command("verify", tmp_path / "shop").err


@pytest.mark.parametrize("toolchain", MACH_O)
def test_a_debug_map_serves_as_its_dsym_does(toolchain, tmp_path):
    objects = [tmp_path / f"{source.stem}.o" for source in SOURCES]
    for source, path in zip(SOURCES, objects, strict=True):
        toolchain.compile("situations", "-ffreestanding", "-c", source, "-o", path)
    run(LLVM / "llvm-ar", "rc", "--format=darwin", tmp_path / "lib.a", objects[0])
    platform = ["-arch", toolchain.arch, "-platform_version", "macos", "15.0", "15.0"]
    program = tmp_path / "program"
    run(
        LLVM / "ld64.lld",
        *platform,
        "-fixup_chains",
        *objects[:0:-1],
        tmp_path / "lib.a",
        "-o",
        program,
    )
    recording = record(*trace_mach_o([program], toolchain.arch), toolchain.arch)

    def seen():
        sites = [{k: v for k, v in s.items() if k != "die_offset"} for s in dumped(program)]
        return sites, replay(recording), [len(a.findings) for a in Session().verify(program)]

    from_map = seen()
    assert sum(site["described_by"] == "both" for site in from_map[0]) > 30
    run(LLVM / "dsymutil", program)
    assert seen() == from_map
    run("rm", "-r", f"{program}.dSYM")
    toolchain.compile("situations", "-ffreestanding", "-O0", "-c", SOURCES[1], "-o", objects[1])
    assert "has changed since the link" in command("verify", program).err


@pytest.mark.needs(LLVM / "llvm-lipo", *MACH_O[0].values[0].tools)
def test_a_universal_binary_with_a_64_bit_header(tmp_path):
    for arch in ARCHES[:2]:
        Toolchain("clang", arch, 5, "macho").compile(
            "situations", "-ffreestanding", "-c", "main.c", "-o", tmp_path / arch
        )
    run(LLVM / "llvm-lipo", "-create", "-fat64", *ARCHES[:2], "-output", "both", cwd=tmp_path)
    assert (tmp_path / "both").read_bytes()[:4].hex() == "cafebabf"
    assert sorted(audit.arch for audit in Session().verify(tmp_path / "both")) == [
        "arm64",
        "x86_64",
    ]


@pytest.mark.parametrize(
    "toolchain", [p for p in EVERY_ARCH if p.values[0].arch in ("x86", "riscv64")]
)
def test_chains_across_libraries(toolchain, tmp_path):
    expected = replay(
        fixture_recording("elf-x86_64-gcc-dwarf5"), Session([PROGRAMS.parent / "built"])
    )
    recording = build_situations(toolchain, tmp_path)
    found = replay(recording)
    assert len(found) == len(expected)
    # Where this run made the same jumps as the one on x86-64, the same frames are proven.
    reference = fixture_recording("elf-x86_64-gcc-dwarf5")["landmarks"]
    alike = [
        n
        for n, pair in enumerate(zip(recording["landmarks"], reference, strict=True))
        if _ran(pair[0]) == _ran(pair[1])
    ]
    is_frugal = toolchain == Toolchain("clang", "x86")  # It makes few tail calls in PIC code.
    assert len(alike) >= (1 if is_frugal else 8)
    assert [found[n] for n in alike] == [expected[n] for n in alike]


def _ran(sample):
    return [(f["function"], [each["function"] for each in f["erased"] or ()]) for f in sample]
