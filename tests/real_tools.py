"""Running the tools that print stacks, and reading what they print."""

import subprocess

import pytest
from support import command
from truth.building import LLVM, Toolchain
from truth.crashing import PEER_ENVIRONMENT

from callsites import Session

KEEP = "#define KEEP __attribute__((noipa))\nvolatile int count; int *volatile nowhere;\n"
with_debuggers = pytest.mark.needs("cores", "gdb", "eu-stack", LLVM / "lldb")


def printed(*words, typed=None):
    words = [*PEER_ENVIRONMENT, *map(str, words)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(words, input=typed, timeout=50, **pipes).stdout


def threads(report, *paths):
    return Session(paths).backtrace_report(report).threads


def grouped(report, program, folder):
    (folder / "report").write_bytes(report)
    groups = command("group", "--format=json", "-d", program, folder / "report").objects
    return [(each["count"], each["title"]) for each in groups]


def built(folder, source, *flags, name="prog"):
    (folder / f"{name}.c").write_text(KEEP + source)
    Toolchain("gcc").compile(folder, f"{name}.c", *flags, "-o", name)
    return folder / name
