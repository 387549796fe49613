"""Scores backtraces on stacks that follow the branches which llvm-objdump shows in a Mach-O binary.

    python tools/score_frameworks.py BINARY DSYM [--arch ARCH] [--dsym-alone] [-n STACKS]

Nothing runs, so a stack is one that the code allows, and not one that was seen. All that is
expected comes from LLVM's tools: the bounds of functions, their branches, and the selectors.
"""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from truth.building import LLVM, run

from callsites import Session

LOAD_ADDRESS = 0x104000000
SYSTEM_ADDRESS = 0x190000000
SYSTEM_IMAGES = [
    "/System/Library/PrivateFrameworks/UIKitCore.framework/UIKitCore",
    "/usr/lib/system/libsystem_kernel.dylib",
]
KINDS = ("direct", "one method", "several methods", "indirect", "from system", "into system")
_INSTRUCTION = re.compile(r" *([0-9a-f]+):\t(\S+)\t?(.*?)(?: *(?:;|##) (.*))?$")
_JUMP = re.compile(r"b|b\.\w+|[ct]bn?z|j\w+")
_LONGEST_CHAIN = 6


class Branch(NamedTuple):
    address: int
    end: int
    is_call: bool
    target: int | None = None
    selector: str | None = None
    imported: str | None = None


class Case(NamedTuple):
    """A call, the functions that then jumped on, and the one that is running."""

    call: Branch | None
    """None if a system library made it."""
    erased: list[int]
    running: int | None
    """None if it is in a system library."""


class Framework:
    """One slice of a binary, as LLVM's tools show it."""

    def __init__(self, binary, dsym, arch="arm64"):
        self.path, self.arch = Path(binary), arch
        (dwarf,) = Path(dsym).glob("Contents/Resources/DWARF/[!.]*")
        headers = self._objdump("--private-headers")
        self.uuid = re.search(r"uuid (\S+)", headers)[1]
        self.base = int(re.search(r"segname __TEXT\n +vmaddr (\S+)", headers)[1], 16)
        starts = re.findall(r"^[0-9a-f]+$", self._objdump("--function-starts"), re.M)
        self.starts = sorted(int(start, 16) for start in starts)
        self.symbols = defaultdict(list)
        for line in run(LLVM / "llvm-nm", f"--arch={arch}", dwarf).splitlines():
            if line[17:18] in ("t", "T"):
                self.symbols[int(line[:16], 16)].append(line[19:].removeprefix("_"))
        self.methods = defaultdict(list)
        for start in self.starts:
            for name in self.symbols[start]:
                if method := re.fullmatch(r"[-+]\[\S+ (\S+)\]", name):
                    self.methods[method[1]].append(start)
        self.branches = defaultdict(list)
        self._read_branches()

    def _objdump(self, *options):
        options = ("--macho", f"--arch={self.arch}", "--no-show-raw-insn", *options)
        listing = subprocess.check_output([LLVM / "llvm-objdump", *options, self.path])
        return listing.decode(errors="replace")  # It quotes string literals as they are.

    def _instructions(self, *options):
        lines = map(_INSTRUCTION.match, self._objdump("-d", *options).splitlines())
        return [(int(line[1], 16), line[2], line[3], line[4] or "") for line in lines if line]

    def function_at(self, address):
        return self.starts[bisect_right(self.starts, address) - 1]

    def _read_branches(self):
        code = self._instructions()
        # With --macho a target is printed as a name, which several functions may have.
        options = ("-d", f"--arch-name={self.arch.replace('_', '-')}", "--no-show-raw-insn")
        with tempfile.NamedTemporaryFile() as thin:
            shutil.copy(self.path, thin.name)
            if "Non-fat" not in run(LLVM / "llvm-lipo", "-info", self.path):
                run(LLVM / "llvm-lipo", "-thin", self.arch, self.path, "-output", thin.name)
            listing = run(LLVM / "llvm-objdump", *options, thin.name)
        direct = re.findall(r"^ *([0-9a-f]+):[^#\n]*?\s0x([0-9a-f]+) <", listing, re.M)
        targets = {int(at, 16): int(target, 16) for at, target in direct}
        stubs, starts, loaded = self._message_stubs(), set(self.starts), None
        for (at, name, operands, comment), (end, *_) in pairwise(code):
            if re.search(r"^x1,|, %rsi$", operands):
                loaded = comment.split()[-1] if comment.startswith("Objc selector ref: ") else None
            is_call = name in ("bl", "blr", "callq")
            if not is_call and not _JUMP.fullmatch(name):
                continue
            target, branch = targets.get(at), Branch(at, end, is_call)
            if target in starts:
                branch = branch._replace(target=target)
            elif target in stubs:
                branch = branch._replace(selector=stubs[target])
            elif (
                comment.startswith("Objc message")
                or comment.endswith(" _objc_msgSend")
                or (
                    loaded and target is None  # x86-64 code keeps the dispatcher in a register.
                )
            ):
                is_to_super = "super]" in comment
                branch = branch._replace(selector="?" if is_to_super else loaded or "?")
            elif comment.startswith("symbol stub for: "):
                branch = branch._replace(imported=comment.split()[-1][1:])
            loaded = None
            is_indirect_call = is_call and target is None
            if any(branch[3:]) or is_indirect_call:
                self.branches[self.function_at(at)].append(branch)

    def _message_stubs(self):
        """The selector of each stub. The instruction that loads it is one of the first two."""
        if "__objc_stubs" not in self._objdump("--section-headers"):
            return {}
        code = self._instructions("--section=__TEXT,__objc_stubs")
        step_back = 0 if self.arch == "x86_64" else 4
        return {
            at - step_back: comment.split()[-1]
            for at, _, _, comment in code
            if comment.startswith("Objc selector ref: ")
        }

    def cases(self, kind, count):
        """Up to `count` different stacks of one of the `KINDS`, the same in every run."""
        rng, found = random.Random(kind), {}
        branches = [each for own in self.branches.values() for each in own]
        calls = [each for each in branches if each.is_call]
        entered = {each.target for each in branches}
        # A function to which nothing branches is there because its address is taken.
        taken = [start for start in self.starts if start not in entered]
        indirect = [each for each in calls if not any(each[3:])]
        known = [each for each in calls if self._targets(each, kind)]
        for _ in range(200 * count if known else 0):
            if kind == "from system" or (kind == "indirect" and indirect):
                call = rng.choice(indirect) if kind == "indirect" else None
                case = self._walk(call, rng.choice(taken), kind, rng)
            else:
                call = rng.choice(known)
                case = self._walk(call, rng.choice(self._targets(call, kind)), kind, rng)
            # Stacks from which nothing was erased can only show false frames, so few are kept.
            if case and (case.erased or len(found) % 8 == 0):
                found[case.call, tuple(case.erased), case.running] = case
            if len(found) == count:
                break
        return list(found.values())

    def _targets(self, branch, kind):
        if branch.target is not None:
            return [branch.target]
        methods = self.methods.get(branch.selector, [])
        is_wanted = kind == "several methods" or (kind == "one method" and len(methods) == 1)
        return methods if is_wanted else []

    def _walk(self, call, function, kind, rng):
        path, taken = [function], [call]
        while len(path) < _LONGEST_CHAIN and rng.random() < 0.8:
            jumps = [each for each in self.branches.get(path[-1], ()) if not each.is_call]
            if kind == "into system" and any(jump.imported for jump in jumps):
                return Case(call, path, None)
            steps = [(j, to) for j in jumps for to in self._targets(j, kind) if to not in path]
            if not steps:
                break
            jump, function = rng.choice(steps)
            path.append(function)
            taken.append(jump)
        counts = [len(self.methods[each.selector]) for each in taken if each and each.selector]
        wanted = {"into system": False, "one method": counts, "several methods": set(counts) - {1}}
        return Case(call, path[:-1], path[-1]) if wanted.get(kind, True) else None

    def report(self, case):
        """The stack as an .ips report."""
        images = [{"path": f"/private/App.app/{self.path.name}", "base": LOAD_ADDRESS}]
        images[0] |= {"uuid": self.uuid, "arch": self.arch}
        for number, path in enumerate(SYSTEM_IMAGES):
            base = SYSTEM_ADDRESS + (number << 24)
            images.append(
                {"path": path, "base": base, "size": 1 << 24, "uuid": f"{number + 1:032x}"}
            )
        frames = [
            {"imageIndex": 0, "imageOffset": address - self.base}
            if address
            else {"imageIndex": system_image, "imageOffset": 0x1234}
            for address, system_image in [(case.running, 2), (case.call and case.call.end, 1)]
        ]
        return {"usedImages": images, "threads": [{"triggered": True, "frames": frames}]}


def score(framework, session, kind, count):
    """Counts the erased frames, those that were put back, and those that did not run."""
    tally = Counter()
    for case in framework.cases(kind, count):
        frames = (
            session.backtrace_report(json.dumps(framework.report(case)).encode()).threads[0].frames
        )
        tally.update(stacks=1, erased=len(case.erased))
        for frame in frames:
            if frame.kind == "tail_call":
                function = framework.function_at(framework.base + frame.module_offset)
                tally[frame.evidence if function in case.erased else f"false {frame.evidence}"] += 1
    return tally


def score_names(framework, session):
    """Counts the Swift functions and the folded ones, by what a frame in each of them shows."""
    tally = Counter()
    for start in framework.starts:
        symbols = framework.symbols[start]
        is_swift = any(symbol.startswith("$s") for symbol in symbols)
        if is_swift or len(symbols) > 1:
            report = framework.report(Case(None, [], start))
            del report["threads"][0]["frames"][1:]
            frames = session.backtrace_report(json.dumps(report).encode()).threads[0].frames
            tally["Swift functions"] += is_swift
            tally["mangled"] += any("$s" in (frame.function or "$s") for frame in frames)
            tally["with several symbols"] += len(symbols) > 1
            tally["marked as folded"] += len(symbols) > 1 and any(
                frame.folded_with for frame in frames
            )
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binary")
    parser.add_argument("dsym")
    parser.add_argument("--arch", default="arm64")
    parser.add_argument("--dsym-alone", action="store_true")
    parser.add_argument("-n", type=int, default=500, help="the most stacks of each kind")
    arguments = parser.parse_args()
    framework = Framework(arguments.binary, arguments.dsym, arguments.arch)
    with tempfile.TemporaryDirectory() as folder:
        # A copy, so that the binary is not found beside it.
        paths = [shutil.copytree(arguments.dsym, Path(folder, Path(arguments.dsym).name))]
        if not arguments.dsym_alone:
            paths.append(arguments.binary)
        with Session(paths, likely=True) as session:
            columns = ("stacks", "erased", "proven", "likely", "false proven", "false likely")
            print(f"{'':16}" + "".join(f"{column:>14}" for column in columns))
            for kind in KINDS:
                tally = score(framework, session, kind, arguments.n)
                print(f"{kind:16}" + "".join(f"{tally[column]:14}" for column in columns))
            print(", ".join(f"{n} {what}" for what, n in score_names(framework, session).items()))


if __name__ == "__main__":
    main()
