"""macOS minidumps, written here from the state of an emulator that runs our Mach-O programs."""

import struct
import uuid

import pytest
from support import physical, with_tools
from truth.building import Toolchain, build_situations
from truth.judging import faults
from truth.tracing import trace_mach_o

from callsites import Session

STACK = range(0x700E_0000, 0x7010_0000)
X86_ORDER = "RAX RCX RDX RBX RSP RBP RSI RDI R8 R9 R10 R11 R12 R13 R14 R15 RIP"


def state_of(machine, arch):
    from unicorn import arm64_const, x86_const

    if arch == "arm64":
        names = [*(f"X{n}" for n in range(31)), "SP", "PC"]
        numbers = [getattr(arm64_const, f"UC_ARM64_REG_{name}") for name in names]
    else:
        numbers = [getattr(x86_const, f"UC_X86_REG_{name}") for name in X86_ORDER.split()]
    context = bytes(8 if arch == "arm64" else 0x78)
    context += struct.pack(f"<{len(numbers)}Q", *map(machine.reg_read, numbers))
    return context, bytes(machine.mem_read(STACK.start, len(STACK)))


def minidump(arch, images, context, stack):
    data = bytearray(32 + 3 * 12)

    def stored(content):
        data.extend(content)
        return len(content), len(data) - len(content)

    modules = struct.pack("<I", len(images))
    for image in images:
        name = image["code_file"].encode("utf-16-le")
        name_at = stored(struct.pack("<I", len(name)) + name)[1]
        record = stored(b"RSDS" + uuid.UUID(image["code_id"]).bytes_le + bytes(5))
        place = int(image["image_addr"], 16), image["image_size"]
        modules += struct.pack("<QI8xI52xII24x", *place, name_at, *record)
    threads = struct.pack("<II20xQIIII", 1, 7, STACK.start, *stored(stack), *stored(context))
    system = struct.pack("<H18xI32x", 12 if arch == "arm64" else 9, 0x8101)
    streams = [(3, *stored(threads)), (4, *stored(modules)), (7, *stored(system))]
    directory = b"".join(struct.pack("<III", *stream) for stream in streams)
    data[:68] = struct.pack("<4sIII16x", b"MDMP", 0xA793, 3, 32) + directory
    return bytes(data)


@pytest.mark.parametrize(
    ("toolchain", "flag"),
    [
        with_tools(Toolchain("clang", "arm64", 0, "macho"), "-O2"),
        with_tools(Toolchain("clang", "x86_64", 0, "macho"), "-O2"),
        with_tools(
            Toolchain("clang", "x86_64", 0, "macho"), "-fomit-frame-pointer", id="frameless"
        ),
    ],
)
def test_every_landmark(toolchain, flag, tmp_path):
    arch, states = toolchain.arch, []
    recording = build_situations(toolchain, tmp_path, [flag, "-funwind-tables"])
    paths = [tmp_path / "situations", tmp_path / "libchain.dylib"]
    trace_mach_o(paths, arch, lambda machine: states.append(state_of(machine, arch)))
    samples = [sample for sample in recording["landmarks"] if sample[0]["function"] == "sink"]
    session, ways = Session(), set()
    for sample, state in zip(samples, states, strict=True):
        (thread,) = session.backtrace_report(minidump(arch, recording["images"], *state)).threads
        assert faults(sample, thread.frames) == []
        ways |= {frame.found_by for frame in physical(thread)}
    assert "compact unwind" in ways


@pytest.mark.parametrize("toolchain", [with_tools(Toolchain("clang", "arm64", 0, "macho"))])
def test_a_leaf_in_an_absent_module_returns_by_the_link_register(toolchain, tmp_path):
    states = []
    recording = build_situations(toolchain, tmp_path, ["-O2", "-funwind-tables"])
    paths = [tmp_path / "situations", tmp_path / "libchain.dylib"]
    trace_mach_o(paths, "arm64", lambda machine: states.append(state_of(machine, "arm64")))
    sample = next(each for each in recording["landmarks"] if each[0]["function"] == "sink")
    # The same registers, but for a pc in a system library, which sink stands for.
    system = {"code_file": "/usr/lib/libabsent.dylib", "code_id": "ab" * 16, "image_size": 4096}
    images = [*recording["images"], system | {"image_addr": hex(0x1_8000_0000)}]
    context = states[0][0][:-8] + struct.pack("<Q", 0x1_8000_0010)
    (thread,) = Session().backtrace_report(minidump("arm64", images, context, states[0][1])).threads
    addresses = [frame.address for frame in physical(thread)]
    assert addresses[1 : len(sample)] == [frame["address"] for frame in sample[1:]]
