"""For each rule, DWARF that breaks it and DWARF that nearly does. All describe this code:

1000 caller: call callee          1014 callee: ret
1005         call [rbx + 8]       1015 other:  ret
1008         call rbx
100a         add eax, 1
100d         call rax
100f         jmp callee
"""

import pytest
from elf_writer import Die, write_elf

from callsites import Session
from callsites.verify.catalogue import all_rules

CODE = bytes.fromhex("e80f000000 ff5308 ffd3 83c001 ffd0 e900000000 c3 c3")
SYMBOLS = {
    "caller": (0x1000, 20),
    "callee": (0x1014, 1),
    "alias": (0x1014, 1),
    "other": (0x1015, 1),
}
CALLEE = Die("subprogram", name="callee", low_pc=0x1014, high_pc=1)
OTHER = Die("subprogram", name="other", low_pc=0x1015, high_pc=1)
ALIAS = Die("subprogram", name="alias", declaration=True, external=True)
EMPTY, TYPE, POINTER = Die("subprogram"), Die("base_type", name="int"), Die("variable", name="p")
GCC = "GNU C17 12.2.0"
RAX, RBX, RDI, ONE, TWO = b"\x50", b"\x53", b"\x55", b"\x31", b"\x32"


def call(*children, **changes):
    return Die(
        "call_site", *children, **{"call_return_pc": 0x1005, "call_origin": CALLEE} | changes
    )


def jump(*children, **changes):
    stated = {"call_return_pc": 0x1014, "call_origin": CALLEE, "call_tail_call": True}
    return Die("call_site", *children, **stated | changes)


def indirect(return_pc, *children, **attributes):
    return Die("call_site", *children, call_return_pc=return_pc, **attributes)


def parameter(location=RDI, value=ONE, **others):
    return Die("call_site_parameter", location=location, call_value=value, **others)


def unit(*sites, beside=(), producer="clang version 22", **flags):
    flags = flags or {"call_all_calls": True}
    caller = Die("subprogram", *sites, name="caller", low_pc=0x1000, high_pc=20, **flags)
    functions = [caller, CALLEE, OTHER, ALIAS, EMPTY, TYPE, POINTER, *beside]
    return Die("compile_unit", *functions, producer=producer, low_pc=0x1000, high_pc=len(CODE))


INDIRECT = [indirect(0x1008), indirect(0x100A), indirect(0x100F)]
NO_FLAG = {"call_all_calls": None}
CASES = {
    "damaged-dwarf": (
        unit(call(name=("block4", b"\xff\xff\xff\x00"))),
        unit(call(name=("block4", b"\x01\x00\x00\x00x"))),
    ),
    "site-outside-subprogram": (unit(beside=[call()]), unit(Die("lexical_block", call()))),
    "site-in-abstract-function": (
        unit(beside=[Die("subprogram", call(), inline=1)]),
        unit(beside=[Die("subprogram", call(), call_all_calls=True)]),  # As dsymutil discards it.
    ),
    "flag-on-declaration": (
        unit(beside=[Die("subprogram", declaration=True, call_all_calls=True)]),
        unit(beside=[Die("subprogram", declaration=True, call_all_calls=("flag", b"\0"))]),
    ),
    "site-in-inlined-subroutine": (
        unit(Die("inlined_subroutine", Die("lexical_block", call()))),
        unit(Die("inlined_subroutine", call()), producer=GCC),
    ),
    "site-in-inlined-subroutine, from another compiler": (
        unit(Die("inlined_subroutine", call()), producer="clang LLVM (rustc version 1.80.0)"),
        unit(Die("inlined_subroutine", call()), producer="TI ARM C/C++ Codegen 20.2"),
    ),
    "missing-completeness-flag": (unit(call(), **NO_FLAG), unit(call(), producer=GCC, **NO_FLAG)),
    "missing-address": (
        unit(call(call_return_pc=None, call_pc=0x1000)),
        unit(
            jump(call_return_pc=None, call_pc=0x100F),
            call(call_return_pc=None),
            call_all_source_calls=True,
        ),
    ),
    "wrong-form": (
        unit(call(call_return_pc=("data4", b"\x05\x10\0\0"))),
        unit(jump(call_tail_call=("flag", b"\1"), call_target=("block1", b"\1\x53"))),
    ),
    "bad-origin": (unit(call(call_origin=TYPE)), unit(indirect(0x100A, call_origin=POINTER))),
    "bad-origin, out of the unit": (unit(call(call_origin=("ref4", b"\0\0\1\0"))), unit(call())),
    "anonymous-origin": (
        unit(call(call_origin=EMPTY)),
        unit(call(call_origin=(copy := Die("subprogram", abstract_origin=ALIAS))), beside=[copy]),
    ),
    "bad-parameter": (
        unit(call(parameter(location=None))),
        unit(call(parameter(location=None, call_parameter=POINTER))),
    ),
    "bad-parameter, repeated": (
        unit(call(parameter(), parameter(value=TWO))),
        unit(call(parameter(), parameter(location=RBX, value=TWO))),
    ),
    "bad-expression": (
        unit(call(parameter(value=ONE + b"\x22"))),
        unit(call(parameter(value=ONE + TWO + b"\x22"))),
    ),
    "bad-expression, cut short": (
        unit(indirect(0x100A, call_target=b"\x73")),
        unit(indirect(0x100A, call_target=b"\x73\0")),
    ),
    "duplicate-site": (
        unit(jump(), jump(call_return_pc=None, call_pc=0x100F)),
        unit(indirect(0x100F), jump(call_return_pc=None, call_pc=0x100F)),
    ),
    "address-outside-function": (
        unit(call(call_return_pc=0x1000)),
        unit(call(call_pc=0x1000), jump()),
    ),
    "addresses-disagree": (unit(call(call_pc=0x1005)), unit(call(call_pc=0x1000))),
    "no-call-at-address": (unit(indirect(0x100D)), unit(indirect(0x100A))),
    "no-call-at-address, inside one": (unit(call(call_return_pc=0x1004)), unit(call())),
    "wrong-tail-flag": (
        unit(call(call_tail_call=True)),
        unit(call(call_tail_call=("flag", b"\0"))),
    ),
    "wrong-tail-flag, on a jump": (unit(jump(call_tail_call=None)), unit(jump())),
    "wrong-origin": (unit(call(call_origin=OTHER)), unit(call(call_origin=ALIAS))),
    "wrong-target": (
        unit(indirect(0x1008, call_target=RBX)),
        unit(indirect(0x1008, call_target=b"\x73\x08\x06"), indirect(0x100A, call_target=RBX)),
    ),
    "wrong-target, another register": (
        unit(indirect(0x100F, call_target=RBX)),
        unit(indirect(0x100F, call_target=b"\x73\0"), producer=GCC),
    ),
    "wrong-target, a location": (
        unit(indirect(0x1008, call_target=b"\x73\x08"), producer=GCC),
        unit(indirect(0x1008, call_target=b"\x73\x08")),
    ),
    "clobbered-target": (
        unit(indirect(0x100F, call_target=RAX)),
        unit(
            indirect(0x100F, call_target_clobbered=RAX), indirect(0x100A, call_target=b"\xa3\1\x55")
        ),
    ),
    "clobbered-value": (
        unit(indirect(0x100A, parameter(value=b"\x70\0"))),
        unit(indirect(0x100A, parameter(value=b"\xa3\1\x50"))),
    ),
    "clobbered-value, of data": (
        unit(indirect(0x100A, parameter(value=None, call_data_value=b"\x70\0"))),
        unit(indirect(0x100A, parameter(value=None, call_data_value=b"\x73\0"))),
    ),
    "clobbered-value, of a vector register": (
        unit(indirect(0x100A, parameter(b"\x61", b"\x82\0"))),
        unit(call(parameter(b"\x61", b"\x82\0"))),
    ),
    "popped-value": (
        unit(jump(parameter(value=b"\x73\0"))),
        unit(call(parameter(value=b"\x73\0"))),
    ),
    "wrong-value": (
        unit(call(parameter(value=b"\xa3\1\x54"))),
        unit(call(parameter(value=b"\xa3\1\x55"))),
    ),
    "misplaced-parameter": (unit(call(parameter(RBX))), unit(call(parameter(RAX)))),
    "missing-tail-call": (unit(call_all_tail_calls=True), unit(jump(), call_all_tail_calls=True)),
    "missing-call": (unit(*INDIRECT, jump()), unit(*INDIRECT, jump(), call_all_tail_calls=True)),
    "low-coverage": (unit(call(), *INDIRECT[:2]), unit(call(), *INDIRECT)),
    "ignored-by-gdb": (unit(jump(call_return_pc=None, call_pc=0x100F)), unit(jump(call_pc=0x100F))),
    "ignored-by-lldb": (unit(Die("lexical_block", call())), unit(call())),
}


def audit(root, folder, select, code=CODE):
    path = write_elf(folder / "program", code, SYMBOLS, root)
    coverage = 80 if select == "low-coverage" else None
    return Session().verify(path, select=[select], min_coverage=coverage)[0]


@pytest.mark.parametrize("case", CASES)
def test_broken_and_nearly_broken(case, tmp_path):
    rule, (broken, nearly) = case.partition(",")[0], CASES[case]
    assert [finding.rule for finding in audit(broken, tmp_path, rule).findings] == [rule]
    assert audit(nearly, tmp_path, rule).findings == []


def test_every_rule_has_a_case():
    elsewhere = {"wrong-value-width"}  # It needs a real callee's types: see test_values.py.
    assert {r.name for r in all_rules() if r.group != "readytorun"} <= {*CASES, *elsewhere}


def test_a_whole_right_unit_has_no_findings(tmp_path):
    result = audit(
        unit(call(parameter(value=b"\xa3\1\x55")), *INDIRECT, jump()), tmp_path, "default"
    )
    assert (result.findings, result.skipped, result.tally.coverage) == ([], [], 100)


def test_a_finding_names_its_entry_and_instruction(tmp_path):
    site = call(call_origin=OTHER)
    (finding,) = audit(unit(site), tmp_path, "wrong-origin").findings
    assert (finding.function, finding.die_offset, finding.address) == (
        "caller",
        site.offset,
        0x1000,
    )
    assert finding.instruction == "call 0x1014 <alias>"


def test_bytes_that_do_not_decode_are_neither_calls_nor_their_absence(tmp_path):
    result = audit(unit(call(), jump()), tmp_path, "default", CODE[:5] + b"\x06" + CODE[6:])
    assert result.findings == []
    assert result.skipped == ["the rest of 1 function, from bytes that did not decode"]
