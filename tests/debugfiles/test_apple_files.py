"""Xcode's frameworks in the states in which teams have them."""

import re
import shutil
import struct
import zipfile
from pathlib import Path

import pytest
from mobile import framework, needs_mobile
from support import command
from truth.building import LLVM, run

pytestmark = needs_mobile
NAME = "SDWebImageSVGCoder"
BINARY, DSYM = framework(NAME)


def encrypted_copy(path):
    """As the App Store leaves it: the command that Xcode wrote is switched on."""
    data = bytearray(BINARY.read_bytes())
    at = data.index(struct.pack("<II", 0x2C, 24))
    start, size = struct.unpack_from("<II", data, at + 8)
    struct.pack_into("<I", data, at + 16, 1)
    data[start : start + size] = bytes(byte ^ 0x94 for byte in data[start : start + size])
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return path


def sources_of_calls(*arguments):
    (listing,) = command("dump", "--format", "json", *arguments).objects
    return {call["described_by"] for call in listing["call_sites"]}, listing["notices"]


def test_encrypted_code_is_not_decoded(tmp_path):
    sources, notices = sources_of_calls(encrypted_copy(tmp_path / NAME), "-d", DSYM)
    assert sources == {"dwarf"}
    assert ["its code is encrypted" in notice for notice in notices] == [True]


def test_a_clear_copy_is_preferred_to_an_encrypted_one(tmp_path):
    dsym = shutil.copytree(DSYM, tmp_path / DSYM.name)
    encrypted = encrypted_copy(tmp_path / "store" / NAME)
    sources, notices = sources_of_calls(dsym, "-d", encrypted, "-d", BINARY)
    assert "code" in sources
    assert notices == []


@pytest.mark.parametrize(
    ("home", "dsyms"),
    [
        ("A.xcframework/ios-arm64", "A.xcframework/ios-arm64/dSYMs"),
        ("A.xcarchive/Products/Applications/A.app/Frameworks", "A.xcarchive/dSYMs"),
    ],
)
def test_a_bundle_finds_its_dsym_where_xcode_puts_it(tmp_path, home, dsyms):
    bundle = tmp_path / home / f"{NAME}.framework"
    bundle.mkdir(parents=True)
    shutil.copy(BINARY, bundle / NAME)
    shutil.copytree(DSYM, tmp_path / dsyms / f"{bundle.name}.dSYM")
    assert sources_of_calls(bundle) == sources_of_calls(BINARY, "-d", DSYM)
    assert command("verify", bundle).status == 0


@pytest.mark.parametrize("bundle", [DSYM.name, "Renamed.dSYM"])
def test_stray_files_in_a_bundle_do_no_harm(tmp_path, bundle):
    dsym = shutil.copytree(DSYM, tmp_path / bundle)
    folder = dsym / "Contents/Resources/DWARF"
    (folder / "Icon\r").write_text("")
    (folder / "A folder").mkdir()
    (folder / "Cut short").write_bytes((folder / NAME).read_bytes()[:5000])
    shutil.copy(folder / NAME, folder / f"{NAME} copy")
    assert sources_of_calls(dsym, "-d", BINARY) == sources_of_calls(DSYM, "-d", BINARY)


@pytest.mark.needs(LLVM / "llvm-lipo")
@pytest.mark.parametrize(("arch", "prefix"), [("arm64", "SDImageSVG"), ("arm64e", "SDImageAVIF")])
def test_arch_tells_arm64e_from_arm64(tmp_path, arch, prefix):
    other = bytearray(framework("SDWebImageAVIFCoder")[0].read_bytes())
    struct.pack_into("<I", other, 8, 0x80000002)
    (tmp_path / "other").write_bytes(other)
    run(LLVM / "llvm-lipo", "-create", BINARY, tmp_path / "other", "-output", tmp_path / "both")
    (listing,) = command("dump", "--format", "json", "--arch", arch, tmp_path / "both").objects
    assert listing["arch"] == arch
    assert any(call["caller"].startswith(f"-[{prefix}") for call in listing["call_sites"])


def zipped(path, *folders):
    """As Finder packs them, with a stray companion for each file."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for folder in folders:
            for file in filter(Path.is_file, folder.rglob("*")):
                name = file.relative_to(folder.parent)
                archive.write(file, name)
                archive.writestr(f"__MACOSX/{name.with_name(f'._{name.name}')}", b"\0\5\x16\7")
    return path


@pytest.mark.parametrize("order", [1, -1])
def test_an_app_and_its_dsyms_pair_up_as_two_arguments(tmp_path, order):
    app = zipped(tmp_path / "Shop.ipa", BINARY.parent)
    dsyms = zipped(tmp_path / "dSYMs.zip", DSYM, framework("SDWebImageAVIFCoder")[1])
    outcome = command("verify", *[dsyms, app][::order])
    assert (outcome.status, outcome.err) == (0, "")
    checked = re.findall(r"^\S+/(\S+)!\S+/(\w+) \(arm64\)", outcome.out, re.M)
    assert sorted(checked) == [("Shop.ipa", NAME), ("dSYMs.zip", "SDWebImageAVIFCoder")]
    assert outcome.out.count("the binary was not found") == 1
    dsym = shutil.copytree(DSYM, tmp_path / DSYM.name)
    assert sources_of_calls(*[dsym, app][::order]) == sources_of_calls(app, "-d", dsym)


def test_a_bad_path_does_not_stop_the_others(tmp_path):
    dsyms = zipped(tmp_path / "dSYMs.zip", DSYM)
    (cut := tmp_path / "cut.zip").write_bytes(dsyms.read_bytes()[:2000])
    (text := tmp_path / "notes").write_text("no binary")
    outcome = command("verify", cut, text, dsyms)
    assert (outcome.status, outcome.err.count("error:")) == (2, 2)
    assert "in 1 binary" in outcome.out


def test_a_graph_does_not_mix_the_device_with_the_simulator():
    outcome = command("graph", "--arch", "arm64", BINARY.parents[2])
    assert (outcome.status, "give the folder of one platform" in outcome.err) == (2, True)
    assert command("graph", BINARY.parents[1]).status == 0


@pytest.mark.needs(LLVM / "clang")
def test_32_bit_arm_code_is_not_decoded(tmp_path):
    """Thumb code that is read as Arm code is full of calls that are not there."""
    (tmp_path / "a.c").write_text("int g(int); int f(int x) { return g(x) + 1; }")
    run(LLVM / "clang", "--target=armv7-apple-ios9", "-O2", "-g", "-c", "a.c", cwd=tmp_path)
    sources, notices = sources_of_calls(tmp_path / "a.o")
    assert sources <= {"dwarf"}
    assert any("arm code is not decoded" in notice for notice in notices)
