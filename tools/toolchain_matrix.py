"""Builds one program with every toolchain, and holds callsites to llvm-dwarfdump and to real runs.

    python tools/toolchain_matrix.py [--only TEXT] FOLDER_OF_C_FILES [ARGUMENT...]

It prints the table of docs/support.md. The tests run the same cells on a small program.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from truth.building import LLVM, Toolchain, run
from truth.judging import event_for, faults
from truth.recording import record
from truth.tracing import trace_elf

from callsites import Session

GCC, CLANG = Toolchain("gcc"), Toolchain("clang")
COLLECT = "-ffunction-sections -Wl,--gc-sections"


class Cell(NamedTuple):
    name: str
    toolchain: Toolchain
    flags: str = ""
    after: str = ""
    """What is done to the program once it is linked."""

    @property
    def tools(self):
        return (*self.toolchain.tools, LLVM / "llvm-dwarfdump", LLVM / "llvm-bolt", "mold", "xz")


def _everywhere(arch, flags=""):
    return [
        Cell(f"{arch}, {compiler} {flags}".strip(), Toolchain(compiler, arch), f"-static {flags}")
        for compiler in ("gcc", "clang")
    ]


CELLS = [
    Cell("GCC, split DWARF 5", GCC, "-gsplit-dwarf"),
    Cell("GCC, split DWARF 4", GCC._replace(dwarf=4), "-gsplit-dwarf"),
    Cell("GCC, .dwp 4", GCC._replace(dwarf=4), "-gsplit-dwarf", "dwp"),
    Cell("clang, split DWARF 5", CLANG, "-gsplit-dwarf"),
    Cell("clang, .dwp 5", CLANG, "-gsplit-dwarf", "dwp"),
    Cell("clang, .dwp 4", CLANG._replace(dwarf=4), "-gsplit-dwarf", "dwp"),
    Cell("GCC, 64-bit DWARF", GCC, "-gdwarf64"),
    Cell("clang, 64-bit DWARF", CLANG, "-gdwarf64"),
    Cell("GCC, type units 5", GCC, "-fdebug-types-section"),
    Cell("GCC, type units 4", GCC._replace(dwarf=4), "-fdebug-types-section"),
    Cell("GCC and clang, DWARF 3 to 5 mixed", GCC, after="mixed"),
    Cell("MiniDebugInfo", GCC, after="mini"),
    Cell("GCC, LTO", GCC, "-flto"),
    Cell("clang, full LTO", CLANG, "-flto"),
    Cell("clang, thin LTO", CLANG, "-flto=thin"),
    Cell("clang, basic-block sections", CLANG, "-fbasic-block-sections=all"),
    Cell("clang, machine outliner", Toolchain("clang", "arm64"), "-Oz -moutline"),
    Cell(
        "BOLT",
        CLANG,
        "-Wl,--emit-relocs",
        "bolt",
    ),
    Cell("GNU ld, collection", GCC, COLLECT),
    Cell("gold, collection and folding", GCC, f"{COLLECT} -fuse-ld=gold -Wl,--icf=all"),
    Cell("lld, collection and folding", CLANG, f"{COLLECT} -Wl,--icf=all"),
    Cell("mold, collection and folding", GCC, f"{COLLECT} -fuse-ld=mold -Wl,--icf=all"),
    *_everywhere("arm64"),
    *_everywhere("x86"),
    *_everywhere("arm", "-mthumb"),
    *_everywhere("arm", "-marm"),
    *_everywhere("riscv64"),
    Cell("s390x (DWARF alone), GCC", Toolchain("gcc", "s390"), "-static"),
]


def build(cell, sources, folder):
    """The program, a copy that has all its symbols, and the objects."""
    flags, objects = cell.flags.split(), []
    mixture = [GCC._replace(dwarf=3), CLANG, GCC._replace(dwarf=4), GCC]
    for number, source in enumerate(sources):
        toolchain = mixture[number % 4] if cell.after == "mixed" else cell.toolchain
        objects.append(folder / f"{source.stem}.o")
        toolchain.compile(source.parent, *flags, "-c", source, "-o", objects[-1])
    program = whole = folder / "program"
    cell.toolchain.compile(folder, *flags, *objects, "-lm", "-o", program)
    if cell.after == "dwp":
        run(LLVM / "llvm-dwp", *folder.glob("*.dwo"), "-o", f"{program}.dwp")
        run("rm", *folder.glob("*.dwo"))
        objects = []
    elif cell.after == "bolt":
        program = whole = folder / "bolted"
        options = ["--update-debug-sections", "--reorder-blocks=reverse", "--lite=0"]
        run(LLVM / "llvm-bolt", folder / "program", "-o", program, *options)
    elif cell.after == "mini":
        program = folder / "stripped"
        run("objcopy", "--only-keep-debug", whole, folder / "mini")
        run("strip", "--strip-debug", folder / "mini")
        run("xz", folder / "mini")
        run("objcopy", "-S", f"--add-section=.gnu_debugdata={folder}/mini.xz", whole, program)
    return program, whole, [] if "-flto" in cell.flags else objects


def sites_by_llvm(path):
    """Each entry's address, and whether that is a return address."""
    files = [path, *path.parent.glob("*.dwp"), *path.parent.glob("*.dwo")]
    if len(files) > 1:  # It resolves no addresses in split units, so the entries are counted.
        return sum(len(_entries(file)) for file in files[1:])
    found = set()
    for entry in _entries(path):
        if match := re.search(r"DW_AT_(call_return_pc|low_pc|call_pc)\s+\((0x\w+)", entry):
            found.add((int(match[2], 16), match[1] != "call_pc"))
    return found


def _entries(path):
    words = [LLVM / "llvm-dwarfdump", "--debug-info", path]  # It fails on a .dwo's ranges.
    text = subprocess.run(words, capture_output=True, text=True).stdout
    return re.findall(r"DW_TAG_(?:GNU_)?call_site\n(.*?)\n\n", text, re.S)


def dumped(path):
    words = [sys.executable, "-m", "callsites", "dump", "--format=json", path]
    lines = subprocess.run(words, capture_output=True, check=True).stdout.splitlines()
    return [site for line in lines for site in json.loads(line)["call_sites"]]


def disagreements(path, code):
    """`code` tells which addresses lie in a function that was kept."""
    ours, theirs = [site for site in dumped(path) if "die_offset" in site], sites_by_llvm(path)
    if isinstance(theirs, int):
        return len(ours), [] if len(ours) == theirs else [f"{len(ours)} sites, not {theirs}"]
    keys = ("address", "return_address")
    listed = {
        (int(s[k], 16) + pad, k != "address")
        for s in ours
        for k in keys
        if k in s
        for pad in (0, -4 * (k == "address"))
    }
    lacking = {site for site in theirs - listed if code(site[0] - site[1])}
    return len(ours), [f"no site at {address:#x}" for address, _ in sorted(lacking)]


def check(cell, sources, arguments, folder):
    """Counts, and whatever is wrong."""
    program, whole, objects = build(cell, sources, folder)
    arch, counts, wrong = cell.toolchain.arch, Counter(), []
    images, addresses = trace_elf(whole, arch, arguments=arguments)
    if cell.after != "mini":
        own = next(image for image in images if image.path == whole)
        bias = own.start if "-static" not in cell.flags else 0
        counts["sites"], wrong = disagreements(program, lambda a: own.function_at(a + bias))
        audits = Session().verify(program)
        if objects:
            run(LLVM / "llvm-ar", "rc", folder / "objects.a", *objects)
            audits += Session().verify(folder / "objects.a")
            counts["in objects"] = sum("die_offset" in s for s in dumped(folder / "objects.a"))
        errors = [f for audit in audits for f in audit.findings if f.severity == "error"]
        wrong += [str(error) for error in errors if not error.known]
        wrong += [
            str(f)
            for a in audits
            for f in a.findings
            if cell.toolchain.compiler == "gcc"
            and f.rule.startswith("missing")
            and cell.after != "mixed"
        ]
    recording, session = record(images, addresses, arch), Session()
    for image in recording["images"]:
        image["code_file"] = (
            str(program) if image["code_file"] == str(whole) else image["code_file"]
        )
    for sample in recording["moments"]:
        frames = session.backtrace_report(event_for(recording, sample)).threads[0].frames
        wrong += faults(sample, frames, slack=5 * (arch == "s390"))
        counts["erased"] += len({each["entry"] for each in sample[0]["erased"] or ()})
        counts["found"] += sum(frame.kind == "tail_call" for frame in frames)
    return counts, wrong


def row(sources, arguments, cell):
    with tempfile.TemporaryDirectory() as folder:
        counts, wrong = check(cell, sources, arguments, Path(folder))
    for fault in wrong[:4]:
        print(f"{cell.name}: {fault}", file=sys.stderr)
    found = f"{counts['found']} of {counts['erased']}"
    return f"| {cell.name} | {counts['sites']:,} | {found} | {len(wrong)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a pattern for the cells' names")
    parser.add_argument("folder", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    work = partial(row, sorted(options.folder.resolve().glob("*.c")), options.arguments)
    print("| Build | Call sites | Erased frames found | Faults |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor() as pool:
        for line in pool.map(work, [c for c in CELLS if re.search(options.only, c.name)]):
            print(line, flush=True)


if __name__ == "__main__":
    main()
