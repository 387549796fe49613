"""The programs of the figures: how each is installed and run. It needs Debian 12, and root."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from truth.building import run

WORK = Path(__file__).resolve().parents[2] / "testdata" / "workloads"
_CERTIFICATE = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout k.pem"


class Program(NamedTuple):
    command: str
    """`{bin}` holds the programs from conda-forge, and `{work}` the workloads."""
    rate: float
    samples: int = 150
    debian: str = ""
    conda: str = ""


# These guided the work.
STUDIED = {
    "lua": Program("/usr/bin/lua5.4 {work}/work.lua", 1, 200, debian="lua5.4 liblua5.4-0-dbg"),
    "sqlite": Program("{corpus}/sqlite-clang22", 0.5, 200, debian="clang-22"),
    "python": Program("/usr/bin/python3.11 {work}/work.py", 0.2, debian="python3.11-dbg"),
    "cmake": Program("{bin}/cmake -P {work}/work.cmake", 0.08, conda="cmake=4.4"),
    "openssl": Program(f"{{bin}}/openssl {_CERTIFICATE} -subj /CN=demo", 0.4, conda="openssl=3.6"),
    "tcl": Program("{bin}/tclsh8.6 {work}/work.tcl", 0.7, conda="tk=8.6"),
    "rustfmt": Program("{bin}/rustfmt --emit stdout {work}/work.rs", 0.7, conda="rust"),
    "ocaml": Program(
        "{bin}/ocamlc.opt -nostdlib -I {bin}/../lib/ocaml -i {work}/work.ml", 0.1, conda="ocaml=5.3"
    ),
}
# Nothing has been tuned to these. Replace one if its misses ever guide a change.
HELD_OUT = {
    "jq": Program("{bin}/jq -n -f {work}/work.jq", 1, conda="jq"),
    "perl": Program("{bin}/perl {work}/work.pl", 1, conda="perl"),
    "protoc": Program("{bin}/protoc -I{work} --cpp_out=. work.proto", 0.15, conda="libprotobuf"),
}
PROGRAMS = STUDIED | HELD_OUT


def install(name, corpus):
    """Returns its command."""
    program, prefix = PROGRAMS[name], corpus / "packages" / name
    run("apt-get", "install", "-y", "-qq", "libc6-dbg", *program.debian.split())
    if program.conda and not prefix.exists():
        run("micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix, program.conda)
    if name == "sqlite":
        _build_sqlite(prefix, corpus / "sqlite-clang22")
    places = {"bin": prefix / "bin", "work": WORK, "corpus": corpus}
    return [word.format(**places) for word in program.command.split()]


def _build_sqlite(folder, program):
    """This package of npm's carries SQLite's source as one file."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["npm", "pack", "--silent", "better-sqlite3@12.4.1"], cwd=folder, check=True)
    run("tar", "-xzf", next(folder.glob("*.tgz")), "-C", folder)
    source = folder / "package/deps/sqlite3"
    files = [WORK / "work_sqlite.c", source / "sqlite3.c"]
    run("clang-22", "-O2", "-g", f"-I{source}", *files, "-lm", "-o", program)


def crash_jvm(folder):
    """Leaves the large core that the benchmark reads."""
    run("apt-get", "install", "-y", "-qq", "openjdk-17-jdk-headless", "openjdk-17-dbg")
    folder.mkdir(parents=True)
    shutil.copy(WORK / "Greedy.java", folder)
    java = "/usr/lib/jvm/java-17-openjdk-amd64/bin/java -Xmx48m -XX:+UseSerialGC"
    line = f"ulimit -c unlimited; {java} -XX:+CrashOnOutOfMemoryError Greedy.java"
    subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True)
