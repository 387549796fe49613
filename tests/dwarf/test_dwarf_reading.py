"""Our DWARF reader, held to pyelftools and llvm-symbolizer."""

import json
import random
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support import FIXTURES, LIBC, PYTHON, debug_file_of, open_index, with_tools
from truth.building import LLVM, Toolchain, build_situations

from callsites.dwarf.abbreviations import CALL_SITE
from callsites.dwarf.call_sites import CallSite

SITE_TAGS = ("DW_TAG_call_site", "DW_TAG_GNU_call_site")


def attribute(die, *names):
    return next((die.attributes[n].value for n in names if n in die.attributes), None)


def expression(die, *names):
    value = attribute(die, *names)
    return None if value is None else bytes(value)


def sites_by_pyelftools(path):
    sites = {}
    with open(path, "rb") as file:
        for unit in ELFFile(file).get_dwarf_info(follow_links=False).iter_CUs():
            for die in unit.iter_DIEs():
                if die.tag in SITE_TAGS:
                    names = ("DW_AT_call_origin", "DW_AT_abstract_origin")
                    origin = next((n for n in names if n in die.attributes), None)
                    sites[die.offset] = (
                        attribute(die, "DW_AT_call_return_pc", "DW_AT_low_pc"),
                        attribute(die, "DW_AT_call_pc"),
                        bool(attribute(die, "DW_AT_call_tail_call", "DW_AT_GNU_tail_call")),
                        origin and die.get_DIE_from_attribute(origin).offset,
                        expression(die, "DW_AT_call_target", "DW_AT_GNU_call_site_target"),
                        [
                            (
                                expression(child, "DW_AT_location"),
                                expression(child, "DW_AT_call_value", "DW_AT_GNU_call_site_value"),
                            )
                            for child in die.iter_children()
                        ],
                    )
    return sites


def every_call_site(functions):
    """Also those that lie in no function, or in one without code."""
    outline = functions.outline
    rows = [row for row, role in enumerate(outline.roles) if role == CALL_SITE]
    return [CallSite(functions.entry(row), outline, row) for row in rows]


def sites_by_us(path):
    dwarf = open_index(path).binary.dwarf
    return {
        site.entry.offset: (
            site.return_pc,
            site.call_pc,
            site.is_tail,
            (origin := dwarf.origin(site)) and origin.entry.offset,
            site.target,
            [(parameter.location, parameter.value) for parameter in site.parameters()],
        )
        for unit in dwarf.file.units()
        for site in every_call_site(dwarf.functions_of(unit))
    }


@pytest.mark.parametrize("name", ["elf-x86_64-gcc-dwarf5", "elf-arm64-gcc-dwarf4"])
def test_call_sites_of_committed_builds(name):
    ours = sites_by_us(FIXTURES / name / "situations")
    assert len(ours) > 30
    assert ours == sites_by_pyelftools(FIXTURES / name / "situations")


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("clang", dwarf=n)) for n in (4, 5)])
def test_call_sites_of_clang(toolchain, tmp_path):
    build_situations(toolchain, tmp_path)
    ours = sites_by_us(tmp_path / "situations")
    assert len(ours) > 30
    assert ours == sites_by_pyelftools(tmp_path / "situations")


@pytest.mark.needs(debug_file_of(LIBC))
def test_call_sites_of_libc():
    ours = sites_by_us(LIBC)
    assert len(ours) > 10_000
    assert ours == sites_by_pyelftools(debug_file_of(LIBC))


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=pytest.mark.needs(debug_file_of(path), LLVM / "llvm-symbolizer"))
        for path in (LIBC, PYTHON)
    ],
)
def test_names_lines_and_inlined_calls(path):
    index, chance = open_index(path), random.Random(1)
    pieces = chance.choices(index.binary.layout.pieces, k=4000)
    addresses = [chance.randrange(piece.start, piece.end) for piece in pieces]
    addresses = [a for a in addresses if index.functions.at(a).subprogram]
    assert len(addresses) > 3000
    options = ["--functions=short", "--output-style=JSON", "--no-debuginfod"]
    answers = subprocess.run(
        [LLVM / "llvm-symbolizer", *options, f"--obj={debug_file_of(path)}"],
        input="".join(f"{address:#x}\n" for address in addresses),
        capture_output=True,
        text=True,
        check=True,
    ).stdout.splitlines()
    for address, answer in zip(addresses, answers, strict=True):
        theirs = [
            (row["FunctionName"], Path(row["FileName"]).name, row["Line"], row["Column"])
            for row in json.loads(answer)["Symbol"]
        ]
        ours = [
            (row.function, Path(row.file or "").name, row.line or 0, row.column or 0)
            for row in index.describe(address)
        ]
        assert ours == theirs, hex(address)
