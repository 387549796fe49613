"""The quick lookups in an ELF file's dynamic tables, against pyelftools' reading of them all."""

from collections import defaultdict

import pytest
from elftools.elf.elffile import ELFFile
from support import LIBC
from truth.building import run

from callsites.objects.base import Pointer
from callsites.objects.opening import open_objects

SOURCE = "".join(
    f"int f{n}(void) {{ return {n}; }} static int g{n}(void) {{ return {n}; }} void *p{n} = g{n};"
    for n in range(300)
)


def library(folder, *flags):
    (folder / "lib.c").write_text(SOURCE)
    run("gcc", "-shared", "-fPIC", *flags, folder / "lib.c", "-o", folder / "lib.so")
    return str(folder / "lib.so")


@pytest.mark.parametrize("is_own", [True, pytest.param(False, marks=pytest.mark.needs(LIBC))])
def test_each_export_is_found_by_its_hash(tmp_path, is_own):
    path = library(tmp_path, "-Wl,--hash-style=gnu") if is_own else LIBC
    expected = defaultdict(list)
    with open(path, "rb") as stream:
        for symbol in ELFFile(stream).get_section_by_name(".dynsym").iter_symbols():
            is_code = symbol["st_info"]["type"] in ("STT_FUNC", "STT_LOOS")
            is_defined = is_code and symbol["st_shndx"] != "SHN_UNDEF"
            expected[symbol.name] += [symbol["st_value"]] if is_defined else []
    (file,) = open_objects(path)
    assert sum(map(len, expected.values())) >= 300
    assert {name: [s.address for s in file.exports_named(name)] for name in expected} == expected
    assert file.exports_named("absent") == []


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,nocombreloc"]], ids=str)
def test_each_relative_relocation_is_found_sorted_or_not(tmp_path, flags):
    path = library(tmp_path, *flags)
    with open(path, "rb") as stream:
        tables = ELFFile(stream).iter_sections("SHT_RELA")
        rows = [each for table in tables for each in table.iter_relocations()]
    expected = {r["r_offset"]: Pointer(r["r_addend"]) for r in rows if not r["r_info_sym"]}
    (file,) = open_objects(path)
    assert len(expected) >= 300
    assert {place: file.slot_value(place) for place in expected} == expected
