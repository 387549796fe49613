"""Binaries inside zip archives and Apple's bundles, and files in formats that we do not read."""

import os
import re
import shutil
import struct
import zipfile

import pytest
from mobile import framework, needs_mobile
from support import command
from truth.building import run

from callsites.debugfiles import folders
from callsites.model import limits

SOURCE = """
#define KEEP __attribute__((noinline, visibility("hidden")))
volatile int *ledger;
KEEP int store(int n) { *ledger = n; return n; }
KEEP int book(int n) { return store(n + 1); }
int enter(int n) { return book(n * 3) + 1; }
"""
BUILD_ID = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A library in the forms that Gradle makes of it, and a tombstone of it."""
    folder = tmp_path_factory.mktemp("library")
    (folder / "shop.c").write_text(SOURCE)
    flags = ["-O2", "-g", "-shared", "-fPIC", f"-Wl,--build-id=0x{BUILD_ID}"]
    run("gcc", *flags, "shop.c", "-o", "full", cwd=folder)
    run("objcopy", "--strip-all", "full", "stripped", cwd=folder)
    run("objcopy", "--only-keep-debug", "full", "dbg", cwd=folder)
    run("objcopy", "--strip-debug", "full", "sym", cwd=folder)
    listing = run("objdump", "-d", folder / "full")
    store = int(re.search(r"(\w+) <store>:", listing)[1], 16)
    call = int(re.search(r"(\w+):.*call.*<book>", listing)[1], 16)
    place = f"/data/app/shop/base.apk!libshop.so (BuildId: {BUILD_ID})"
    rows = [f"  #0{n} pc {at:016x}  {place}\n" for n, at in enumerate((store, call + 4))]
    (folder / "tombstone").write_text("".join(rows))
    return folder


def pack(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, bytes) else content.read_bytes())
    return path


def backtrace(built, *places, options=()):
    searched = [word for place in places for word in ("-d", place)]
    return command("backtrace", *searched, *options, built / "tombstone")


def names(outcome):
    return re.findall(r"^#\d+ +(\S+)", outcome.out, re.M)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("options", [[], ["--no-cache"], ["--confine"]])
@pytest.mark.parametrize("symbols", ["dbg", "sym"])
def test_an_app_and_its_symbols(built, tmp_path, method, options, symbols):
    app = pack(tmp_path / "app.apk", {"lib/x86_64/libshop.so": built / "stripped"}, method)
    zipped = pack(tmp_path / "symbols.zip", {f"x86_64/libshop.so.{symbols}": built / symbols})
    for places in ([app, zipped], [zipped, app], [tmp_path]):
        assert names(backtrace(built, *places, options=options)) == ["store", "book", "enter"]
    assert sorted(os.listdir(tmp_path)) == ["app.apk", "symbols.zip"]


def test_debug_files_that_an_archive_lacks_get_no_notice(built, tmp_path):
    app = pack(tmp_path / "app.apk", {"libshop.so": built / "stripped"})
    assert "was not used" not in backtrace(built, app).err + command("dump", app).err


def test_a_bundle_is_one_job_for_verify_and_dump(built, tmp_path):
    files = {
        "base/lib/x86_64/libshop.so": built / "stripped",
        "BUNDLE-METADATA/com.android.tools.build.debugsymbols/x86_64/libshop.so.dbg": built / "dbg",
        "base/res/icon.png": b"\x89PNG",
    }
    bundle = pack(tmp_path / "app.aab", files)
    (loose,) = command("verify", "--format", "json", built / "full").objects
    for packed in command("verify", "--format", "json", bundle, bundle).objects:
        assert packed == loose | {"input": f"{bundle}!/base/lib/x86_64/libshop.so"}
    assert "book" in command("dump", bundle).out
    assert "book" in command("graph", f"{bundle}!/base/lib/x86_64/libshop.so", "-d", bundle).out


def test_a_packed_copy_of_a_loose_library_is_not_checked_again(built, tmp_path):
    pack(tmp_path / "a.aar", {"jni/x86_64/libshop.so": built / "full"})
    shutil.copy(built / "full", tmp_path / "libshop.so")
    audits = command("verify", "--format", "json", tmp_path).objects
    assert [audit["input"] for audit in audits] == [str(tmp_path / "libshop.so")]


def test_nesting_up_to_the_limit(built, tmp_path):
    inner = pack(tmp_path / "0.zip", {"../../renamed": built / "full"})
    for depth in range(1, limits.ZIP_DEPTH + 1):
        assert names(backtrace(built, inner)) == ["store", "book", "enter"]
        inner = pack(tmp_path / f"{depth}.zip", {"inner.apk": inner})
    outcome = command("verify", inner)
    assert outcome.status == 2
    assert f"an archive within {limits.ZIP_DEPTH} others" in outcome.err


def test_bad_archives_are_refused(built, tmp_path):
    whole = pack(tmp_path / "whole.apk", {"libshop.so": built / "full"}).read_bytes()
    row = whole.rindex(b"PK\1\2")

    def patched(at, data):
        return whole[:at] + data + whole[at + len(data) :]

    for content, cause in [
        (whole[:-30], "cut short or damaged"),
        (patched(row + 8, b"\1"), "has a password"),
        (patched(row + 10, b"\x0c"), "another method"),
        (patched(row + 16, b"\0\0\0\0"), "fails its checksum"),
        (patched(row + 24, struct.pack("<I", 1 << 31)), "times its size"),
    ]:
        (bad := tmp_path / "bad.apk").write_bytes(content)
        outcome = command("verify", bad)
        assert (outcome.status, cause in outcome.err) == (2, True), outcome
        assert cause in backtrace(built, bad).err
        assert names(backtrace(built, tmp_path)) == ["store", "book", "enter"]
        bad.unlink()


def test_ids_are_read_once_and_again_after_a_change(built, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_WORTH_KEEPING_SECONDS", 0)
    shutil.copy("/bin/true", tmp_path / "one")
    shutil.copy("/bin/false", tmp_path / "two")
    assert "not found" in backtrace(built, tmp_path).err
    read, read_ids = [], folders._read_ids
    monkeypatch.setattr(folders, "_read_ids", lambda *a: read.append(a[0]) or read_ids(*a))
    (tmp_path / "two").write_bytes((built / "full").read_bytes())
    assert names(backtrace(built, tmp_path)) == ["store", "book", "enter"]
    assert read == [str(tmp_path / "two")]


def native_pe():
    headers = b"PE\0\0" + struct.pack("<HH12xH2xH", 0x8664, 0, 240, 0x20B)
    return b"MZ\x90\0".ljust(0x3C, b"\0") + struct.pack("<I", 64) + headers + bytes(512)


@pytest.mark.parametrize(
    ("module", "file", "content", "kind"),
    [
        ("libshop.so", "AB0/libshop.so.sym", b"MODULE Linux arm64 AB0 x\n", "Breakpad symbol file"),
        ("shop.dll", "shop.pdb", b"Microsoft C/C++ MSF 7.00\r\n\x1aDS", "PDB file"),
        ("shop.dll", "shop.dll", native_pe(), "native Windows (PE) binary"),
    ],
    ids=["breakpad", "pdb", "pe"],
)
def test_formats_that_are_not_read_are_named(tmp_path, module, file, content, kind):
    path = tmp_path / "symbols" / file
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    (tmp_path / "tombstone").write_text(f"#00 pc 00001000  /app/{module} (BuildId: {BUILD_ID})\n")
    said = f"it is a {kind}, which callsites does not read"
    notice = backtrace(tmp_path, tmp_path / "symbols").err
    assert said in notice
    assert "not found" not in notice
    for given in (path, tmp_path / "symbols"):
        outcome = command("verify", given)
        assert (outcome.status, said in outcome.err) == (2, True)


@needs_mobile
@pytest.mark.parametrize("form", ["xcframework", "xcarchive", "ipa and dSYMs"])
def test_each_binary_from_xcode_is_checked_with_its_dsym(form, tmp_path):
    name = "SDWebImageSVGCoder"
    binary, dsym = framework(name)
    (expected,) = command("verify", "--format=json", binary, "-d", dsym).objects
    inside = f"Shop.app/Frameworks/{name}.framework/{name}"
    dwarf = f"Contents/Resources/DWARF/{name}"
    if form == "xcframework":
        given = [binary.parents[2]]
    elif form == "xcarchive":
        given = [tmp_path / "Shop.xcarchive"]
        shutil.copytree(dsym, given[0] / "dSYMs/Renamed.dSYM")
        shutil.copytree(binary.parent, (given[0] / "Products/Applications" / inside).parent)
    else:
        symbols = {f"Renamed.dSYM/{dwarf}": dsym / dwarf, f"__MACOSX/._{name}": b"\0\5\x16\7"}
        app = pack(tmp_path / "Shop.ipa", {f"Payload/{inside}": binary})
        given = [pack(tmp_path / "dSYMs.zip", symbols), "-d", app]
    audits = command("verify", "--format=json", *given).objects
    assert len(audits) == (3 if form == "xcframework" else 1)
    assert audits[0] | {"input": None} == expected | {"input": None}
    assert {str(audit["skipped"]) for audit in audits} == {"[]"}
