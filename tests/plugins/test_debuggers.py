"""`bt` in GDB and LLDB, with our scripts loaded."""

import os
import re
import subprocess
import sys

import pytest
from support import ROOT, build_case, command
from truth.building import LLVM, run
from truth.crashing import crash

from callsites.plugins.scripts.callsites_client import TailCalls

GDB18 = ROOT / ".venv/gdb18/bin/gdb"
LLDB = LLVM / "lldb"
SOURCE = """
#define KEEP __attribute__((noipa))
volatile int count; int *volatile nowhere;
KEEP int sink(int n) { if (n == 1) *nowhere = 1; return count += n; }
KEEP int relay(int n) { return sink(n); }
static inline int inner(int n) { count++; return relay(n); }
KEEP int gate(int n) { return inner(n); }
KEEP int decoy(int n) { return sink(n + 2); }
int (*volatile chosen)(int) = gate, (*volatile other)(int) = decoy;
KEEP int work(int (*function)(int), int n) { return function(n) + function(n + 7); }
int main(int n, char **words) { return work(chosen, n) == 5; }
"""
"""Neither debugger follows the call in `work`, and only its registers tell where that went."""


def debuggers(*paths):
    marked = [pytest.param(path, marks=pytest.mark.needs(path, "cores")) for path in paths]
    return pytest.mark.parametrize(
        "debugger", marked, ids=lambda path: str(path).split("/")[-3:][0]
    )


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debugged")
    (folder / "prog.c").write_text(SOURCE)
    run("gcc", "-O2", "-g", "prog.c", "-o", "prog", cwd=folder)
    return folder / "prog"


@pytest.fixture
def session(tmp_path):
    """Runs a debugger's commands with our script loaded, and `server` as `callsites`."""

    def printed(
        debugger, program, core, *commands, server=f'exec {sys.executable} -m callsites "$@"'
    ):
        kind = "lldb" if debugger == LLDB else "gdb"
        # A copy finds no installation beside itself.
        script = command("plugin", kind).out.strip()
        run("cp", script, os.path.join(os.path.dirname(script), "callsites_client.py"), tmp_path)
        script = tmp_path / os.path.basename(script)
        (tmp_path / "callsites").write_text(f"#!/bin/sh\necho >> {tmp_path}/starts\n{server}\n")
        (tmp_path / "callsites").chmod(0o755)
        if kind == "gdb":
            words = ["-nx", "-batch", "-x", script, program, *filter(None, [core])]
        else:
            words = ["-x", "-b", "-O", f"command script import {script}", program]
            words += ["-c", core] if core else []
        words += [word for each in commands for word in ("-ex" if kind == "gdb" else "-o", each)]
        paths = [
            os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path
        ]
        settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": ":".join(paths)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(
            [debugger, *words], env=os.environ | settings, timeout=60, text=True, **pipes
        )
        assert done.returncode == 0, done.stdout
        return done.stdout

    return printed


def added(text):
    rows = re.sub(r"Stepped out past: .*", "", text)
    return re.findall(r"(\w+) \[(?:inlined in )?tail call\]", rows)


@debuggers("gdb", GDB18, LLDB)
def test_a_core(debugger, program, session, tmp_path):
    core, _ = crash(tmp_path / "run", program)
    text = session(debugger, program, core, "bt", "bt")
    assert added(text) == ["relay", "inner", "gate"] * 2
    assert re.search(
        r"\bsink ?\(.*\n.*relay .*prog.c:5.*\n.*\n.*gate .*prog.c:7.*\n.*\bwork ?\(", text
    )
    assert (tmp_path / "starts").read_text() == "\n"


@debuggers(GDB18, LLDB)
def test_a_running_program_can_still_be_stepped(debugger, program, session):
    text = session(
        debugger, program, None, "b sink", "run 2", "bt", "finish", "bt", "continue", "bt"
    )
    assert added(text) == ["relay", "inner", "gate"] * 2
    assert re.search(r"#0:? .*\bwork ?\(", text)
    assert re.search(r"\bsink ?\(n=(?:n@entry=)?9\)", text)


@debuggers(GDB18, LLDB)
def test_a_false_guess_is_dropped(debugger, session, tmp_path):
    """Only `decoy` has DWARF for its jump, so both debuggers take it for the way to `sink`."""
    program = build_case("assembly-path", tmp_path / "case")
    core, _ = crash(tmp_path / "run", program)
    assert "decoy" in session(debugger, program, core, "bt", server="exit 1")
    text = session(debugger, program, core, "bt")
    assert "decoy" not in text
    assert "dispatch" in added(text)


@debuggers(GDB18, LLDB)
def test_without_the_server_bt_works_as_before(debugger, program, session, tmp_path):
    core, _ = crash(tmp_path / "run", program)
    text = session(debugger, program, core, "bt", server="echo nonsense")
    assert re.search(r"#0.*\bsink ?\(.*\n.*#1.*\bwork ?\(", text)
    assert "no frames were added" in text


@debuggers(LLDB)
def test_lldb_shows_the_changed_stack_before_the_next_command(debugger, session, tmp_path):
    """Its thread for events would otherwise race `bt`, and on this stack often hang both."""
    program = build_case("split-stack", tmp_path / "case")
    core, _ = crash(tmp_path / "run", program)
    before, _, after = session(debugger, program, core, "bt").partition("(lldb) bt")
    assert (before.count("stop reason"), after.count("stop reason")) == (1, 1)


@debuggers(GDB18)
def test_a_frame_that_gdb_has_under_another_name_keeps_its_number(debugger, session, tmp_path):
    (tmp_path / "prog.cc").write_text(
        "template <class T> struct Box {};\n#define relay relay_of<Box<Box<int>>>\n"
        "#define KEEP __attribute__((noipa))\nint *volatile nowhere;\n"
        "KEEP int sink(int n) { return *nowhere = n; }\n"
        "template <class T> KEEP int relay_of(int n) { return sink(n + 1); }\n"
        "int main(int n, char **) { return relay(n) + 1; }\n"
    )
    run("gcc", "-O2", "-g", "prog.cc", "-o", "prog", cwd=tmp_path)
    text = session(debugger, tmp_path / "prog", None, "run", "bt")
    assert re.search(r"#1 .* relay_of<.*> \[tail call\] \(n=", text)


def test_frames_are_added_again_where_two_walks_meet():
    ours = [(1, ["a"]), (2, []), (3, ["b"]), (4, ["c"]), (3, ["b"]), (4, ["d"]), (3, [])]
    tail_calls = TailCalls([{"pc": pc, "tail_calls": calls} for pc, calls in ours])
    assert [tail_calls.before(pc) for pc in (1, 99, 3, 4, 3)] == [[], [], [], ["b"], []]
