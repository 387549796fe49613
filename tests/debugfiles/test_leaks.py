"""A report learns nothing about a file that it merely names."""

import json
import shutil
from unittest.mock import Mock

import pytest
from support import DEMO, LIBC, ROOT
from truth.building import run

from callsites import Module, Session
from callsites.debugfiles.finder import FileFinder
from callsites.runtimes.dotnet.code import ManagedCode

BUILD_ID = json.loads((DEMO / "crash.json").read_text())["debug_meta"]["images"][0]["code_id"]
ADDRESSES = (0x1150, 0x1049)


@pytest.fixture
def secret(tmp_path):
    for folder in ("private", "symbols"):
        (tmp_path / folder).mkdir()
    return shutil.copy(DEMO / "shop", tmp_path / "private" / "shop")


def event(path, build_id=None):
    frames = [{"instruction_addr": hex(0x10000 + address)} for address in ADDRESSES[::-1]]
    image = {"code_file": str(path), "code_id": build_id, "image_addr": "0x10000"}
    images = [image | {"image_size": 1 << 16}]
    return json.dumps({"stacktrace": {"frames": frames}, "debug_meta": {"images": images}}).encode()


def tombstone(path, build_id=None):
    suffix = f" (BuildId: {build_id})" if build_id else ""
    return f"backtrace:\n      #00 pc {ADDRESSES[0]:016x}  {path}{suffix}\n".encode()


def sanitizer(path, build_id=None):
    suffix = f" (BuildId: {build_id})" if build_id else ""
    return f"    #0 0x11150  ({path}+{ADDRESSES[0]:#x}){suffix}\n".encode()


def addresses(path, build_id=None):
    return "".join(f"{path}+{address:#x}\n" for address in ADDRESSES).encode()


def is_read(result):
    return any(getattr(frame, "function", None) for frame in result.threads[0].frames)


@pytest.mark.parametrize("write", [event, tombstone, sanitizer, addresses])
@pytest.mark.parametrize("build_id", [None, "ab" * 20, "00" * 16])
@pytest.mark.parametrize(
    "spelling", ["{private}", "{symbols}/../private", "/usr/lib/../..{private}"]
)
def test_the_answer_is_the_same_whatever_the_file_holds(write, build_id, spelling, secret):
    symbols = secret.parent.with_name("symbols")
    path = spelling.format(private=secret.parent, symbols=symbols) + "/shop"
    whole, results = secret.read_bytes(), []
    without_id = whole.replace(b"\3\0\0\0GNU\0", b"\x09\0\0\0GNU\0")
    for content in (whole, without_id, whole[:999], None):
        secret.unlink() if content is None else secret.write_bytes(content)
        results.append(Session([symbols]).backtrace_report(write(path, build_id)))
    assert results == [results[-1]] * 4


@pytest.mark.parametrize("write", [event, tombstone, sanitizer])
def test_the_right_id_opens_any_path(write, secret):
    session = Session([secret.parent.with_name("symbols")])
    assert is_read(session.backtrace_report(write(secret, BUILD_ID)))
    assert not is_read(session.backtrace_report(write(secret)))


def test_with_no_folders_given_only_local_formats_are_trusted(secret):
    session = Session()
    writers = [sanitizer, event, addresses, tombstone]
    found = [is_read(session.backtrace_report(write(secret))) for write in writers]
    assert found == [True, True, True, False]
    assert "without a build id" in session.backtrace_report(tombstone(secret)).notices[0]


def test_what_the_user_names_needs_no_id(secret, tmp_path):
    session = Session([tmp_path / "symbols"])
    assert is_read(session.backtrace(ADDRESSES, [Module(secret, 0)]))
    assert is_read(session.backtrace_report(b"0x1150\n", executable=Module(str(secret), 0)))
    assert not is_read(session.backtrace_report(addresses(secret)))
    (tmp_path / "symbols" / "link").symlink_to(secret)
    assert is_read(session.backtrace_report(event(tmp_path / "symbols" / "link")))


@pytest.mark.needs(LIBC)
def test_the_systems_libraries_need_no_id(tmp_path):
    notices = Session([tmp_path]).backtrace_report(event(LIBC)).notices
    assert not [notice for notice in notices if "not found" in notice]


@pytest.mark.needs("objcopy")
def test_a_debug_file_leads_to_no_notice_about_the_reports_path(secret, tmp_path):
    run("objcopy", "--only-keep-debug", secret, tmp_path / "symbols" / "shop.debug")
    secret.write_bytes(secret.read_bytes().replace(bytes.fromhex(BUILD_ID), b"\x77" * 20))
    result = Session([tmp_path / "symbols"]).backtrace_report(event(secret, BUILD_ID))
    assert is_read(result)
    assert str(secret) not in str(result.notices)


@pytest.mark.needs(ROOT / ".venv/dotnet10")
def test_an_assembly_is_read_only_if_the_dump_holds_its_header(tmp_path):
    """The dump is a stand-in that holds nothing else."""
    assembly = next((ROOT / ".venv/dotnet10").rglob("Microsoft.NETCore.App/*/System.Linq.dll"))
    private, header = shutil.copy(assembly, tmp_path), assembly.read_bytes()[:256]

    def is_opened(held, finder, is_remote):
        process, contract = Mock(), Mock()
        process.read.return_value, process.dump.is_remote = held, is_remote
        return ManagedCode(process, contract, finder, [])._open(private, 0) is not None

    assert not is_opened(b"MZ", FileFinder(), True)
    assert not is_opened(b"", FileFinder([str(DEMO)]), False)
    assert is_opened(header, FileFinder(), True)
    assert is_opened(b"", FileFinder([str(tmp_path)]), True)
    assert is_opened(b"", FileFinder(), False)
