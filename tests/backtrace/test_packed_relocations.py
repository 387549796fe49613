"""Android's packed relocations and RELR, as lld writes them, prove what plain ones do."""

import re

import pytest
from support import command, open_index
from truth.building import LLVM, Toolchain, run

from callsites.objects.base import Import, Pointer

pytestmark = pytest.mark.needs(*Toolchain("clang", "arm64").tools, *Toolchain("clang", "arm").tools)


def link(arch, packing, folder):
    path = folder / f"{packing}.so"
    flags = ["-shared", "-fPIC", "-fvisibility=hidden", f"-Wl,--pack-dyn-relocs={packing}"]
    Toolchain("clang", arch).compile("hazards", "pointers.c", "sink.c", *flags, "-o", path)
    return path


@pytest.mark.parametrize("arch", ["arm64", "x86_64", "arm"])
def test_each_relocation_is_what_readelf_says(arch, tmp_path):
    path = link(arch, "android", tmp_path)
    binary, listing = open_index(path).binary, run(LLVM / "llvm-readelf", "-r", path)
    relative = re.findall(r"^(\w+) +\w+ R_\w+_RELATIVE *(\w*)", listing, re.M)
    bound = re.findall(r"^(\w+) +\w+ R_\w+_GLOB_DAT +\w+ +(\w+)", listing, re.M)
    assert len(relative) > 3
    assert bound
    for place, addend in relative:
        stored = int.from_bytes(binary.read(int(place, 16), 4), "little") & ~1
        assert binary.slot_value(int(place, 16)) == Pointer(int(addend or "0", 16) or stored)
    for place, name in bound:
        assert binary.slot_value(int(place, 16))[0] == Import(name).name


@pytest.mark.parametrize("packing", ["android", "relr", "android+relr"])
@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
def test_the_same_is_known_of_indirect_calls(arch, packing, tmp_path):
    def known(path):
        sites = command("dump", "--format=json", path).objects[0]["call_sites"]
        index = open_index(path)
        pieces = [piece for piece in index.binary.layout.pieces if piece.symbol]
        taken = {p.symbol.name for p in pieces if index.binary.references.is_taken(p.start)}
        return [(s["caller"], s.get("targets"), s.get("evidence")) for s in sites], taken

    plain = known(link(arch, "none", tmp_path))
    assert any(targets for _, targets, _ in plain[0])
    assert known(link(arch, packing, tmp_path)) == plain


def test_a_table_that_claims_too_much_is_damage(tmp_path):
    path = link("arm64", "android", tmp_path)
    content = path.read_bytes()
    at = content.index(b"APS2") + 4
    path.write_bytes(content[:at] + b"\xff\xff\xff\xff\x3f" + content[at + 5 :])
    binary = open_index(path).binary
    assert binary.references is None
    assert "more of them than the file has words" in binary.damage[0]
