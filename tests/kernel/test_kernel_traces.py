"""Reading the kernel's traces, choosing their build, and writing them back."""

import json
import lzma
import re
import shutil
from itertools import pairwise

import pytest
from small_kernel import RELEASE, SmallKernel
from support import command
from truth.building import PROGRAMS, run
from truth.judging import notation

from callsites import Session
from callsites.debugfiles.folders import SearchPaths

WHOLE = "ksys_write sys_write* sys_call* system_call main"
BARE = "ksys_write system_call main"


def read(log, *paths, **options):
    return Session(paths, **options).backtrace_report(log.encode())


def stacks(log, *paths, **options):
    return [notation(thread.frames) for thread in read(log, *paths, **options).threads]


@pytest.fixture(scope="module")
def panic(kernel):
    return kernel.run("system_call").log()


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """The same release, with one function changed."""
    return SmallKernel(tmp_path_factory.mktemp("grown"), "-DGROWN")


def above(log, name, *lines):
    """The log with more lines above a function's row."""
    at = log.rindex("\n", 0, log.index(f" {name}+")) + 1
    return log[:at] + "".join(f"[    1.000000] {line}\n" for line in lines) + log[at:]


def test_a_panic_has_its_cause_lines_and_thread(kernel, panic):
    result = read(panic, kernel.folder)
    source = (PROGRAMS / "kernel/kernel.c").read_text().splitlines()
    thread = result.threads[0]
    assert (thread.id, thread.name, thread.crashed) == (7, "sh", True)
    assert (result.crash.kind, result.crash.function) == ("kernel-panic", "ksys_write")
    assert source[result.crash.line - 1] == "CALL(ksys_write, dump_stack)"
    assert result.signature == read(panic.replace("PID: 7", "PID: 8"), kernel.folder).signature
    assert result.signature != read(kernel.run("retpoline").log(), kernel.folder).signature


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "<4>[    1.000000][    T7] ",
        "[Sat Jan  2 11:57:25 2027] ",
        "Jan 02 11:57:25 box kernel: ",
        "kern  :warn  : [    1.000000] ",
        "4,812,1000000,-;",
        "> ",
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n"])
def test_any_log_gains_the_rows_and_loses_nothing(kernel, panic, prefix, ending):
    log = panic.replace("[    1.000000] ", prefix).replace("\n", ending)
    session = Session([kernel.folder])
    output = session.rewrite_report(log.encode()).decode()
    lines = re.findall(r".*\n", output)
    added = [line for line in lines if "[tail call]" in line]
    row = rf"{re.escape(prefix)} (\w+)\+0x\w+/0x\w+ \[tail call\]{ending}"
    assert [re.fullmatch(row, line)[1] for line in added] == ["sys_write", "sys_call"]
    assert "".join(line for line in lines if line not in added) == log
    assert session.rewrite_report(output.encode()).decode() == output
    assert stacks(log, kernel.folder) == stacks(output, kernel.folder) == [WHOLE]


def test_an_added_row_has_the_kernels_size_and_module(kernel):
    output = Session([kernel.folder]).rewrite_report(kernel.run("module").log().encode()).decode()
    starts = re.findall(r"(\w+) T (\w+)", run("nm", "-n", kernel.image))
    sizes = {name: int(end, 16) - int(start, 16) for (start, name), (end, _) in pairwise(starts)}
    assert re.search(rf" exported_wrapper\+0x\w+/{sizes['exported_wrapper']:#x} \[tail", output)
    assert re.search(r" demo_operation\+0x\w+/0x\w+ \[demo_one\] \[tail call\]\n", output)


def test_stale_words_are_no_frames(kernel, panic):
    log = above(panic, "system_call", " ? read_page+0x10/0x99", " ? 0xffffffff81000000")
    assert stacks(log, kernel.folder) == [WHOLE]


@pytest.mark.parametrize(
    "lines",
    [
        (" </IRQ>", " <TASK>"),
        (" </NMI>",),
        (" <EOI>",),
        ("** 3 printk messages dropped **",),
    ],
)
def test_nothing_is_added_across_a_border_or_a_lost_line(kernel, panic, lines):
    assert stacks(above(panic, "system_call", *lines), kernel.folder) == [BARE]


def test_an_interrupted_function_made_no_call(kernel, panic):
    log = panic.replace("  system_call+", " RIP: 0010:system_call+")
    log = above(log, "main", "Code: 90 90", "RSP: 0018:ffffc90000013e00 EFLAGS: 00000246")
    assert stacks(log, kernel.folder) == [BARE]


def test_code_without_a_name_is_a_frame(kernel, panic):
    log = above(panic, "system_call", " 0xffffffffc0001234")
    assert stacks(log, kernel.folder) == ["ksys_write None system_call main"]


def test_mixed_stacks_and_live_patches_prove_nothing(kernel, panic):
    threads = iter(range(100))
    mixed = re.sub(r"\] ", lambda _: f"][    T{next(threads) % 2}] ", panic)
    patched = panic.replace("Not tainted", "Tainted: G           OE K   ")
    assert stacks(mixed, kernel.folder) == stacks(patched, kernel.folder) == [BARE]
    assert stacks(patched.replace(" K ", "   "), kernel.folder) == [WHOLE]


@pytest.mark.parametrize("elision", ["...", "[...]", "[    1.000000] …", "<SNIP>"])
def test_nothing_is_added_where_someone_left_rows_out(kernel, panic, elision):
    shortened = re.sub(r"(ksys_write.*\n)", rf"\1{elision}\n", panic)
    assert stacks(shortened, kernel.folder) == [BARE]


def test_rows_after_the_end_of_a_stack_show_that_two_were_mixed(kernel, panic):
    rest = "".join(f"[    1.000000]  {row}\n" for row in kernel.run("retpoline").rows[1:])
    assert stacks(panic + rest, kernel.folder)[0] == BARE
    assert stacks(f"{panic}Call Trace:\n{rest}", kernel.folder)[0] == WHOLE


@pytest.mark.parametrize("foreign", [" <TASK>", "CPU: 5 PID: 9 Comm: sh Not tainted"])
def test_another_cpus_header_shows_that_two_stacks_are_mixed(kernel, panic, foreign):
    mixed = panic.replace("Call Trace:\n", f"{foreign}\n[    1.000000] Call Trace:\n")
    assert stacks(mixed, kernel.folder) == [BARE]


def test_a_row_may_leave_off_llvms_suffix(kernel, panic, tmp_path):
    rename = "--redefine-sym=ksys_write=ksys_write.llvm.123"
    run("objcopy", rename, kernel.image, tmp_path / "vmlinux")
    for log in (panic, panic.replace("ksys_write", "ksys_write.llvm.123")):
        assert stacks(log, tmp_path) == [WHOLE]


def test_a_boot_image_is_called_what_it_is(panic, tmp_path):
    (tmp_path / "log").write_text(panic)
    (tmp_path / "vmlinuz").write_bytes(b"MZ".ljust(0x202, b"\0") + b"HdrS")
    outcome = command("backtrace", tmp_path / "log", "--exe", tmp_path / "vmlinuz")
    assert outcome.status == 2
    assert "a kernel's boot image" in outcome.err


def test_the_crashed_task_goes_before_a_listing(kernel, panic):
    rows = "".join(f" {row}\n" for row in kernel.run("retpoline").rows)
    task = "task:sh              state:S stack:0     pid:{}     ppid:0\nCall Trace:\n"
    log = "sysrq: Show State\n" + task.format(7) + rows + task.format(9) + rows + panic
    result = read(log, kernel.folder)
    assert [(each.id, each.crashed) for each in result.threads] == [(7, 1), (7, 0), (9, 0)]
    assert notation(result.threads[2].frames) == "read_page file_read* retpoline main"
    assert (result.crash.thread, result.crash.frame) == (7, 0)


def test_a_report_of_kasan_has_a_stack_for_each_event(kernel):
    heading = "BUG: KASAN: slab-use-after-free in ksys_write+0x1/0x2\n"
    heading += "Read of size 8 at addr ffff888004d1a010 by task sh/7"
    rows = "".join(f" {row}\n" for row in kernel.run("system_call").rows)
    log = kernel.run("retpoline").log(heading)
    result = read(f"{log}\nAllocated by task 3:\n{rows}\nFreed by task 4:\n{rows}", kernel.folder)
    assert (result.crash.kind, result.crash.address) == ("slab-use-after-free", 0xFFFF888004D1A010)
    assert [(each.id, each.name, notation(each.frames)) for each in result.threads[1:]] == [
        (3, "allocated by", WHOLE),
        (4, "freed by", WHOLE),
    ]


def test_the_older_form_with_addresses(kernel, panic):
    starts = dict(map(reversed, re.findall(r"(\w+) T (\w+)", run("nm", kernel.image))))

    def address(name, offset):
        return f"[<{0xFFFFFFFF81000000 + int(starts[name], 16) + int(offset, 16):x}>] "

    log = re.sub(r"(\w+)\+(0x\w+)", lambda row: address(row[1], row[2]) + row[0], panic)
    output = Session([kernel.folder]).rewrite_report(log.encode()).decode()
    rows = re.findall(r"(\[<\w+>\] )(\w+)\+(0x\w+)", output)
    assert [name for _, name, _ in rows] == WHOLE.replace("*", "").split()
    assert all(stated == address(name, offset) for stated, name, offset in rows)


def test_the_kernels_frames_in_a_profile(kernel):
    starts = dict(map(reversed, re.findall(r"(\w+) T (\w+)", run("nm", kernel.image))))
    sample = "sh     7 [000]     1.000000:     250000 cpu-clock:\n"
    for name, offset in re.findall(r"(\w+)\+(0x\w+)", " ".join(kernel.run("system_call").rows)):
        address = 0xFFFFFFFF81000000 + int(starts[name], 16) + int(offset, 16)
        sample += f"\t{address:x} {name}+{offset} ([kernel.kallsyms])\n"
    sample += "\t           4b7a0 write+0x10 (/bin/busybox)\n\n"
    assert stacks(sample, kernel.folder) == [f"{WHOLE} write"]
    assert stacks(sample) == [f"{BARE} write"]
    in_module = sample.replace(
        "\n\t", "\n\tffffffffc0001010 fat_read+0x10 ([kernel.kallsyms])\n\t", 1
    )
    assert stacks(in_module, kernel.folder) == [f"fat_read {WHOLE} write"]
    assert stacks(sample.replace("ksys_write+0x", "ksys_write+0x1"), kernel.folder) == stacks(
        sample
    )


@pytest.mark.parametrize(
    ("image", "module"),
    [
        ("usr/lib/debug/boot/vmlinux-{}", "usr/lib/debug/lib/modules/{}/kernel/a/demo-one.ko"),
        ("usr/lib/debug/lib/modules/{}/vmlinux", "lib/modules/{}/kernel/a/demo-one.ko.xz"),
        ("lib/modules/{}/build/vmlinux", "lib/modules/{}/extra/demo_one.ko"),
    ],
)
@pytest.mark.parametrize("way", ["folder", "sysroot"])
def test_the_layouts_of_distributions(kernel, tmp_path, image, module, way):
    image, module = (tmp_path / each.format(RELEASE) for each in (image, module))
    for path in (image, module):
        path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(kernel.image, image)
    shutil.copy(kernel.module, module)
    if module.suffix == ".xz":  # Fedora strips it, and keeps the rest in a debug file.
        debug = image.parent / "kernel/a/demo-one.ko.debug"
        debug.parent.mkdir(parents=True)
        run("objcopy", "--only-keep-debug", kernel.module, debug)
        run("objcopy", "--strip-debug", module)
        module.write_bytes(lzma.compress(module.read_bytes()))
        build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", debug))[1]
        link = tmp_path / f"usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
        link.parent.mkdir(parents=True)
        link.symlink_to(debug)
    log = kernel.run("module").log()
    result = read(log, tmp_path) if way == "folder" else read(log, sysroot=tmp_path)
    assert result.notices == []
    assert "demo_work demo_operation*" in notation(result.threads[0].frames)
    assert all(frame.line for frame in result.threads[0].frames if frame.kind != "gap")


def test_an_image_of_any_name_leads_to_its_modules(kernel, tmp_path):
    shutil.copy(kernel.image, tmp_path / "mine")
    shutil.copy(kernel.module, tmp_path)
    (tmp_path / "log").write_text(kernel.run("module").log())
    for option in ("--exe", "-d"):
        outcome = command("backtrace", tmp_path / "log", option, tmp_path / "mine", "--format=json")
        assert [each["name"] for each in json.loads(outcome.out)["modules"]] == [
            "vmlinux",
            "demo_one",
        ]
        assert (outcome.out.count('"tail_call"'), outcome.err) == (2, "")


def test_modules_are_not_opened_in_the_search_for_a_program(kernel):
    paths = SearchPaths([str(kernel.folder)])
    assert [*paths.everything()] == [str(kernel.image)]
    assert [*paths.kernel_modules()] == [str(kernel.module)]


def test_another_build_is_refused(kernel, grown, panic):
    result = read(panic, grown.folder)
    assert notation(result.threads[0].frames) == BARE
    assert not any(frame.line for frame in result.threads[0].frames if frame.kind != "gap")
    assert re.search(r"was not used: its ksys_write has 0x\w+ bytes", result.notices[0])
    assert stacks(panic, grown.folder, kernel.folder) == [WHOLE]
    other_release = read(panic.replace(RELEASE, "6.1.1-small"), kernel.folder)
    assert f"it is for release {RELEASE}" in other_release.notices[0]
    other_id = read(panic.replace(" #1", f" #1 {'ab' * 20}"), kernel.folder)
    assert "its build id is" in other_id.notices[0]


def test_without_a_release_only_one_build_may_fit(kernel, grown):
    telling, other = ("\n".join(kernel.run(each).rows) for each in ("system_call", "retpoline"))
    assert stacks(telling, grown.folder, kernel.folder) == [WHOLE]
    assert "fit it equally" in read(other, grown.folder, kernel.folder).notices[0]
