"""The rules about values, held to GDB and to real runs."""

import re

import pytest
import run_values
from elf_writer import Die, write_elf
from plant_faults import VALUE_KINDS, trial
from support import command, with_tools
from truth.building import PROGRAMS, Toolchain, run

from callsites import Session

VALUES = PROGRAMS / "values"
# A program, its compiler, the rule that it breaks, and the known fault that this is.
FAULTS = [
    ("clobbered_register", "clang-22", "clobbered-value", "llvm-clobbered-index"),
    ("popped_slot", "gcc", "popped-value", "gcc-popped-slot"),
    ("restored_register", "clang-14 -gdwarf-4", "popped-value", "llvm-stale-register"),
    ("lost_offset", "clang-22", "wrong-value", "llvm-lost-offset"),
    ("folded_load", "clang-22", "wrong-value", "llvm-folded-load"),
    ("lost_extension", "clang-22", "wrong-value-width", "llvm-lost-extension"),
]


def build(compiler, caller, folder):
    run(*compiler.split(), "-O2", "-g", caller, VALUES / "callee.c", "-o", folder / "program")
    return folder / "program"


def shown_and_passed(program):
    """What GDB prints for the first argument of `take`, or None, and what that was."""
    steps = ["run", "frame function take", "print first@entry", "print passed"]
    out = run("gdb", "-nx", "-batch", *(f"-ex={step}" for step in steps), program)
    numbers = [int(number) for number in re.findall(r"^\$\d = (-?\d+)$", out, re.M)]
    return (numbers[0] if len(numbers) == 2 else None), numbers[-1]


def found_in(program):
    (audit,) = Session().verify(program, select="values")
    return {(finding.rule, finding.known) for finding in audit.findings}


@pytest.mark.needs("gdb", "clang-14", "clang-22")
@pytest.mark.parametrize(("name", "compiler", "rule", "known"), FAULTS)
def test_gdb_prints_a_wrong_number(name, compiler, rule, known, tmp_path):
    program = build(compiler, VALUES / f"{name}.c", tmp_path)
    shown, passed = shown_and_passed(program)
    assert shown not in (None, passed)
    assert found_in(program) == {(rule, known)}
    assert [command("verify", program, *more).status for more in ([], ["--fail-on-known"])] == [
        0,
        1,
    ]


@pytest.mark.needs("gdb")
@pytest.mark.parametrize(
    ("changes", "shown", "rule"),
    [
        ({}, 42, None),
        ({"0x55": "0x53"}, None, "misplaced-parameter"),
        ({"0x55": "0x53", "0x54": "0x55"}, 1, "misplaced-parameter"),
        ({"0x73": "0x70"}, "another", "clobbered-value"),
        ({"0x73": "0x77"}, "another", "wrong-value"),
    ],
)
def test_gdb_on_an_entry_changed_by_hand(changes, shown, rule, tmp_path):
    text = run("gcc", "-O2", "-g", "-dA", "-S", VALUES / "right.c", "-o", "-")
    start = text.index(
        "DW_TAG_call_site_parameter", text.index("DW_AT_call_all_calls", text.index('"caller"'))
    )
    for old, new in changes.items():
        text = text[:start] + text[start:].replace(f"\t{old}\t", f"\t{new}\t", 1)
    (tmp_path / "caller.s").write_text(text)
    program = build("gcc", tmp_path / "caller.s", tmp_path)
    printed, passed = shown_and_passed(program)
    assert printed == shown or (shown == "another" and printed not in (None, passed))
    assert (rule, None) in found_in(program) if rule else not found_in(program)


@pytest.mark.needs("objdump", "clang-14", "clang-22")
@pytest.mark.parametrize("compiler", ["gcc", "clang-14", "clang-22"])
def test_findings_match_a_real_run(compiler, tmp_path):
    run(compiler, "-O2", "-g", VALUES / "workout.c", "-o", tmp_path / "program")
    sites = run_values.trial([str(tmp_path / "program")]).values()
    assert len(sites) > 15
    assert any(is_wrong for is_wrong, _ in sites)
    assert all(is_wrong == bool(rules) for is_wrong, rules in sites)


@pytest.mark.parametrize(
    "toolchain",
    [with_tools(Toolchain(c, arch)) for c, arch in [("gcc", "x86_64"), ("clang", "arm64")]],
)
def test_planted_values(toolchain, tmp_path):
    toolchain.compile("values", "workout.c", "-o", tmp_path / "program")
    results = list(trial(tmp_path / "program", VALUE_KINDS))
    planted, missed = sum(row[1] for row in results), sum(len(row[2]) for row in results)
    assert (planted >= 20, missed <= 0.05 * planted) == (True, True)


RAX, RBX, RDI = b"\x70\0", b"\x73\0", b"\x55"
FROM_RAX, FROM_RBX = "4889c7", "4889df"
# The caller's instructions before its call, the callee's, the value of rdi, and the rule broken.
SNIPPETS = {
    "-fipa-ra": (FROM_RAX, "c3", RAX, None),
    "the callee writes it": (FROM_RAX, "31c0 c3", RAX, "clobbered-value"),
    "the callee calls the unknown": (FROM_RAX, "ffd2 c3", RAX, "clobbered-value"),
    "the callee only compares it": ("4889f7", "f0480fb137 c3", b"\x74\0", None),
    "the callee exchanges others": (FROM_RAX, "488716 d9e0 c3", RAX, None),
    "a slot above the stack pointer": ("488b7c2408", "50 58 c3", b"\x77\x08\x06", None),
    "a slot in the red zone": ("488b7c24f0", "50 58 c3", b"\x77\x70\x06", "clobbered-value"),
    "a copy of a copy": ("4989dc 4c89e7", "c3", RBX, None),
    "two copies of one value": ("4889f3 4889f7", "c3", RBX, None),
    "copies of two values": ("4889f3 4889d7", "c3", RBX, "wrong-value"),
    "changed after the copy": (f"{FROM_RBX} 48ffc3", "c3", RBX, "wrong-value"),
    "changed, and said so": (f"{FROM_RBX} 48ffc3", "c3", b"\x73\x7f", None),
    "two loads of one place": ("488b1e 488b3e", "c3", RBX, None),
    "loads of two places": ("488b1e 488b7e08", "c3", RBX, "wrong-value"),
    "through a slot": ("4889f3 4889742408 488b7c2408", "c3", RBX, None),
    "through a vector register": ("66480f6ec3 66480f7ec7", "c3", RBX, None),
    "a product": ("488d3c5b", "c3", RBX + b"\x33\x1e", None),
    "another product": ("488d3c9b", "c3", RBX + b"\x33\x1e", "wrong-value"),
    "a long chain of sums": ("4801f7 4801fe " * 20, "c3", RBX, None),
    "a sum with a slot": ("4889df 48037c2408", "c3", RBX + b"\x77\x08\x06\x22", None),
    "a sum in place of a slot": ("48037c2408", "c3", b"\x77\x08\x06", "wrong-value"),
    "a sum stored back": ("48037d08 48897d08", "c3", b"\x76\x08\x06", None),
    "a load after a store": ("488b06 488d5801 48891e 488b3e", "c3", RBX, None),
    "-1 for an int": ("bfffffffff", "c3", b"\x09\xff", None),
}


def found_in_snippet(before, inside, value, folder, gcc="12.2.0", name="callee"):
    caller, callee = bytes.fromhex(f"{before} e801000000 c3"), bytes.fromhex(inside)
    start = 0x1000 + len(caller)
    origin = Die("subprogram", name=name, low_pc=start, high_pc=len(callee))
    parameter = Die("call_site_parameter", location=RDI, call_value=value)
    site = Die("call_site", parameter, call_return_pc=start - 1, call_origin=origin)
    function = Die("subprogram", site, name="caller", low_pc=0x1000, high_pc=len(caller))
    root = Die("compile_unit", function, origin, producer=f"GNU C17 {gcc}")
    symbols = {"caller": (0x1000, len(caller)), name: (start, len(callee))}
    return found_in(write_elf(folder / "program", caller + callee, symbols, root))


@pytest.mark.parametrize("case", SNIPPETS)
def test_what_instructions_imply(case, tmp_path):
    before, inside, value, rule = SNIPPETS[case]
    assert found_in_snippet(before, inside, value, tmp_path) == ({(rule, None)} if rule else set())


# Cut down from the Debian packages that the catalogue names.
def test_gcc_reuses_a_register(tmp_path):
    found = found_in_snippet(f"{FROM_RBX} 4889f3", "c3", RBX, tmp_path)
    assert found == {("wrong-value", "gcc-reused-register")}
    assert found_in_snippet("4889d7 4889f3", "c3", RBX, tmp_path) == {("wrong-value", None)}


@pytest.mark.parametrize(
    ("gcc", "known"), [("10.2.1", "gcc-unnoticed-frame-address"), ("12.2.0", None)]
)
def test_gcc_misses_an_address_in_the_frame(gcc, known, tmp_path):
    found = found_in_snippet("31db 488d5c2410 31ff", "c3", RBX, tmp_path, gcc)
    assert found == {("wrong-value", known)}


@pytest.mark.parametrize(("name", "known"), [("memcpy", "gcc-result-as-argument"), ("f", None)])
def test_gcc_takes_the_result_for_the_argument(name, known, tmp_path):
    found = found_in_snippet(FROM_RAX, "31c0 c3", RAX, tmp_path, name=name)
    assert found == {("clobbered-value", known)}


@pytest.mark.parametrize(("model", "is_blamed"), [("large", False), ("small", True)])
def test_gcc_may_know_what_a_register_calls(model, is_blamed, tmp_path):
    code = bytes.fromhex("41ffd3 c3")  # call r11
    parameter = Die("call_site_parameter", location=RDI, call_value=b"\x75\0")
    site = Die("call_site", parameter, call_return_pc=0x1003)
    function = Die("subprogram", site, name="caller", low_pc=0x1000, high_pc=len(code))
    root = Die("compile_unit", function, producer=f"GNU C17 12.2.0 -mcmodel={model}")
    program = write_elf(tmp_path / "program", code, {"caller": (0x1000, len(code))}, root)
    assert bool(found_in(program)) == is_blamed


@pytest.mark.parametrize(
    ("symbol", "extra_bytes", "known"),
    [
        ("_ZN1AD1Ev", 0, None),
        ("_ZN1AD1Ev", 4, "ld-discarded-copy"),
        ("_ZThn8_N1AD1Ev", 0, "ld-discarded-copy"),
    ],
)
def test_a_discarded_destructor_lands_on_other_code(symbol, extra_bytes, known, tmp_path):
    code = bytes.fromhex("31ff ffd0 c3")  # xor edi, edi; call rax
    parameter = Die("call_site_parameter", location=RDI, call_value=b"\x38")
    site = Die("call_site", parameter, call_return_pc=0x1004)
    function = Die("subprogram", site, linkage_name="_ZN1AD1Ev", low_pc=0x1000, high_pc=len(code))
    root = Die("compile_unit", function, producer="GNU C++17 12.2.0")
    code += b"\xc3" * extra_bytes
    program = write_elf(tmp_path / "program", code, {symbol: (0x1000, len(code))}, root)
    assert found_in(program) == {("wrong-value", known)}
