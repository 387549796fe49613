"""GC info: bytes that the compiler wrote, constructed arm64 streams, and whole frameworks."""

import struct

import pytest
from support import ROOT, command

from callsites import Session
from callsites.model.errors import DamagedDataError
from callsites.objects.opening import open_objects
from callsites.readytorun.gcinfo import GcInfo

# .ci/run installs these.
FRAMEWORKS = {
    n: ROOT / f".venv/dotnet{n}/lib/dotnet/shared/Microsoft.NETCore.App" for n in (8, 9, 10)
}
needs_ten = pytest.mark.needs(FRAMEWORKS[10], "python:dnfile")


def library(name):
    return next(FRAMEWORKS[10].glob(f"*/{name}.dll"))


def summary(info):
    slots = [info.location(s) + "*" * s.is_interior + "!" * (not s.is_tracked) for s in info.slots]
    return (
        info.code_length,
        " ".join(slots),
        dict(zip(info.safepoints, info.live, strict=True)),
        info.ranges,
    )


@pytest.mark.parametrize(
    ("version", "data", "expected"),
    [
        (3, "22659e24b40c9701", (82, "rbx r15", {31: [0, 1], 74: [], 81: []}, [])),
        (
            3,
            "b24a6a96153679600e9303",
            (171, "rbx* r14 rbp-56! rbp+16!", {107: [0, 1], 151: [0]}, []),
        ),
        (
            4,
            "92d94b88ad30a03397bb34",
            (100, "rax r14 rbp-56*! rbp-40*!", {47: [0], 66: [0, 1], 88: []}, []),
        ),
        (
            4,
            "81b0020083d4048d8a2e405f11e66adc06",
            (86, "rdi* rax rbp-16*!", {}, [(16, 70), (72, 86)]),
        ),
    ],
)
def test_real_blobs(version, data, expected):
    assert summary(GcInfo(bytes.fromhex(data), 0, version, False)) == expected
    with pytest.raises(DamagedDataError):
        GcInfo(bytes.fromhex(data)[:-2], 0, version, False)


def test_transitions():
    info = GcInfo(bytes.fromhex("8180290038c26ca0082cca754466b7b703"), 0, 3, False)
    assert info.transitions == [(4, 1, True), (33, 0, True), (33, 1, False), (68, 0, False)]


@pytest.mark.parametrize("version", [3, 4])
def test_a_constructed_arm64_method(version):
    """64 bytes with x29 as the frame register; x19 is live at a call that returns to +24."""
    fields = [(0, 1), (1, 1), *[(0, 2)] * (version < 4), (16, 9), (1, 4)]
    fields += [(23, 6) if version < 4 else (6, 4), (1, 1), (1, 4), (0, 1)]
    fields += [(0b1011, 4), (0b0010, 4), (0, 2), (0, 1), (1, 1)]
    bits = "".join(format(value, f"0{width}b")[::-1] for value, width in fields)
    info = GcInfo(int(bits[::-1], 2).to_bytes(8, "little"), 0, version, True)
    assert (summary(info), info.stack_base) == ((64, "x19", {24: [0]}, []), 29)


@pytest.mark.parametrize(
    "folder",
    [pytest.param(f, id=str(n), marks=pytest.mark.needs(f)) for n, f in FRAMEWORKS.items()],
)
def test_every_method_of_a_framework(folder):
    audits = [audit for path in folder.glob("*/*.dll") for audit in audits_of(path)]
    assert [(a.input, a.findings[:1], a.skipped) for a in audits if a.findings or a.skipped] == []
    assert sum(audit.tally.call_sites for audit in audits) > 200_000


def audits_of(path):
    return Session().verify(path) if b"RTR\0" in path.read_bytes() else []


@needs_ten
def test_the_commands():
    path = library("System.Linq")
    methods = command("gcinfo", "--format=json", path).objects
    (listing,) = command("dump", "--format=json", path).objects
    safepoints = {int(m["address"], 16) + s["offset"] for m in methods for s in m["safepoints"]}
    described = {
        int(s["return_address"], 16) for s in listing["call_sites"] if s["described_by"] == "both"
    }
    assert described == safepoints != set()
    graph = Session().call_graph(path)
    assert (
        "System.Linq.ThrowHelper.ThrowArgumentOutOfRangeException"
        in graph["System.Linq.Enumerable.Range"]
    )
    assert "ReadyToRun, GcInfo 4" in command("stats", path).out
    assert "did you mean" in command("gcinfo", "--method=System.Linq.Enumerable.Rnage", path).err


@needs_ten
def test_planted_faults(tmp_path):
    (image,) = open_objects(str(library("System.Linq")))
    data = bytearray(library("System.Linq").read_bytes())

    def offset(address):
        section = image.section_at(address)
        return section.offset + address - section.address

    infos = [(method, image.code.info(method.info_at)) for method in image.methods]
    for method, info in infos:
        if info.safepoints:
            start = offset(method.start + info.safepoints[0])
            data[start - 2 : start] = b"\x90\x90"
            data[start - 6 : start - 4] = b"\x90\x90"
        elif info.transitions:
            data[offset(method.start) : offset(method.end)] = (
                b"\x48\xb8" + bytes(8) + b"\x90" * info.code_length
            )[: method.end - method.start]
    record = data.index(struct.pack("<III", *image.code.records[0]))
    data[record + 4] ^= 1
    (tmp_path / "a.dll").write_bytes(data)
    rules = {finding.rule for finding in Session().verify(tmp_path / "a.dll")[0].findings}
    assert rules == {"safepoint-without-call", "transition-inside-instruction", "wrong-code-length"}


@needs_ten
@pytest.mark.parametrize(
    ("at", "value", "message"),
    [(4, 99, "format, 99.0, is not known"), (8, 0x20, "composite image")],
)
def test_images_of_other_kinds(at, value, message, tmp_path):
    data = bytearray(library("System.Linq").read_bytes())
    data[data.index(b"RTR\0") + at] = value
    (tmp_path / "a.dll").write_bytes(data)
    assert message in command("gcinfo", tmp_path / "a.dll").err
    assert "IL-only" in command("verify", library("mscorlib")).err
