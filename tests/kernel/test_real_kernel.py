"""A real kernel panics under qemu. CALLSITES_KERNEL names the folder of its unpacked packages."""

import os
import re
from pathlib import Path

import pytest
from truth.building import run
from truth.judging import notation
from truth.kernel_guest import Guest

from callsites import Session

PACKAGES = Path(os.environ.get("CALLSITES_KERNEL", ""))
pytestmark = pytest.mark.skipif(
    "CALLSITES_KERNEL" not in os.environ, reason="CALLSITES_KERNEL names no kernel's packages"
)


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    """The console's text, and the dump."""
    work = tmp_path_factory.mktemp("guest")
    script = "echo 8 >/proc/sys/kernel/printk; echo t >/proc/sysrq-trigger\n"
    script += "echo c >/proc/sysrq-trigger\n"
    with Guest(PACKAGES, work, script, ["qemu_fw_cfg"], "", ["-device", "vmcoreinfo"]) as guest:
        console = guest.until("end Kernel panic")
        guest.tell_monitor(f"dump-guest-memory {work}/vmcore")
    yield console.encode(), work / "vmcore"
    (work / "vmcore").unlink()


def test_the_log_has_the_lines_of_addr2line_and_no_false_gap(crashed):
    result = Session([PACKAGES]).backtrace_report(crashed[0])
    frames = [frame for thread in result.threads for frame in thread.frames]
    assert not [frame for frame in frames if frame.kind == "gap" and frame.missing == "certain"]
    lines = {f.address: f"{Path(f.file).name}:{f.line}" for f in frames if f.kind == "physical"}
    (image,) = PACKAGES.glob("usr/lib/debug/boot/vmlinux-*")
    found = run("addr2line", "-ais", "-e", image, *(hex(address - 1) for address in lines))
    outermost = re.findall(r"^(\S+:\d+).*\n(?=0x|\Z)", found, re.M)
    assert outermost == list(lines.values())


def test_the_dump_agrees_with_the_log(crashed):
    logged, dumped = (Session([PACKAGES]).backtrace_report(each) for each in crashed)
    assert (dumped.crash.kind, dumped.signature) == ("kernel-panic", logged.signature)
    assert "__x64_sys_write* x64_sys_call*" in notation(logged.threads[0].frames)
    assert notation(dumped.threads[0].frames).endswith(notation(logged.threads[0].frames))


def test_at_drgns_prompt(crashed, capsys):
    import drgn

    from callsites.kernel.drgn_traces import print_trace

    program = drgn.Program()
    program.set_core_dump(crashed[1])
    program.set_enabled_debug_info_finders([])
    program.load_debug_info(PACKAGES.glob("usr/lib/debug/boot/vmlinux-*"))
    print_trace(program.stack_trace(1))
    assert re.search(r"x64_sys_call .*\[tail call\]", capsys.readouterr().out)


def test_a_return_probe_is_not_taken_for_the_function_before_its_trampoline(tmp_path):
    script = "mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing\n"
    script += "echo r:hook vfs_write >kprobe_events; echo 1 >events/kprobes/hook/enable\n"
    script += "echo c >/proc/sysrq-trigger\n"
    with Guest(PACKAGES, tmp_path, script, [], "", []) as guest:
        console = guest.until("end Kernel panic")
    frames = (
        Session([PACKAGES], inlined="skip").backtrace_report(console.encode()).threads[0].frames
    )
    assert "vfs_write ... arch_rethook_trampoline " in notation(frames)


def test_no_task_of_a_dump_goes_on_into_its_program(crashed):
    threads = Session([PACKAGES]).backtrace_report(crashed[1]).threads
    assert all(thread.frames[-1].function for thread in threads if thread.frames)
