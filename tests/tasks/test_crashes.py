"""Workers that die, and runs that are ended: each costs as little as it can."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from pipelines import ERASED, EVENT, SEARCH, piped
from support import DEMO, FIXTURES, command

from callsites.tasks import units
from callsites.tasks.pool import CrashError, Pool
from callsites.verify import auditing

POISON = EVENT.replace(b"{", b'{"poison": 1, ', 1)


def die(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def fail(*arguments):
    raise KeyError("a fault of ours")


def test_a_task_is_done_again_when_its_worker_is_killed(tmp_path):
    def work(task):
        if task == "once" and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()
        return die() if task == "always" else task.upper()

    with Pool(work, 2) as pool:
        once, always, sound = (pool.submit(task) for task in ("once", "always", "sound"))
        assert (pool.result(once), pool.result(sound)) == ("ONCE", "SOUND")
        with pytest.raises(CrashError):
            pool.result(always)


def test_later_workers_start_with_what_the_first_has_read():
    known = []

    def work(task):
        known.append(task)
        return os.getpid(), known[0]

    with Pool(work, 3, alone_seconds=0) as pool:
        results = [pool.result(ticket) for ticket in [pool.submit(n) for n in range(200)]]
    assert {first for _, first in results} == {0}
    assert len({pid for pid, _ in results}) > 1


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("in_files", [True, False])
def test_a_report_that_crashes_its_process_costs_no_other(in_files, jobs, tmp_path):
    lines = [POISON, EVENT, EVENT, POISON, EVENT]
    for number, content in enumerate(lines if in_files else [b"".join(lines)]):
        (tmp_path / str(number)).write_bytes(content)
    setup = """if 1:
        import ctypes, json
        decode = json.JSONDecoder.raw_decode
        def crash(self, text, idx=0):
            return ctypes.string_at(0) if "poison" in text else decode(self, text, idx)
        json.JSONDecoder.raw_decode = crash
        import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    """
    with piped("--format=same", f"-j{jobs}", tmp_path, setup=setup) as process:
        output, messages = process.communicate()
    fates = [line == POISON or (ERASED in line and "added") for line in output.splitlines(True)]
    assert fates == [True, "added", "added", True, "added"]
    assert (process.returncode, messages.count(b"crashed or was killed")) == (2, 2)


def test_an_internal_error_in_an_event_costs_no_other(tmp_path, monkeypatch):
    decode = json.JSONDecoder.raw_decode

    def choke(self, text, idx=0):
        return fail() if "poison" in text else decode(self, text, idx)

    monkeypatch.setattr(json.JSONDecoder, "raw_decode", choke)
    (tmp_path / "in").write_bytes(EVENT + POISON + EVENT)
    outcome = command("backtrace", *SEARCH, "--format=same", tmp_path / "in")
    assert [ERASED.decode() in line for line in outcome.out.splitlines()] == [True, False, True]
    assert (outcome.status, "in:2: internal error (KeyError" in outcome.err) == (2, True)


@pytest.mark.parametrize(("fault", "is_folder"), [(die, False), (fail, False), (fail, True)])
def test_a_binary_that_breaks_verify_costs_no_other(fault, is_folder, tmp_path, monkeypatch):
    paths = [shutil.copy(DEMO / "shop", tmp_path / name) for name in "abc"]
    require = auditing.require_dwarf
    monkeypatch.setattr(
        auditing, "require_dwarf", lambda path, i: fault() if path[-1] == "b" else require(path, i)
    )
    outcome = command("verify", "--format=json", *([tmp_path] if is_folder else paths))
    assert [(each["input"][-1], "error" in each) for each in outcome.objects] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]
    assert outcome.status == 2


def test_a_killed_worker_of_verify_is_no_finding(tmp_path, monkeypatch):
    options = ["verify", "-j2", FIXTURES / "elf-x86_64-gcc-dwarf5/situations"]
    expected, audit, main = command(*options), auditing._audit_unit, os.getpid()

    def die_once(*arguments):
        if os.getpid() != main and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()
        return audit(*arguments)

    monkeypatch.setattr(units, "_WORTH_SHARING_BYTES", 0)
    monkeypatch.setattr(auditing, "_audit_unit", die_once)
    assert (command(*options), (tmp_path / "died").exists()) == (expected, True)
    monkeypatch.setattr(auditing, "_audit_unit", die)
    outcome = command(*options)
    assert (outcome.status, "crashed or was killed" in outcome.err) == (2, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_command(number, tmp_path):
    """Workers share its output, so that ends only when the last of them has."""
    (tmp_path / "in").write_bytes(EVENT * 20_000)
    with piped("--format=same", "-j3", tmp_path / "in") as process:
        for _ in range(100):
            process.stdout.read(1 << 16)
        process.send_signal(number)
        messages = process.communicate(timeout=30)[1]
    assert (b"Traceback" in messages, process.returncode in (-9, 143)) == (False, True)


@pytest.mark.needs("python:distributed")
def test_a_dead_scheduler_loses_no_result(tmp_path):
    serve = """if 1:
        import time
        from distributed import LocalCluster
        options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
        cluster = LocalCluster(n_workers=1, processes=False, **options)
        print(cluster.scheduler_address, flush=True)
        time.sleep(100)
    """
    (tmp_path / "in").write_bytes(EVENT * 4000)
    with subprocess.Popen([sys.executable, "-c", serve], stdout=subprocess.PIPE) as cluster:
        try:
            address = cluster.stdout.readline().decode().strip()
            with piped("--format=same", "--scheduler", address, tmp_path / "in") as process:
                first = process.stdout.read(100)
                cluster.kill()
                output, messages = process.communicate(timeout=60)
        finally:
            cluster.kill()
    assert (process.returncode, (first + output).count(ERASED)) == (0, 4000)
    assert (b"scheduler went away" in messages, b"Traceback" in messages) == (True, False)
