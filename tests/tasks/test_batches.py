"""Many reports at once: here, on several cores, and on a cluster."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import DEMO, FIXTURES, command
from truth.building import run

from callsites.tasks import batches

EVENT = json.dumps(json.loads((DEMO / "crash.json").read_text()))
CALLSITES = [sys.executable, "-m", "callsites"]


def events(count):
    return [f'{{"event_id": "{n}", {EVENT[1:]}\n' for n in range(count)]


@pytest.mark.parametrize("jobs", [1, 2])
def test_json_lines_keep_their_order_and_their_bad_lines(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_ALONE_SECONDS", 0)
    lines = events(600)
    lines[3], lines[500] = lines[3][:90] + "\n", "not JSON\n"
    (tmp_path / "in").write_text("".join(lines))
    outcome = command("backtrace", "--format=same", "-j", jobs, "-d", DEMO, tmp_path / "in")
    output = outcome.out.splitlines(True)
    assert (outcome.status, output[3], output[500]) == (2, lines[3], lines[500])
    assert "in:4: its JSON" in outcome.err
    assert "in:501: it is not JSON" in outcome.err
    good = [(n, line) for n, line in enumerate(output) if n not in (3, 500)]
    assert all(json.loads(line)["event_id"] == str(n) and "checkout" in line for n, line in good)
    assert len(command("backtrace", "--format=json", "-d", DEMO, tmp_path / "in").objects) == 600


def test_a_folder_into_a_folder(tmp_path):
    for name, text in {"a/x.json": EVENT, "b/x.json": EVENT, "b/bad": "\xff junk"}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    options = ["--format=same", "-d", DEMO, "--output-dir", tmp_path / "out"]
    outcome = command("backtrace", *options, tmp_path / "in")
    assert (outcome.status, outcome.out) == (2, "")
    assert "bad: no stack was found" in outcome.err
    assert (tmp_path / "out/b/bad").read_text() == "\xff junk"
    assert all("checkout" in (tmp_path / f"out/{side}/x.json").read_text() for side in "ab")
    command("backtrace", *options, tmp_path / "in/a/x.json", tmp_path / "in/b/x.json")
    assert sorted(os.listdir(tmp_path / "out")) == ["a", "b", "x-2.json", "x.json"]


def test_a_log_passes_through_as_it_arrives():
    words = [*CALLSITES, "backtrace", "--format=same", "-"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        for line in (b"the first line of a log\n", b"caf\xe9\n"):
            run.stdin.write(line)
            assert run.stdout.readline() == line
    assert run.returncode == 0


@pytest.fixture
def cluster():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    with LocalCluster(n_workers=2, **options) as running, running.get_client() as client:
        yield client


@pytest.mark.needs("python:distributed")
def test_a_cluster_loses_no_report_with_a_worker(cluster, tmp_path):
    (tmp_path / "in").write_text("".join(events(6000)))
    options = ["backtrace", "--format=same", "-d", DEMO, tmp_path / "in"]
    victim = next(iter(cluster.run(os.getpid).values()))
    words = [*CALLSITES, *options, "--scheduler", cluster.scheduler.address]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as run:
        first = run.stdout.readline()
        os.kill(victim, signal.SIGKILL)
        output = first + run.stdout.read()
    assert (run.returncode, output) == (0, command(*options).out)
    while len(cluster.nthreads()) < 2:
        time.sleep(0.1)
    assert cluster.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 10


@pytest.mark.needs("python:distributed")
def test_verify_on_a_cluster(cluster):
    options = ["verify", "--format=json", FIXTURES]
    assert command(*options, "--scheduler", cluster.scheduler.address) == command(*options)


@pytest.mark.needs("gcc")
def test_a_worker_in_which_openmp_has_started_threads_is_not_cloned(tmp_path):
    """drgn uses it, and a forked copy of its pool of threads waits for ever."""
    (tmp_path / "team.c").write_text(
        "int team(void) { int n = 0;\n#pragma omp parallel num_threads(2) reduction(+:n)\n"
        "n++; return n; }"
    )
    run("gcc", "-fopenmp", "-shared", "-fPIC", tmp_path / "team.c", "-o", tmp_path / "team.so")
    script = f"""
import ctypes, time
from callsites.tasks.pool import Pool
with Pool(lambda task: ctypes.CDLL({str(tmp_path / "team.so")!r}).team(), 2, 0.5) as pool:
    print(pool.result(pool.submit(0)))
    tickets = [pool.submit(n) for n in range(4)]
    time.sleep(0.6)
    tickets += [pool.submit(n) for n in range(4)]
    print(*map(pool.result, tickets))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=30)
    assert done.stdout == b"2\n2 2 2 2 2 2 2 2\n"
