"""Scores callsites on a real kernel's traces, against the jumps that the kernel took.

    python tools/score_kernel.py [--append WORDS] [--misses] PACKAGES WORK

PACKAGES is a folder into which `dpkg -x` has unpacked a Debian kernel for amd64 or arm64, its
`-dbg` package, and busybox-static. qemu logs a short workload, during which ftrace saves a stack at
some events. A recording that is already in WORK is used again. The status is 1 if a claim is false.
"""

import argparse
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from truth.kernel_guest import Guest
from truth.kernel_tracing import LOG_ITEMS, Symbols, stacks_at_calls

from callsites import Session
from callsites.model.frames import GapReason

MODULES = ("dummy", "loop", "fat", "vfat", "nls_cp437", "nls_ascii")
SCRIPT = r"""
dd if=/dev/zero of=/disk bs=1k count=1024; mkdosfs /disk; losetup /dev/loop0 /disk
grep '\[' /proc/kallsyms
mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
echo 0 >tracing_on; echo 1 >options/stacktrace; echo 1 >options/sym-offset
echo 4096 >buffer_size_kb
for event in kmem/kmalloc sched/sched_switch sched/sched_waking block/block_bio_queue \
    writeback/writeback_mark_inode_dirty timer/timer_start; do echo 1 >events/$event/enable; done
pause start
echo 1 >tracing_on
mount -t vfat /dev/loop0 /mnt; mkdir /mnt/a; echo text >/mnt/a/f; mv /mnt/a/f /mnt/g
ls -l /mnt | cat >/dev/null; rm -r /mnt/a; umount /mnt
ip link add d0 type dummy; ip link set d0 up; ip link del d0
cat /proc/self/status >/tmp/status; usleep 1000
echo 0 >tracing_on
pause stop
grep -v '^#' trace
pause end
"""
ROW = re.compile(r" => ([\w.]+)\+(0x\w+)/0x\w+(?: \[(\w+)\])?$")


class Sample(NamedTuple):
    rows: list[str]
    erased: list[tuple[int, ...] | None]
    """For each row, the functions that had jumped away below it, outermost first; if known."""


def record(packages, work, append):
    options = ["-D", work / "blocks.log", "-dfilter", "0xffff000000000000..0xffffffffffffffff"]
    # Time passes by instructions. Otherwise logging is so slow that only the timer gets to run.
    options += ["-icount", "shift=1,sleep=off"]
    with Guest(packages, work, SCRIPT, MODULES, f"nokaslr {append}", options) as guest:
        console = guest.until("@start")
        guest.tell_monitor(f"log {LOG_ITEMS}")
        guest.resume()
        console += guest.until("@stop")
        guest.tell_monitor("log none")
        guest.resume()
        (work / "console.txt").write_text(console + guest.until("@end"))


def samples(work, symbols, console):
    """The traces that the kernel printed, and a pair of rows for each different gap that ran."""
    unwound, gaps = [], {}
    with open(work / "blocks.log") as log:
        for stack in stacks_at_calls(log, symbols):
            if symbols.at(stack[-1].entered[0]).name == "arch_stack_walk":  # noqa: SIM102
                if "__ftrace_trace_stack" in [symbols.at(c.entered[-1]).name for c in stack[-3:]]:
                    unwound.append(list(stack))
            # The calls with which a kernel stuffs the return predictor enter no function.
            if len(stack) > 1 and symbols.at(stack[-2].entered[0]).address == stack[-2].entered[0]:
                gaps.setdefault(stack[-2], stack[-1].return_address)
    traces = [re.findall(r"^ => .*", text, re.M) for text in console.split("<stack trace>")[1:]]
    if len(traces) != len(unwound):
        raise SystemExit(f"{len(traces)} traces were printed, but {len(unwound)} were seen")
    printed = [_matched(*each, symbols) for each in zip(traces, unwound, strict=True)]
    pairs = [
        Sample(
            [symbols.row_for(inner), symbols.row_for(call.return_address)],
            [None, call.entered[:-1]],
        )
        for call, inner in gaps.items()
    ]
    return printed, [pair for pair in pairs if None not in pair.rows]


def _matched(rows, stack, symbols):
    """A gap is known if the rows on both its sides are neighbours on the shadow stack."""
    depths, calls = [], list(enumerate(reversed(stack)))
    for row in map(ROW.match, rows):
        fitting = (
            depth
            for depth, call in calls
            if row and symbols.means(call.return_address, row[1], int(row[2], 16), row[3])
        )
        depths.append(next(fitting, None))
        calls = [each for each in calls if depths[-1] is None or each[0] > depths[-1]]
    erased = [
        stack[-1 - outer].entered[:-1] if inner is not None and outer == inner + 1 else None
        for inner, outer in pairwise(depths)
    ]
    return Sample(rows, [None, *erased])


def score(session, sampled, symbols, release):
    counts, missed = Counter(), Counter()
    for sample in sampled:
        text = "\n".join([f"Not tainted {release} #1", "Call Trace:", *sample.rows, ""])
        result = session.backtrace_report(text.encode())
        claims = [[]]
        for frame in (frame for thread in result.threads for frame in thread.frames):
            if frame.kind == "physical":
                claims.append([])
            elif frame.kind != "inlined":
                claims[-1].append(frame)
        if result.notices or len(claims) != len(sample.rows) + 1:
            raise SystemExit(f"{text}was not read whole: {result.notices}")
        for row, erased, claimed in zip(sample.rows, sample.erased, claims, strict=False):
            if erased is None:
                continue
            left = list(reversed(erased))
            counts.update(gaps=1, erased=len(erased))
            for frame in claimed:
                if frame.kind == "tail_call":
                    ran = [at for at in left if _is_same(frame, at, symbols)]
                    verdict = "proven" if ran else "false frames"
                    if ran:
                        position = left.index(ran[0])
                        missed.update(symbols.at(at).name for at in left[:position])
                        del left[: position + 1]
                elif frame.missing == "certain" and (frame.reason == GapReason.NO_PATH or not left):
                    verdict = "false gaps"
                else:
                    continue
                counts[verdict] += 1
                if verdict != "proven":
                    names = [symbols.at(at).name for at in erased]
                    print(f"{verdict}: {frame} below {row}; ran {names}")
            missed.update(symbols.at(at).name for at in left)
    return counts, missed


def _is_same(frame, address, symbols):
    """A module's frames have the addresses of its file, so those go by their names."""
    if frame.module == "vmlinux":
        return symbols.at(frame.address).function == symbols.at(address).function
    names = {name.partition(".")[0] for name in symbols.names_at(address)}
    return frame.module == symbols.at(address).module and frame.function in names


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--append", default="", help="more words for the kernel's command line")
    parser.add_argument("--misses", action="store_true", help="list the frames most often missed")
    options = parser.parse_args()
    work = options.work.resolve()
    if not (work / "console.txt").exists():
        record(options.packages, work, options.append)
    console = (work / "console.txt").read_text()
    (system_map,) = options.packages.glob("usr/lib/debug/boot/System.map-*")
    symbols = Symbols(system_map.read_text() + console)
    session, is_false = Session([options.packages]), False
    names = ("printed traces", "different gaps")
    for name, sampled in zip(names, samples(work, symbols, console), strict=True):
        counts, missed = score(session, sampled, symbols, system_map.name.partition("-")[2])
        share = counts["proven"] / max(1, counts["erased"])
        print(
            f"{len(sampled):,} {name}: {counts['proven']:,} of {counts['erased']:,} erased frames "
            f"proven ({share:.0%}), in {counts['gaps']:,} gaps; "
            f"{counts['false frames']} false frames, {counts['false gaps']} false gaps"
        )
        if options.misses:
            print(*(f"  {count:5} {name}" for name, count in missed.most_common(20)), sep="\n")
        is_false = is_false or counts["false frames"] or counts["false gaps"]
    raise SystemExit(bool(is_false))


if __name__ == "__main__":
    main()
