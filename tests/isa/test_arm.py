"""The Arm scanner, held to objdump, and the inferred modes, held to the mapping symbols."""

import re
from bisect import bisect_right

import pytest
from support import open_index
from truth.building import Toolchain, run

GCC = Toolchain("gcc", "arm", 0)
CONDITION = "(?:eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
DIRECT = rf"^ +(\w+):\t(blx?|b|cbn?z){CONDITION}(?:\.[nw])?\t(?:r\d, )?([0-9a-f]+) <"

pytestmark = pytest.mark.needs(*GCC.tools)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The C library is Thumb code, with some Arm assembly."""
    path = tmp_path_factory.mktemp("arm") / "program"
    GCC.compile("crashes", "walks.c", "-marm", "-static", "-o", path)
    run("arm-linux-gnueabihf-strip", path, "-o", f"{path}.stripped")
    return path


def test_direct_branches(program):
    listing = run("arm-linux-gnueabihf-objdump", "-d", "-j.text", "--no-show-raw-insn", program)
    theirs = {
        (int(at, 16), mnemonic.startswith("bl"), int(target, 16))
        for at, mnemonic, target in re.findall(DIRECT, listing, re.M)
    }
    binary = open_index(program).binary
    (text,) = (section for section in binary.main.sections if section.name == ".text")
    scan = binary.scan(text.address, text.address + text.size)
    ours = {(b.address, b.is_call, b.target) for b in scan.branches if b.target is not None}
    switches = {
        int(at, 16) for at in re.findall(r"^ +(\w+):\t(?:tb[bh]|add\w*\tpc)", listing, re.M)
    }
    jumps = zip(scan.label_sources, scan.labels, strict=True)
    ours |= {(text.address + at, False, text.address + to) for at, to in jumps}
    assert len(theirs) > 10_000
    assert {branch for branch in ours if branch[0] not in switches} == theirs


def test_modes_without_mapping_symbols(program):
    full, stripped = (open_index(path).binary for path in (program, f"{program}.stripped"))

    def mode(binary, address):
        return binary.isa.modes[bisect_right(binary.isa.modes, (address, "z")) - 1][1]

    halves = [at for start, end in full.code_ranges for at in range(start, end, 2)]
    for kind, least in ("t", 0.999), ("a", 0.95), ("d", 0.99):
        own = [at for at in halves if mode(full, at) == kind and any(full.read(at, 2))]
        assert sum(mode(stripped, at) == kind for at in own) > least * len(own)
