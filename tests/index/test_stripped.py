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


def share_listed(archive, member, folder, their_options, our_options=()):
    library = zipfile.ZipFile(ANDROID / archive).extract(member, folder)
    expected = calls_by_llvm(library, *their_options)
    calls, _ = dumped_calls(f"{ANDROID / archive}!/{member}", *our_options)
    assert len(expected) > 10_000
    return len(calls & expected) / len(expected)


@needs_mobile
def test_thumb_from_the_ndk(tmp_path):
    member = "jni/armeabi-v7a/libhermes.so"
    assert share_listed("hermes-release.aar", member, tmp_path, ["--triple=thumbv7a"]) >= 0.99


@needs_mobile
def test_arm64_from_the_ndk_without_unwind_tables(tmp_path):
    """Both tools take long over all of it, so they list one megabyte."""
    member = "jni/arm64-v8a/libNativeScript.so"
    theirs = ["--start-address=0xe00000", "--stop-address=0xf00000"]
    ours = ["--function=libNativeScript.so+0xe?????", "--function=v8::*"]  # Some are exported.
    assert share_listed("nativescript-optimized.aar", member, tmp_path, theirs, ours) >= 0.99
