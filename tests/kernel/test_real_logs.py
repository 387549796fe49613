"""What Debian's Linux 6.12 printed under qemu, read without its files.

Only the paths of our test modules' sources have been changed.
"""

import os
import re
import struct
from pathlib import Path

import pytest
from support import ROOT, command
from truth.judging import notation

from callsites import Session
from callsites.reports.text.kernel_fault import kernel_fault

LOGS = ROOT / "testdata" / "kernel"
SAMPLES = sorted(Path(os.environ.get("CALLSITES_SAMPLES", LOGS)).glob("oops-*.txt"))


def threads_of(name):
    return Session().backtrace_report(LOGS / name).threads


@pytest.mark.parametrize(
    ("name", "kind", "address", "blamed"),
    [
        ("oops.txt", "null-dereference", 0, "store"),
        ("warning-in-interrupt.txt", "kernel-warning", None, "store"),
        ("hung-task.txt", "hung-task", None, "msleep"),
    ],
)
def test_the_cause(name, kind, address, blamed):
    result = Session().backtrace_report(LOGS / name)
    assert (result.crash.kind, result.crash.address, result.crash.function) == (
        kind,
        address,
        blamed,
    )
    assert len(result.threads) == 1
    assert "not found for release 6.12.122+deb12-cloud-amd64" in result.notices[0]


def test_a_stack_goes_on_through_an_interrupt():
    names = notation(threads_of("warning-in-interrupt.txt")[0].frames)
    assert names.startswith("store tick call_timer_fn ")
    assert " asm_sysvec_apic_timer_interrupt delay_tsc set " in names
    assert names.endswith(" ksys_write do_syscall_64 entry_SYSCALL_64_after_hwframe")


def test_arm64_repeats_its_pc():
    first, second = (notation(thread.frames) for thread in threads_of("arm64.txt"))
    assert first.startswith("__splice_from_pipe splice_from_pipe splice_write_null ")
    assert second.startswith("dump_backtrace show_stack ")
    assert second.endswith(" el0t_64_sync_handler el0t_64_sync")


@pytest.mark.parametrize(
    "path", [*sorted(LOGS.glob("*.txt")), *SAMPLES], ids=lambda path: path.name
)
def test_a_log_passes_through_whole_and_has_no_stale_frame(path):
    text = path.read_text()
    assert command("backtrace", "--format=same", path).out == text
    stated = set(re.findall(r"(?<!\? )(?<![\w.])([\w.]+)\+0x\w+/", text))
    frames = Session().backtrace_report(path).threads[0].frames
    shown = {frame.function for frame in frames if frame.kind == "physical"}
    assert len(shown) > 5
    assert shown <= stated


@pytest.mark.parametrize(
    ("line", "kind", "address"),
    [
        (
            "BUG: unable to handle page fault for address: ffffc90000a1b000",
            "invalid-access",
            0xFFFFC90000A1B000,
        ),
        (
            "Unable to handle kernel NULL pointer dereference at virtual address 00000010",
            "null-dereference",
            16,
        ),
        (
            "general protection fault, probably for non-canonical address 0xdead000000000122: 0000",
            "general-protection-fault",
            None,
        ),
        ("kernel BUG at mm/slub.c:553!\nOops: invalid opcode: 0000 [#1] SMP", "kernel-bug", None),
        (
            "Internal error: Oops - Undefined instruction: 0000000002000000 [#1] SMP",
            "kernel-oops",
            None,
        ),
        ("watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [sh:7]", "soft-lockup", None),
        ("UBSAN: shift-out-of-bounds in lib/a.c:1:2", "shift-out-of-bounds", None),
        ("kernel BUG at a.c:1!\nKernel panic - not syncing: Fatal exception", "kernel-bug", None),
        ("BUG: KFENCE: memory corruption in f+0x1/0x2", "memory-corruption", None),
        ("UBSAN: Undefined behaviour in lib/a.c:1:2", "undefined-behaviour", None),
        ("stack segment: 0000 [#1] SMP", "kernel-oops", None),
        ("WARNING: [n > 1] a.c:1 at f+0x1/0x2, CPU#1: sh/7", "kernel-warning", None),
        ("BUG: stack guard page was hit at 00000000b4a2a7c4 (stack is", "stack-overflow", None),
        (
            "general protection fault, probably for non-canonical address 0xdffffc0000000006: 0000"
            "\nKASAN: null-ptr-deref in range [0x0000000000000030-0x0000000000000037]",
            "null-dereference",
            0x30,
        ),
        ("[ 1.000000] watchdog: BUG: soft lockup\n[ 900.000000] irq 9: nobody cared", None, None),
        ("Kernel panic - not syncing: test\nLinux version 6.1.0 (a@b)", None, None),
        ("Kernel panic - not syncing: test\nsysrq: Show State", None, None),
    ],
)
def test_announcements(line, kind, address):
    fault = kernel_fault(line)
    assert (fault.kind, fault.address) == (kind, address)


def vmcore_without_memory():
    note = struct.pack("<III12s", 11, 16, 0, b"VMCOREINFO") + b"OSRELEASE=6.1.0\n"
    header = struct.pack(
        "<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", 4, 62, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0
    )
    return header + struct.pack("<IIQQQQQQ", 4, 0, 120, 0, 0, len(note), 0, 0) + note


@pytest.mark.needs("python:drgn")
@pytest.mark.parametrize(
    "dump", [vmcore_without_memory(), b"KDUMP   " + bytes(4096)], ids=["elf", "kdump"]
)
def test_a_damaged_vmcore_is_refused(tmp_path, dump):
    (tmp_path / "vmcore").write_bytes(dump)
    outcome = command("backtrace", tmp_path / "vmcore")
    assert outcome.status == 2
    assert "vmcore: drgn cannot read it" in outcome.err


@pytest.mark.parametrize("name", ["mixed/two-cpus.txt", "mixed/late-cpu.txt"])
def test_no_frame_is_blamed_where_two_cpus_wrote_at_once(name):
    result = Session().backtrace_report(LOGS / name)
    assert (result.crash.kind, result.crash.function) == ("kernel-warning", None)
    assert {thread.id for thread in result.threads} == {"?"}
    assert command("group", LOGS / name).out.startswith("1 x kernel warning\n")


def test_a_log_that_is_newest_first_blames_no_frame():
    lines = (LOGS / "oops.txt").read_bytes().splitlines(True)
    result = Session().backtrace_report(b"".join(reversed(lines * 2)))
    assert result.crash.function is None
    assert any("out of order" in notice for notice in result.notices)


def test_a_lockup_keeps_its_task_when_a_panic_follows():
    result = Session().backtrace_report(LOGS / "lockup-panic.txt")
    assert (result.crash.kind, result.crash.thread) == ("soft-lockup", 143)
    assert result.crash.function.startswith("spin")
