"""What a unit's DW_AT_producer tells: the compiler, and why it may have written no call sites."""

import re
from functools import lru_cache
from typing import NamedTuple

# The first that matches counts. Apple numbers its releases of clang in its own way.
_FAMILIES = (
    ("gcc", r"^GNU (?!AS\b)\S+ (\d+)"),
    ("rustc", r"rustc version (\d+)"),
    ("swift", r"Swift version (\d+)"),
    ("apple-clang", r"Apple (?:clang|LLVM) version (\d+)"),
    ("clang", r"clang version (\d+)"),
    ("other-llvm", r"(?i)clang|llvm|flang|oneAPI|^zig |^LDC |^julia"),
    ("go", r"^Go cmd/"),
    ("assembler", r"^GNU AS|^NASM|^yasm"),
)
_ON_LLVM = ("rustc", "swift", "apple-clang", "clang", "other-llvm")
_WRITE_NONE = ("rustc", "swift", "go", "assembler")


class Compiler(NamedTuple):
    family: str | None
    version: int | None
    """The major one."""


@lru_cache(maxsize=256)
def compiler_of(producer: str) -> Compiler:
    for family, pattern in _FAMILIES:
        if match := re.search(pattern, producer):
            return Compiler(family, int(match[1][:9]) if match.lastindex else None)
    return Compiler(None, None)


def is_from_llvm(producer: str) -> bool:
    return compiler_of(producer).family in _ON_LLVM


def hides_direct_calls(producer: str) -> bool:
    """Whether GCC was told to call even the functions that it knows through a register."""
    return "-mcmodel=large" in producer or "-mlong-calls" in producer


def producer_name(producer: str) -> str:
    """The compiler and its version, without options or source revision."""
    return re.split(r" -\w| \((?:http|git|\+\+)", producer)[0].strip() or "unknown"


def why_no_sites(producer: str, dwarf_version: int, claims_all: bool) -> str:
    """The likely cause, for a unit that has functions. GCC records its options."""
    family, options = compiler_of(producer).family, producer.split()
    if family in _WRITE_NONE:
        return "writes none"
    if family != "gcc" and claims_all:
        return "found no call to describe"
    if family != "gcc":
        return "probably ran without optimisation (add -O1), or with -gno-call-site-info"
    levels = [option for option in options if option.startswith("-O")]
    if not any(option.startswith("-") for option in options):
        return "probably ran without optimisation (add -O1), or with -g1 or -fno-var-tracking"
    if levels[-1:] in ([], ["-O0"]):
        return "ran without optimisation (add -O1 or -Og)"
    if "-gstrict-dwarf" in options and dwarf_version < 5:
        return f"ran with -gstrict-dwarf, and DWARF {dwarf_version} has none (add -gdwarf-5)"
    for option in ("-g1", "-fno-var-tracking", "-fno-var-tracking-assignments"):
        if option in options:
            return f"ran with {option}, which turns them off"
    return "probably had no call to describe"
