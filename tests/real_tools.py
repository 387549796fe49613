"""Running the tools that print stacks, and reading what they print."""

import subprocess

import pytest
from support import command
from truth.building import LLVM
from truth.crashing import PEER_ENVIRONMENT

from callsites import Session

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
