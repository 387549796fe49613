"""Xcode's frameworks in the states in which teams have them."""

import shutil
import struct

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
