"""Code without symbols: what is listed of it, and what is proven through it."""

import re
import zipfile

import pytest
from mobile import ANDROID, needs_mobile
from support import command, frames_of, replay, with_tools
from truth.building import LLVM, Toolchain, build_situations, run

from callsites import Session

NO_TABLES = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
THUMB = ("-mthumb", "-funwind-tables")
BUILDS = [
    *(
        with_tools(Toolchain(compiler, "arm", 0), flags, id=f"{compiler} {flags[0]}")
        for compiler in ("gcc", "clang")
        for flags in (THUMB, ("-marm", "-funwind-tables"))
    ),
    *(with_tools(Toolchain("clang", arch, 0), NO_TABLES) for arch in ("arm", "arm64", "x86_64")),
]

pytestmark = pytest.mark.needs(LLVM / "llvm-objdump")


def calls_by_llvm(path, *options):
    listing = run(LLVM / "llvm-objdump", "-d", "-j.text", "--no-show-raw-insn", *options, path)
    return {int(at, 16) for at in re.findall(r"^ +(\w+):\s+(?:callq?|bl|blr|blx)\s", listing, re.M)}


def dumped_calls(path, *options):
    outcome = command("dump", "--format=json", *options, path)
    sites = outcome.objects[0]["call_sites"]
    return {int(site["address"], 16) for site in sites if site["kind"] == "call"}, outcome.err


@pytest.mark.parametrize(("toolchain", "flags"), BUILDS)
def test_every_call_is_listed_and_no_frame_is_false(toolchain, flags, tmp_path):
    recording = build_situations(toolchain, tmp_path, flags)
    expected = calls_by_llvm(tmp_path / "situations")
    run(LLVM / "llvm-strip", tmp_path / "situations", tmp_path / "libchain.so")
    calls, notices = dumped_calls(tmp_path / "situations")
    assert calls >= expected
    assert "are guessed" in notices
    session = Session()
    replay(recording, session)
    frames = [f for sample in recording["landmarks"] for f in frames_of(session, recording, sample)]
    proven = [frame for frame in frames if frame.kind == "tail_call"]
    assert flags == NO_TABLES or len(proven) >= 5


def test_bytes_that_do_not_decode_are_told_of(tmp_path):
    (tmp_path / "a.s").write_text("call 1f; ret; .byte 6; 1: call 1b; ret\n")
    run("gcc", "-nostdlib", "-shared", "-s", tmp_path / "a.s", "-o", tmp_path / "a.so")
    calls, notices = dumped_calls(tmp_path / "a.so")
    assert len(calls) == 2
    assert "any calls there are not listed" in notices


@needs_mobile
@pytest.mark.parametrize(
    ("archive", "member", "options"),
    [
        ("hermes-release.aar", "jni/armeabi-v7a/libhermes.so", ["--triple=thumbv7a"]),
        ("nativescript-optimized.aar", "jni/arm64-v8a/libNativeScript.so", []),
    ],
    ids=["thumb", "arm64"],
)
def test_libraries_from_the_ndk(archive, member, options, tmp_path):
    """llvm-objdump is slow, so it gives only the calls of two megabytes."""
    library = zipfile.ZipFile(ANDROID / archive).extract(member, tmp_path)
    expected = calls_by_llvm(
        library,
        *options,
        *(["--start-address=0xa00000", "--stop-address=0xc00000"] if not options else []),
    )
    calls, _ = dumped_calls(f"{ANDROID / archive}!/{member}")
    assert len(calls & expected) >= 0.99 * len(expected) > 10_000
