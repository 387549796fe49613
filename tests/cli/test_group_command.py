"""`callsites group`, and the short ways to ask for a backtrace."""

import gzip
import json
import subprocess
import sys

import pytest
from support import DEMO, ROOT, command

from callsites import group_crashes, to_json

PROGRAM, CORE = (ROOT / "testdata" / "crash" / name for name in ("shop", "core.gz"))
EVENT = json.dumps(json.loads((DEMO / "crash.json").read_text()))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "a.jsonl").write_text(f"{EVENT.replace('SIGSEGV', 'SIGBUS')}\n{EVENT}\n{EVENT}\n")
    (tmp_path / "b.json").write_text(EVENT[:-30])
    (tmp_path / "c.json").write_text(EVENT)
    return tmp_path


def test_the_largest_group_comes_first_and_a_bad_input_stops_nothing(folder):
    outcome = command("group", "--format=json", "-d", DEMO, folder)
    names = [[name.removeprefix(f"{folder}/") for name in g["inputs"]] for g in outcome.objects]
    assert names == [["a.jsonl:2", "a.jsonl:3", "c.json"], ["a.jsonl"]]
    assert [group["count"] for group in outcome.objects] == [3, 1]
    assert (outcome.status, outcome.err.count("b.json")) == (2, 1)


def test_the_api_gives_what_the_command_prints(folder):
    steps = []
    grouping = group_crashes(folder, DEMO, jobs=2, progress=lambda *step: steps.append(step))
    printed = command("group", "--format=json", "-d", DEMO, folder).objects
    assert [to_json(group) for group in grouping.groups] == printed
    assert [error.path for error in grouping.errors] == [str(folder / "b.json")]
    assert steps[-1] == (3, 3)


@pytest.mark.needs("python:distributed")
def test_a_cluster_gives_the_same_groups(folder):
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        shared = group_crashes(folder, DEMO, scheduler=cluster.scheduler_address)
    assert shared.groups == group_crashes(folder, DEMO).groups
    assert (len(shared.errors), shared.notices) == (1, group_crashes(folder, DEMO).notices)


@pytest.mark.parametrize(
    "arguments",
    [(PROGRAM, CORE), (CORE, PROGRAM), ("backtrace", PROGRAM, CORE), ("-d", PROGRAM, CORE)],
)
def test_short_forms(arguments):
    assert command(*arguments) == command("backtrace", "--exe", PROGRAM, CORE)
    assert command(*arguments).out.startswith("Null pointer dereference\n")


def test_threads_and_frames_can_be_picked():
    (result,) = command(
        PROGRAM, CORE, "--format=json", "--max-frames=2", "--thread=crashed"
    ).objects
    (thread,) = result["threads"]
    assert [frame["function"] for frame in thread["frames"] if "function" in frame] == [
        "store",
        "book",
    ]
    assert thread["omitted_frames"] == 4
    assert "... and 4 more frames" in command(PROGRAM, CORE, "--max-frames=2").out
    assert "no thread matches" in command(PROGRAM, CORE, "--thread=worker-*").err


def test_each_leak_of_a_report_is_counted(tmp_path):
    leaks = [
        f"Direct leak of 7 byte(s) in 1 object(s) allocated from:\n"
        f"    #0 0x7f2c7b2b89cf in malloc asan.cpp:69\n    #1 0x556967d9d60d in {name} a.c:1\n\n"
        for name in ("load", "save")
    ]
    heading = "==1==ERROR: LeakSanitizer: detected memory leaks\n\n"
    (tmp_path / "both.log").write_text(heading + "".join(leaks))
    (tmp_path / "one.log").write_text(heading + leaks[1])
    found = [(group.count, group.title) for group in group_crashes([tmp_path]).groups]
    assert found == [(2, "memory leak in save"), (1, "memory leak in load")]


def test_memory_does_not_grow_with_the_number_of_cores(tmp_path):
    # A process inherits the peak of its parent, so a small one stands between.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], capture_output=True, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    (core := tmp_path / "core").write_bytes(gzip.decompress(CORE.read_bytes()))

    def peak(count):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.core").hardlink_to(core)
        words = [sys.executable, "-m", "callsites", "group", "-j1", "-d", PROGRAM, folder]
        return int(subprocess.check_output([sys.executable, "-c", measure, *words]))

    assert peak(400) < 1.3 * peak(4)


def test_grouping_does_not_hang_on_a_lock_that_another_thread_holds():
    """The other thread stands still in the middle of an import that the workers need."""
    script = f"""
import sys, threading, callsites
class Stalling:
    def find_spec(self, name, *rest):
        if name == "callsites.backtrace.dump.job":
            self.spec = machinery.PathFinder.find_spec(name, *rest)
            self.spec.loader.exec_module = lambda module: (stalled.set(), threading.Event().wait())
            return self.spec
from importlib import import_module, machinery
stalled = threading.Event()
sys.meta_path.insert(0, Stalling())
threading.Thread(target=import_module, args=["callsites.backtrace.dump.job"], daemon=True).start()
stalled.wait()
(group,) = callsites.group_crashes([{str(CORE)!r}] * 2, [{str(PROGRAM)!r}], jobs=2).groups
print(group.count, group.title)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=50)
    assert done.stdout == b"2 null pointer dereference in store\n"
