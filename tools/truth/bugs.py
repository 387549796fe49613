"""The programs in testdata/programs/bugs/, built four ways and crashed.

Run with a folder's name, it prints how many groups our signatures and the peers' top frames give.
"""

import re
import subprocess
import sys
from pathlib import Path

from truth.building import PROGRAMS, Toolchain
from truth.crashing import PEER_ENVIRONMENT, crash, gdb

SECRET = "hunter2-0c41f7-planted"
SOURCES = sorted(path for path in (PROGRAMS / "bugs").iterdir() if path.suffix in (".c", ".cc"))
BUILDS = [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O1", "-O2")]


def crash_bug(folder, source, compiler="gcc", level="-O2", *flags, depth=0):
    """The core of one build. The secret is in its arguments, its environment and its heap."""
    program = folder / f"{source.stem}-{compiler}{level}"
    flags = [level, "-fstack-protector-strong", "-pthread", *flags, "-o", program]
    Toolchain(compiler).compile(source.parent, source.name, *flags, cxx=source.suffix == ".cc")
    run_folder = folder / f"{program.name}.run"
    return crash(run_folder, program, SECRET, depth, environment={"TOKEN": SECRET})[0]


def crash_all(folder):
    """The cores of each bug, by its name. Each build recurses to another depth."""
    return {
        source.stem: [
            crash_bug(folder, source, *build, depth=number**3)
            for number, build in enumerate(BUILDS)
        ]
        for source in SOURCES
    }


def _gdb_names(core):
    program = core.parent.with_suffix("")
    rows = re.findall(
        r"^#\d+ .*", gdb(program, core, commands=["echo STACK\\n", "bt 40"]).split("STACK")[1], re.M
    )
    return [re.sub(r"^#\d+ +(?:0x\w+ in )?| \((?!anon).*", "", row) for row in rows]


def _eu_stack_names(core):
    command = [*PEER_ENVIRONMENT, "eu-stack", "-i", "-n", "40", f"--core={core}"]
    thread = subprocess.run(command, capture_output=True, text=True).stdout.split("TID ")[1]
    return re.findall(r"^#\d+ +0x\w+ *(.*)", thread, re.M)


def _report(label, cores, key):
    keys = {name: {key(core) for core in each} for name, each in cores.items()}
    everything = [each for own in keys.values() for each in own]
    split = sum(len(own) > 1 for own in keys.values())
    mixed = sum(any(everything.count(each) > 1 for each in own) for own in keys.values())
    print(f"{label}: {len(set(everything))} groups, {split} bugs split, {mixed} mixed with another")


def main(folder):
    from callsites import Frame, Session
    from callsites.diagnosis.machinery import is_machinery

    def own(names):
        """A peer has the benefit of our list of the functions that are only machinery."""
        frames = [Frame("physical", None, name) for name in names]
        return [frame.function for frame in frames if not is_machinery(frame)]

    cores = crash_all(folder)
    with Session() as session:
        _report("callsites", cores, lambda core: session.backtrace_report(core).signature)
    for peer, read in (("GDB", _gdb_names), ("eu-stack", _eu_stack_names)):
        names = {core: read(core) for each in cores.values() for core in each}
        _report(f"{peer}, top 3", cores, lambda core, names=names: tuple(names[core][:3]))
        _report(f"{peer}, top 3 less machinery", cores, lambda c, n=names: tuple(own(n[c])[:3]))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
