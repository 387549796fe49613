"""Managed frames in real cores, against the runtime's own crash report and its DAC library."""

import json
import shutil
import struct
import sys

import pytest
from support import ROOT, command
from truth.building import PROGRAMS, Toolchain, run
from truth.crashing import crash

from callsites import Session
from callsites.isa.abi import PC
from callsites.isa.protocol import instruction_set
from callsites.model.errors import DamagedDataError
from callsites.runtimes.dotnet.contract import Contract
from callsites.runtimes.dotnet.transitions import read_frame

DOTNET = ROOT / ".venv/dotnet10/lib/dotnet/dotnet"  # .ci/run installs it.
needs_dotnet = pytest.mark.needs("cores", DOTNET)
PLUMBING = ("DispatchTailCalls", "IL_STUB_CallTailCallTarget")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = shutil.copytree(
        PROGRAMS / "runtimes/dotnet", tmp_path_factory.mktemp("dotnet") / "source"
    )
    quiet = [
        "DOTNET_CLI_TELEMETRY_OPTOUT=1",
        "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1",
        f"HOME={folder.parent}",
    ]
    run(
        "env",
        *quiet,
        DOTNET,
        "build",
        "--disable-build-servers",
        "-c",
        "Release",
        "-o",
        "out",
        cwd=folder,
    )
    Toolchain("gcc").compile(
        "runtimes", "-shared", "-fPIC", "bridge.c", "-o", folder / "out/bridge.so"
    )
    return folder / "out/Crash.dll"


def crashed(program, folder, way, **settings):
    settings = {
        "DbgEnableMiniDump": 1,
        "DbgMiniDumpName": folder / "dump",
        "GCHeapHardLimit": 4000000,
        **settings,
    }
    environment = {f"DOTNET_{name}": str(value) for name, value in settings.items()}
    core, _ = crash(folder / "run", DOTNET, program, way, environment=environment)
    return core, json.loads((folder / "dump.crashreport.json").read_text())["payload"]["threads"]


def assert_frames_agree(result, reported):
    ours = {t.id: [f for f in t.frames if f.kind == "managed"] for t in result.threads}
    for thread in reported:
        rows = [row for row in thread["stack_frames"] if row["is_managed"] == "true"]
        named = [
            r
            for r in rows
            if "method_name" in r and not any(p in r["method_name"] for p in PLUMBING)
        ]
        frames = {frame.address: frame for frame in ours[int(thread["native_thread_id"], 16)]}
        addresses = [int(row["native_address"], 16) for row in rows]
        # For a frame that is in a P/Invoke, it gives a place near the call, and no name.
        assert all(any(abs(own - other) < 64 for other in addresses) for own in frames)
        for row in named:
            frame = frames[int(row["native_address"], 16)]
            assert int(frame.symbol or "0x06000000", 16) == int(row["token"], 16)
            assert frame.function.rpartition(".")[2] in row["method_name"]


@needs_dotnet
@pytest.mark.parametrize("tiers", [0, 1])
@pytest.mark.parametrize("way", ["plain", "throw", "null"])
def test_frames_gaps_and_references(way, tiers, program, tmp_path):
    core, reported = crashed(
        program, tmp_path, way, EnableCrashReportOnly=1, TieredCompilation=tiers
    )
    result = Session(slots=True).backtrace_report(core)
    assert_frames_agree(result, reported)
    text = command("backtrace", core).out
    order = [
        "Crash.stop",
        "Wide",
        "runtime's helper",
        "Narrow",
        "Crash.recurse",
        "Crash.jumper" if tiers else "missing: Crash.jumper",
        "call_back",
        "bridge  ",
        "Crash.main",
    ]
    places = [text.index(word) for word in order]
    assert (places, any(word in text for word in PLUMBING)) == (sorted(places), False)
    (runtime,) = DOTNET.parent.glob("shared/Microsoft.NETCore.App/*")
    theirs = json.loads(
        run(sys.executable, "-m", "truth.dotnet", runtime, core, cwd=ROOT / "tools")
    )
    ours = {
        str(t.id): sorted(
            s.value for f in t.frames if f.kind == "managed" for s in f.slots or () if s.value
        )
        for t in result.threads
    }
    for thread, rows in theirs.items():
        shown = {f.address for t in result.threads for f in t.frames if f.kind == "managed"}
        nameless = (r for t in reported for r in t["stack_frames"] if r.get("token") == "0x0")
        near = shown | {int(row["native_address"], 16) for row in nameless}
        assert ours[thread] == sorted(value for pc, _, value in rows if value and pc in near)
    assert sum(map(len, ours.values())) > 5
    core.unlink()


@needs_dotnet
def test_createdump(program, tmp_path):
    core, reported = crashed(program, tmp_path, "throw", EnableCrashReport=1)
    core.unlink()
    assert_frames_agree(Session().backtrace_report(tmp_path / "dump"), reported)


def constructed(memory, **contracts):
    description = {
        "types": {
            "TailCallFrame": {
                "!": 32,
                "CalleeSavedRegisters": 12,
                "ReturnAddress": [28, "pointer"],
            },
            "CalleeSavedRegisters": {"Edi": 0, "Esi": 4, "Ebx": 8, "Ebp": 12},
        },
        "globals": {"TailCallFrameIdentifier": [[0], "pointer"]},
        "contracts": contracts,
    }
    return Contract(
        description,
        lambda index: 19,
        lambda at, size: struct.unpack_from("<I", memory, at - 0x1000)[0],
    )


def test_the_tail_call_frame_of_32_bit_windows():
    abi = instruction_set("x86").ABI
    memory = struct.pack("<8I", 19, 2**32 - 1, 0xCA11, 7, 6, 3, 5, 0x401000)
    expected = {
        abi.number(n): v for n, v in {"edi": 7, "esi": 6, "ebx": 3, "ebp": 5, "esp": 0x1020}.items()
    }
    assert read_frame(constructed(memory), abi, 0x1000) == (
        "TailCallFrame",
        expected | {PC: 0x401000},
    )


def test_other_contracts_are_named():
    with pytest.raises(DamagedDataError, match="no ExecutionManager contract"):
        constructed(b"").require_known_versions()
    with pytest.raises(DamagedDataError, match=r"version 3 of \.NET's ExecutionManager"):
        constructed(b"", ExecutionManager=3).require_known_versions()
