"""The functions that we think an indirect branch can enter include those that real runs do."""

from itertools import pairwise

import pytest
from support import open_index, replay, with_tools
from truth.building import Toolchain, record_elf
from truth.tracing import trace_elf

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
ARM_GCC, ARM_CLANG = Toolchain("gcc", "arm64"), Toolchain("clang", "arm64")
ASSEMBLY = "references.c references.S sink.c"
PROGRAMS = [
    (GCC, ASSEMBLY),
    (GCC, f"{ASSEMBLY} -static -no-pie"),
    (ARM_GCC, ASSEMBLY),
    (ARM_GCC, f"{ASSEMBLY} -static"),
    (GCC, "tables.c sink.c -mcmodel=large"),
    (GCC, "pointers.c sink.c -fsplit-stack"),
    (ARM_CLANG, "pointers.c sink.c -Oz"),
    (CLANG, "pointers.c sink.c -flto -fvisibility=hidden -fsanitize=cfi-icall -fsanitize-trap"),
]


def entered_indirectly(program, arch):
    """Each function of the program that an indirect branch of another entered, and where."""
    images, addresses = trace_elf(program, arch)
    image = next(each for each in images if each.path.name == program.name)
    index = open_index(program)
    bias = image.start - index.binary.main.base_address
    for source, target in set(pairwise(addresses)):
        caller, callee = index.functions.at(source - bias), index.functions.at(target - bias)
        if caller and callee and caller is not callee:
            branches = index.body(caller).branches
            if any(b.address == source - bias and b.target is None for b in branches):
                yield index, callee


@pytest.mark.parametrize(
    ("toolchain", "arguments"), [with_tools(t, words, id=f"{t} {words}") for t, words in PROGRAMS]
)
def test_every_function_entered_by_a_pointer_is_taken(toolchain, arguments, tmp_path):
    toolchain.compile("hazards", *arguments.split(), "-o", tmp_path / "program")
    entered = list(entered_indirectly(tmp_path / "program", toolchain.arch))
    assert len(entered) >= (5 if "references" in arguments else 1)
    assert [function for index, function in entered if index.jumpers(function) is not None] == []


@pytest.mark.parametrize("toolchain", [with_tools(GCC), with_tools(ARM_GCC)])
def test_the_decoy_is_never_proven(toolchain, tmp_path):
    toolchain.compile("hazards", *ASSEMBLY.split(), "-o", tmp_path / "program")
    assert not any(
        "decoy" in stack for stack in replay(record_elf(tmp_path / "program", toolchain.arch))
    )
    index = open_index(tmp_path / "program")
    sink = index.functions.at(index.binary.address_of("sink"))
    # An adrp whose add is elsewhere takes every function in its page. Nothing else takes sink.
    assert (index.jumpers(sink) is None) == (toolchain.arch == "arm64")


@pytest.mark.parametrize("toolchain", [with_tools(GCC), with_tools(CLANG)])
def test_a_thunk_with_dwarf_is_no_frame_and_a_marker_no_name(toolchain, tmp_path):
    toolchain.compile("hazards", "thunk.S", "sink.c", "-o", tmp_path / "program")
    assert replay(record_elf(tmp_path / "program")) == ["sink zeta* main", "sink main"]


@pytest.mark.parametrize("toolchain", [with_tools(GCC), with_tools(ARM_GCC)])
def test_only_what_the_code_calls_counts_as_called(toolchain, tmp_path):
    source = tmp_path / "calls.c"
    source.write_text(
        "void first(void) {} void unused(void) {} void last(void) {}"
        "int main(void) { last(); first(); last(); }"
    )
    toolchain.compile("hazards", source, "-O0", "-o", tmp_path / "program")
    binary = open_index(tmp_path / "program").binary
    called = {each.name for each in binary.symbols if binary.references.is_called(each.address)}
    assert called & {"first", "unused", "last", "_start"} == {"first", "last"}
