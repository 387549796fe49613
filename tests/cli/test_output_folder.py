"""`--output-dir`, and folders as inputs: no file is lost, exposed or dumped on the terminal."""

import gzip
import os
import resource
import shutil
import stat
import subprocess
import sys

import pytest
from pipelines import ERASED, EVENT, SEARCH, TOMBSTONE, minidump
from support import DEMO, command


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Makes files in a new current folder."""

    def make(contents):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content)

    monkeypatch.chdir(tmp_path)
    return make


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_result_does_not_replace_an_input_that_is_still_to_be_read(files, tmp_path):
    files({"new/a": EVENT, "done/a": TOMBSTONE})
    outcome = command("backtrace", *SEARCH, "--format=same", "--output-dir=done", "new", "done")
    done = contents_of(tmp_path / "done")
    assert (outcome.status, sorted(done)) == (0, ["a", "a-2"])
    assert (done["a"][:3], done["a-2"][:1]) == (b"***", b"{")
    assert all(ERASED in content for content in done.values())


def test_a_result_does_not_replace_an_input_with_its_name(files, tmp_path):
    files({"in/crash": EVENT, "in/crash.txt": TOMBSTONE})
    (tmp_path / "link").symlink_to("in")
    assert command("backtrace", *SEARCH, "--output-dir=link", "in").status == 0
    after = contents_of(tmp_path / "in")
    assert sorted(after) == ["crash", "crash-2.txt", "crash.txt", "crash.txt.txt"]
    assert (after["crash"], after["crash.txt"]) == (EVENT, TOMBSTONE)


def test_a_compressed_input_stays_and_its_result_loses_the_suffix(files, tmp_path):
    files({"in/a.json.gz": gzip.compress(EVENT), "in/b": gzip.compress(EVENT)})
    before = contents_of(tmp_path / "in")
    command("backtrace", *SEARCH, "--format=same", "--output-dir=in", "in")
    after = contents_of(tmp_path / "in")
    assert (ERASED in after.pop("a.json"), ERASED in after.pop("b-2"), after) == (
        True,
        True,
        before,
    )


@pytest.mark.parametrize("folder", ["in", "out"])
@pytest.mark.parametrize("output_format", ["same", "json"])
@pytest.mark.parametrize("mode", [0o600, 0o640], ids=oct)
def test_a_private_report_stays_private(mode, output_format, folder, files, tmp_path):
    files({"in/a": EVENT})
    os.chmod("in/a", mode)
    command("backtrace", *SEARCH, "--format", output_format, "--output-dir", folder, "in")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / folder).iterdir()} == {mode}


def test_a_private_result_stays_private_when_it_is_replaced(files):
    files({"in/a": EVENT, "out/a": b"old"})
    os.chmod("out/a", 0o600)
    command("backtrace", *SEARCH, "--format=same", "--output-dir=out", "in")
    assert stat.S_IMODE(os.stat("out/a").st_mode) == 0o600


@pytest.mark.parametrize("output_format", ["same", "json"])
def test_the_longest_names(output_format, files, tmp_path):
    names = ["a" * 246, "b" * 255, "b" * 254 + "c", "\u20ac" * 85, "c." + "d" * 253]
    files({f"in/{name}": EVENT for name in names})
    outcome = command("backtrace", *SEARCH, "--format", output_format, "--output-dir=out", "in")
    results = contents_of(tmp_path / "out").values()
    assert (outcome.status, [ERASED in result for result in results]) == (0, [True] * 5)


def test_a_result_that_cannot_be_written_costs_no_other(files, tmp_path):
    files({"in/a": EVENT, "in/b": EVENT, "out/keep": b""})
    os.mkdir("out/a")
    outcome = command("backtrace", *SEARCH, "--format=same", "--output-dir=out", "in")
    assert (outcome.status, "out/a: is a directory" in outcome.err) == (2, True)
    assert (sorted(os.listdir("out")), ERASED in (tmp_path / "out/b").read_bytes()) == (
        ["a", "b", "keep"],
        True,
    )


@pytest.mark.parametrize("others", [{}, {"in/z": EVENT}], ids=["alone", "with a report"])
@pytest.mark.parametrize(
    "content", [minidump(), gzip.compress(minidump()), (DEMO / "shop").read_bytes()], ids=len
)
def test_a_dump_in_a_folder_stays_out_of_the_output(content, others, files, tmp_path):
    files({"in/dump": content, **others})
    outcome = command("backtrace", "--format=same", "in")
    assert (outcome.status, outcome.out.encode()) == (2, b"".join(others.values()))
    command("backtrace", "--format=same", "--output-dir=out", "in")
    assert contents_of(tmp_path / "out") == contents_of(tmp_path / "in")


def test_index_fails_when_the_cache_cannot_be_written(tmp_path):
    program = shutil.copy(DEMO / "shop", tmp_path)
    os.utime(program, (0, 0))
    done = subprocess.run(
        [sys.executable, "-m", "callsites", "index", program],
        env=os.environ | {"CALLSITES_CACHE_DIR": str(tmp_path / "cache")},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "could not be written (file too large)" in done.stderr


def test_a_recurring_job_reads_no_earlier_result(files, tmp_path):
    files({"in/a.json": EVENT})
    for _ in range(2):
        assert command("backtrace", "--format=same", "--output-dir=in/done", "in").status == 0
    assert contents_of(tmp_path / "in/done").keys() == {"a.json"}


def test_a_folder_that_is_rewritten_in_place_may_be_empty(tmp_path):
    outcome = command("backtrace", "--format=same", "--output-dir", tmp_path, tmp_path)
    assert (outcome.status, outcome.err) == (0, "")


def test_a_replaced_file_keeps_its_owner(files, tmp_path):
    files({"in/a.json": EVENT})
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown("in/a.json", owner, -1)
    command("backtrace", *SEARCH, "--format=same", "--output-dir=in", "in")
    result = tmp_path / "in/a.json"
    assert (result.stat().st_uid, ERASED in result.read_bytes()) == (owner, True)
