"""Input that is damaged or made to hurt, and runs that are cut off."""

import io
import json
import os
import resource
import signal
import struct
import subprocess
import sys
import zlib

import pytest
from elftools.elf.elffile import ELFFile
from fuzz import run_seeded
from fuzz_targets import all_targets
from mobile import needs_mobile
from support import DEMO, command
from truth.building import Toolchain, run

from callsites import InputError, Module, Session

CALLSITES = [sys.executable, "-m", "callsites"]
EVENT = json.dumps(json.loads((DEMO / "crash.json").read_text()))
COUNTS = {"elf": 40, "mach-o": 40, "objects": 60, "zips": 60, "reports": 1000, "cache": 20}
COUNTS |= dict.fromkeys(["expressions", "cfi", "gcinfo", "baseline", "logs"], 1000)
COUNTS |= dict.fromkeys(["packed-relocations", "exidx"], 1000)


@pytest.mark.parametrize("name", COUNTS)
def test_seeded_damage(name, tmp_path):
    assert run_seeded(all_targets(tmp_path)[name], COUNTS[name]) == (COUNTS[name], [])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("objective-c", marks=needs_mobile),
        pytest.param("android", marks=pytest.mark.needs(*Toolchain("clang", "arm").tools)),
    ],
)
def test_seeded_damage_to_mobile_binaries(name, tmp_path):
    assert run_seeded(all_targets(tmp_path)[name], 10) == (10, [])


def test_a_damaged_comment_section_stops_nothing(tmp_path):
    program = tmp_path / "shop"
    data = bytearray((DEMO / "shop").read_bytes())
    elf = ELFFile(io.BytesIO(data))
    flags = elf["e_shoff"] + elf.get_section_index(".comment") * elf["e_shentsize"] + 8
    data[flags + 1] |= 0x08  # SHF_COMPRESSED
    program.write_bytes(data)
    assert command("dump", program).status == 0


def test_paths_to_pipes_devices_and_other_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "secret").write_text("password")
    for path in (tmp_path / "pipe", "/dev/zero", tmp_path / "secret", "a\0b", "/" + "x" * 5000):
        result = Session().backtrace([0x1000], [Module(path, 0, 0x2000)])
        assert "password" not in repr(result)
        assert result.threads[0].frames[0].function is None


def test_confinement(tmp_path):
    (tmp_path / "allowed").mkdir()
    (tmp_path / "allowed/shop").symlink_to(DEMO / "shop")
    (tmp_path / "event").write_text(EVENT.replace("/app/shop", str(DEMO / "shop")))
    options = ["backtrace", tmp_path / "event", "-d", tmp_path / "allowed"]
    assert "checkout" in command(*options).out
    assert "checkout" not in command(*options, "--confine").out
    assert f"--confine rules out {DEMO / 'shop'}" in command(*options, "--confine").err
    assert "checkout" in command(*options, "--confine", "-d", DEMO).out


@pytest.mark.parametrize(
    "line",
    [
        "#0 " * 20_000,
        "#1  a (" * 9000,
        "0x1 " * 16_000,
        "1 a 0x00000000 b " * 3500,
        "(" * 60_000 + ")",
        " " * 60_000 + "a)",
        "#0 0x1 in " + "a<" * 30_000,
        "frame #0: 0x1 " * 4000,
        "a(+0x1)" * 9000,
        "x" * 10**7,
        "#1 0x1 in a" + " " * 60_000 + "b",
        "#1  0x0000000000000001 " + "a (b + " * 9000,
        "\t1 a" + " (a" * 20_000 + "))",
        "frame #1: 0x1 a`" + " [opt]" * 10_000 + "a",
        "#01 pc 00000001 a" + " (" * 30_000,
    ],
    ids=lambda line: line[:8],
)
def test_very_long_lines(line):
    """They take minutes if any pattern backtracks."""
    text = f"    #0 0x1234 in f a.c:1\n{line}\n".encode() * 5
    assert Session().rewrite_report(text) == text


@pytest.mark.parametrize("opening", ['{"a":', '{"a":['])
def test_very_deep_json(opening):
    with pytest.raises(InputError, match="too deep"):
        Session().backtrace_report(opening.encode() * 200_000)


@pytest.mark.needs("objcopy")
def test_a_section_that_inflates_a_thousandfold(tmp_path):
    size = 1 << 26
    (tmp_path / "bomb").write_bytes(
        b"ZLIB" + struct.pack(">Q", size) + zlib.compress(bytes(size), 9)
    )
    options = ["-R", ".debug_info", "--add-section", ".zdebug_infx=bomb", DEMO / "shop", "shop"]
    run("objcopy", *options, cwd=tmp_path)
    (tmp_path / "shop").write_bytes((tmp_path / "shop").read_bytes().replace(b"_infx", b"_info"))
    outcome = command("backtrace", "-d", tmp_path, DEMO / "crash.json")
    assert ("over the limit" in outcome.err, "checkout" in outcome.out) == (True, True)


def test_a_dense_graph_of_tail_calls(tmp_path):
    count = 700
    jumps = "".join(f"jz f{n}\n" for n in range(count))
    bodies = "".join(f".type f{n},@function\nf{n}:\n{jumps}ret\n" for n in range(count))
    (tmp_path / "a.s").write_text(f".type top,@function\ntop: call f0\nret\n{bodies}")
    Toolchain("gcc", dwarf=0).compile(tmp_path, "-shared", "-nostdlib", "a.s", "-o", "a.so")
    places = {
        row.split()[2]: int(row.split()[0], 16) for row in run("nm", tmp_path / "a.so").splitlines()
    }
    result = Session().backtrace([places["f9"], places["top"] + 5], [Module(tmp_path / "a.so")])
    assert result.threads[0].frames[1].reason == "the search is over the limit"


def batch(folder, *options, **settings):
    (folder / "in").write_text(f"{EVENT}\n" * 20_000)
    words = [*CALLSITES, "backtrace", "--format=same", "-d", DEMO, folder / "in", *options]
    settings = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "start_new_session": True,
        **settings,
    }
    return subprocess.Popen(words, **settings)


def test_ctrl_c(tmp_path):
    with batch(
        tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.stdout.read(3_000_000)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_a_closed_pipe(tmp_path):
    with batch(tmp_path) as process:
        process.stdout.read(3_000_000)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.needs("/dev/full")
def test_a_full_disk(tmp_path):
    with open("/dev/full", "wb") as full, batch(tmp_path, stdout=full) as process:
        assert (b"No space left" in process.stderr.read(), process.wait()) == (True, 2)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/in").write_text("before")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with batch(tmp_path, "--output-dir", tmp_path / "out", preexec_fn=limit) as process:
        assert (b"out/in: file too large" in process.stderr.read(), process.wait()) == (True, 2)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["before"]


def test_a_kill_in_the_middle_of_a_write(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/in").write_text("before")
    with batch(tmp_path, "--output-dir", tmp_path / "out") as process:
        while len(os.listdir(tmp_path / "out")) < 2:
            assert process.poll() is None
        os.killpg(process.pid, signal.SIGKILL)
    assert (tmp_path / "out/in").read_text() == "before"


def test_the_version_says_whether_it_is_compiled():
    from callsites.dwarf import outline

    expected = "(not compiled)" if outline.__file__.endswith(".py") else "(compiled)"
    assert expected in run(*CALLSITES, "--version")
