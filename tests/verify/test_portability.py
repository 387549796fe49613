"""The portability rules, held to the debuggers: each fires just where its debugger fails."""

import re
import subprocess

import pytest
from truth.building import PROGRAMS, run

from callsites import Session

DEBUGGERS = {
    "ignored-by-gdb": ["gdb", "-nx", "-batch", "-ex=run", "-ex=bt"],
    "ignored-by-lldb": ["lldb-22", "-x", "-b", "-o", "run", "-k", "bt 5", "-k", "quit"],
}
# `DW_OP_breg3 64` becomes `DW_OP_breg3 8, DW_OP_deref`, of the same length and callee.
WITH_DEREFERENCE = (r"(# DW_AT_call_target\n\s*\.byte\s+115\n).*\n", r"\1.byte 8, 6\n")
ONLY_SOURCE_CALLS = (r"0x7a(\s+# \(DW_AT_call_all_calls)", r"0x7b\1")
# The compiler, an edit to its output, what a backtrace should show, and whether it does.
CASES = {
    "a target in a register": ("gcc -DTHROUGH_REGISTER", None, "=77", True),
    "no origin and no target": ("gcc -DTHROUGH_MEMORY", None, "=77", False),
    "no dereference": ("clang-22 -DTHROUGH_MEMORY", None, "=77", False),
    "a dereference": ("clang-22 -DTHROUGH_MEMORY", WITH_DEREFERENCE, "=77", True),
    "all calls": ("gcc", None, r"(#2 |#2:).*drive", True),
    "all source calls": ("gcc", ONLY_SOURCE_CALLS, r"(#2 |#2:).*drive", False),
}


@pytest.mark.needs("gdb", "lldb-22", "clang-22")
@pytest.mark.parametrize("case", CASES)
def test_a_rule_fires_where_its_debugger_fails(case, tmp_path):
    compiler, edit, wanted, works = CASES[case]
    source, program = PROGRAMS / "values" / "portable.c", tmp_path / "program"
    text = run(*compiler.split(), "-O2", "-g", "-dA", "-S", source, "-o", "-")
    if edit:
        text, count = re.subn(*edit, text)
        assert count
    (tmp_path / "edited.s").write_text(text)
    run(compiler.split()[0], tmp_path / "edited.s", "-o", program)
    (audit,) = Session().verify(program, select="portability")
    for rule, debugger in DEBUGGERS.items():
        out = subprocess.run([*debugger, program], capture_output=True, text=True).stdout
        assert "sink" in out
        fires = any(f.rule == rule and f.function == "drive" for f in audit.findings)
        assert (rule, bool(re.search(wanted, out)), fires) == (rule, works, not works)
