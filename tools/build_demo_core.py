"""Rebuilds the program and the core in testdata/crash/, which the README shows.

The thread gets a new id, so the README needs the new output.
"""

import gzip
import shutil
import tempfile
from pathlib import Path

from truth.building import PROGRAMS, run
from truth.crashing import crash

ROOT = PROGRAMS.parents[1]


def main():
    fixture, sources = ROOT / "testdata" / "crash", (PROGRAMS / "demo").relative_to(ROOT)
    fixture.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "shop"
        flags = ["-O2", "-g", "-static", "-nostdlib", f"-ffile-prefix-map={ROOT}=."]
        flags += ["-Wl,--build-id", sources / "shop.c", sources / "start.S"]
        run("gcc", *flags, "-o", program, cwd=ROOT)
        # A core holds the environment, so there must be none.
        core, _ = crash(Path(folder) / "run", "env", "-i", program)
        shutil.copy(program, fixture / "shop")
        (fixture / "core.gz").write_bytes(gzip.compress(core.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
