"""The compiled scanners' instruction boundaries and branches, held to capstone's."""

import random
import re

import capstone
import pytest
from support import FIXTURES, LIBC, debug_file_of, open_index
from truth.recording import DECODERS

from callsites.isa import arm64, x86_64
from callsites.isa.instructions import disassemble

ARM_LIBC = "/usr/aarch64-linux-gnu/lib/libc.so.6"
CALLS = r"l?call|blr?(a[ab]z?)?"
JUMPS = r"l?j\w+|loop\w*|b|b\.\w+|br(a[ab]z?)?|[ct]bn?z"


def branches_by_capstone(instructions, start, end):
    found = []
    for instruction in instructions:
        mnemonic = instruction.mnemonic.split()[-1]
        last = instruction.operands.rpartition(", ")[2].removeprefix("#")
        target = int(last, 0) if re.fullmatch(r"0x\w+|\d+", last) else None
        is_call = bool(re.fullmatch(CALLS, mnemonic))
        if is_call or (re.fullmatch(JUMPS, mnemonic) and not start < (target or 0) < end):
            found.append((instruction.address, is_call, target))
    return found


@pytest.mark.parametrize(
    "path",
    [
        *(
            FIXTURES / name / "situations"
            for name in ("elf-x86_64-gcc-dwarf5", "elf-arm64-gcc-dwarf4")
        ),
        pytest.param(LIBC, marks=pytest.mark.needs(debug_file_of(LIBC))),
        pytest.param(ARM_LIBC, marks=pytest.mark.needs(ARM_LIBC)),
    ],
    ids=lambda path: "/".join(str(path).split("/")[-3:]),
)
def test_whole_binaries(path):
    binary, compared = open_index(path).binary, 0
    for piece in binary.layout.pieces:
        code = binary.read(piece.start, piece.end - piece.start)
        instructions = binary.isa.disassemble(code, piece.start)
        if sum(instruction.size for instruction in instructions) < len(code):
            continue  # Capstone does not know every instruction.
        scan = binary.isa.scan(code, piece.start)
        starts = {piece.start + offset for offset in scan.starts}
        # Capstone joins `wait` to the x87 instruction that follows it.
        assert {i.address for i in instructions} <= starts
        assert len(starts) - len(instructions) <= code.count(0x9B)
        ours = [
            (b.address, b.is_call, b.target) for b in scan.branches if not b.is_disguised_as_return
        ]
        assert ours == branches_by_capstone(instructions, piece.start, piece.end)
        compared += 1
    assert compared > 0.95 * len(binary.layout.pieces)


def test_bytes_that_are_no_instruction_stop_the_scan():
    scan = x86_64.scan(bytes.fromhex("90 06 e9 00000000"), 0x1000)
    assert (scan.undecoded, scan.branches) == (0x1001, [])


def test_a_stub_that_authenticates_its_target():
    # adrp x16, +0x10000; ldr x17, [x16, #0x18]; add x16, x16, #0x18; autia1716; br x17
    stub = bytes.fromhex("90000090 110e40f9 10620091 9f2103d5 20021fd6")
    assert [i.mnemonic for i in arm64.disassemble(stub, 0x1000)][3:] == ["autia1716", "br"]
    assert arm64.stub_jump(stub, 0x1000).slot == 0x11018


@pytest.mark.parametrize("name", sorted(DECODERS.keys() - {"s390"}))
def test_the_direct_calls_agree_with_capstones_own_package(name):
    chance, decoder = random.Random(1), capstone.Cs(*DECODERS[name])
    samples = [chance.randbytes(32) for _ in range(200)]
    expected = [list(decoder.disasm_lite(code, 2**31)) for code in samples]
    found = [disassemble(name, code, 2**31) for code in samples]
    assert [
        [(i.address, i.size, i.mnemonic, i.operands) for i in each] for each in found
    ] == expected
    assert any(expected)


def test_the_type_that_clang_14_puts_into_a_prologue_is_no_code():
    # As -fsanitize=function has it. Decoded, the last byte of the data would swallow the call.
    scan = x86_64.scan(bytes.fromhex("eb067632 000000b8 e810000000 c3"), 0)
    assert [(branch.address, branch.target) for branch in scan.branches] == [(8, 0x1D)]
