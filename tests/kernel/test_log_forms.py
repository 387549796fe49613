"""A kernel's reports as loggers carry them, and those whose first stack is not the guilty one."""

import json
import re
import textwrap

import pytest
from support import ROOT, command
from truth.judging import notation

from callsites import Session

LOGS = ROOT / "testdata" / "kernel"
OOPS = (LOGS / "oops.txt").read_text()
TASK = "CPU: 1 PID: 7 Comm: sh Not tainted 6.1.0 #1\nCall Trace:\n"


def rows(names):
    return "".join(f" {name}+0x4/0x10\n" for name in names.split())


def read(tmp_path, text):
    (tmp_path / "log").write_text(text)
    return Session().backtrace_report(tmp_path / "log")


@pytest.mark.parametrize(
    "carried",
    [
        lambda line: f"__CURSOR=s=1\n_TRANSPORT=kernel\nPRIORITY=4\nMESSAGE={line}\n_HOSTNAME=h\n",
        lambda line: json.dumps({"PRIORITY": "4", "MESSAGE": line, "_HOSTNAME": "h"}),
        lambda line: f"Jan 02 13:17:42 host kernel: \x1b[0;1;38:5:185m{line}\x1b[0m",
        lambda line: f"Jan  2 13:17:42 10.0.0.2 {line.strip()}",
        lambda line: f"kern.log:12:{line}",
        lambda line: f"{line}^M",
        lambda line: f"{line}#015",
    ],
    ids=["export", "json", "colours", "netconsole", "grep", "caret", "syslog"],
)
def test_a_logger_changes_nothing(tmp_path, carried):
    text = "".join(carried(line[15:]) + "\n" for line in OOPS.splitlines())
    result = read(tmp_path, text)
    assert [notation(thread.frames) for thread in result.threads] == [
        notation(thread.frames) for thread in read(tmp_path, OOPS).threads
    ]
    assert (result.crash.kind, result.crash.function) == ("null-dereference", "store")


def test_red_hats_taints_hide_neither_the_release_nor_a_live_patch(tmp_path):
    task = "CPU: 1 PID: 7 Comm: sh Tainted: G   OE K  --------- -t - 4.18.0-348.el8.x86_64 #1\n"
    notices = " ".join(read(tmp_path, task + rows("inner outer")).notices)
    assert "release 4.18.0-348.el8.x86_64" in notices
    assert "live patch" in notices


def test_the_next_boot_does_not_give_an_oops_its_release(tmp_path):
    result = read(tmp_path, OOPS + "[    0.000000] Linux version 6.13.1 (a@b) (gcc) #1 SMP\n")
    assert "release 6.12.122" in result.notices[0]


@pytest.mark.parametrize(
    "text",
    [
        "WARNING: possible circular locking dependency detected\n-> #1 (&a){+.+.}-{3:3}:\n"
        + rows("lock_acquire innocent")
        + TASK
        + rows("dump_stack check_noncircular lock_acquire __mutex_lock guilty"),
        "BUG: sleeping function called from invalid context at a.c:1\nPreemption disabled at:\n"
        + rows("innocent")
        + TASK
        + rows("dump_stack __might_resched guilty"),
        "rcu: INFO: rcu_sched self-detected stall on CPU\n"
        + TASK
        + rows("dump_stack rcu_dump_cpu_stacks hrtimer_interrupt el1h_64_irq guilty"),
        "BUG: KASAN: double-free in guilty+0x4/0x10\n" + TASK + rows("kasan_report kfree guilty"),
        "watchdog: BUG: soft lockup - CPU#0 stuck\n"
        + TASK
        + rows("delay_tsc panic watchdog_timer_fn asm_sysvec_apic_timer_interrupt guilty"),
        "sh invoked oom-killer: gfp_mask=0x140dca\n"
        + TASK
        + rows("check_panic_on_oom out_of_memory __folio_alloc vma_alloc_folio_noprof guilty"),
    ],
    ids=["lockdep", "atomic", "stall", "double-free", "lockup", "oom"],
)
def test_the_blame(tmp_path, text):
    assert read(tmp_path, text).crash.function == "guilty"


def test_the_two_accesses_of_a_race_are_two_stacks(tmp_path):
    access = "write to 0xffff888112fb0800 of 8 bytes by task {} on cpu 0:\n"
    text = "BUG: KCSAN: data-race in a / c\n"
    text += access.format(7) + rows("a b") + access.format(8) + rows("c d")
    assert [thread.id for thread in read(tmp_path, text).threads] == [7, 8]


def test_syzbots_rows_keep_their_lines_and_modules(tmp_path):
    text = TASK + " inner+0x4/0x10 fs/a.c:3 [xfs]\n outer+0x4/0x10 fs/b.c:9\n"
    frames = [f for f in read(tmp_path, text).threads[0].frames if f.kind == "physical"]
    assert [(f.module, f.file, f.line) for f in frames] == [
        ("xfs", "fs/a.c", 3),
        ("vmlinux", "fs/b.c", 9),
    ]


def test_a_panic_on_a_warning_is_the_same_crash(tmp_path):
    text = "WARNING: CPU: 1 PID: 7 at a.c:1 f+0x4/0x10\n" + TASK + rows("f g")
    text += "Kernel panic - not syncing: kernel: panic_on_warn set ...\n" + TASK + rows("panic f g")
    (tmp_path / "log").write_text(text)
    groups = re.findall(r"^\d+ x .*", command("group", tmp_path / "log").out, re.M)
    assert groups == ["1 x kernel warning in f"]


def test_a_warning_does_not_hide_the_oops_after_it(tmp_path):
    result = read(tmp_path, (LOGS / "warning-in-interrupt.txt").read_text() + OOPS)
    assert any("other causes (null-dereference)" in notice for notice in result.notices)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("divide error: 0000", "division-by-zero"),
        ("general protection fault: 0000", "general-protection-fault"),
        ("segment-related general protection fault: fff0", "general-protection-fault"),
        ("int3: 0000", "kernel-oops"),
    ],
)
@pytest.mark.parametrize("start", ["", "Oops: "])
def test_newer_kernels_put_oops_before_each_trap(tmp_path, start, line, kind):
    text = f"{start}{line} [#1] PREEMPT SMP NOPTI\n{TASK}{rows('f g')}"
    assert read(tmp_path, text).crash.kind == kind


@pytest.mark.parametrize("width", range(44, 80, 4))
def test_a_mail_wraps_neither_stale_rows_into_frames_nor_modules_away(tmp_path, width):
    lines = [f"Jan 04 17:42:11 web-1 kernel: {line[15:]}" for line in OOPS.splitlines()]
    wrapped = [textwrap.fill(line, width, break_long_words=False) for line in lines]

    def places(text):
        threads = read(tmp_path, "\n".join(text)).threads
        return {(f.function, f.module) for each in threads for f in each.frames if f.kind != "gap"}

    assert ("vfs_write", "vmlinux") in places(wrapped) <= places(lines)


def test_the_stacks_of_proc_with_greps_prefixes(tmp_path):
    text = "".join(f"/proc/{n}/stack:[<0>] {name}+0x4/0x10\n" for n in (1, 2) for name in "fg")
    assert [notation(each.frames) for each in read(tmp_path, text).threads] == ["f g", "f g"]


def test_ftraces_rows_with_addresses(tmp_path):
    text = "<stack trace>\n => f+0x4/0x10 <ffffffff81000104>\n => g+0x4/0x10 <ffffffff81000204>\n"
    assert notation(read(tmp_path, text).threads[0].frames) == "f g"


@pytest.mark.parametrize("above", ["Hardware name", "Code: ", "RAX: ", "<TASK>", " set+"])
def test_another_cpus_fault_inside_a_header_is_not_blamed_on_this_stack(tmp_path, above):
    at = OOPS.rindex("\n", 0, OOPS.index(above)) + 1
    text = f"{OOPS[:at]}WARNING: CPU: 3 PID: 9 at a.c:1 other+0x4/0x10\n{OOPS[at:]}"
    (tmp_path / "log").write_text(text)
    titles = [each["title"] for each in command("group", "--format=json", tmp_path / "log").objects]
    assert "kernel warning" in titles


def test_a_paste_without_the_header_is_still_blamed(tmp_path):
    kept = [line for line in OOPS.splitlines(True) if not re.search("CPU:|Hardware|Code:", line)]
    assert read(tmp_path, "".join(kept)).crash.function == "store"


def test_a_later_oops_repeats_the_registers_of_the_first(tmp_path):
    start, end = OOPS.split("---[ end trace", 1)
    assert "RIP: 0010:store+" in end
    text = f"{start}---[ end trace{end.replace('0010:store+', '0010:earlier+')}"
    assert len(read(tmp_path, text).threads) == 1


def test_a_page_fault_between_two_rows_is_not_blamed_on_the_rest_of_that_stack(tmp_path):
    fault = "BUG: kernel NULL pointer dereference, address: 0000000000000000\n"
    crash = read(tmp_path, TASK + rows("f g") + fault + rows("innocent h")).crash
    assert (crash.kind, crash.function) == ("null-dereference", None)
