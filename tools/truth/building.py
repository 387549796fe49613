"""Builds the test programs with each toolchain, and records them running."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from truth.recording import record
from truth.tracing import GCC, QEMU, TRIPLES, trace_elf, trace_mach_o

PROGRAMS = Path(__file__).resolve().parents[2] / "testdata" / "programs"
LLVM = Path(os.environ.get("LLVM_BIN", "/usr/lib/llvm-22/bin"))


def run(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


class Toolchain(NamedTuple):
    compiler: str
    arch: str = "x86_64"
    dwarf: int = 5
    """0 for none."""
    container: str = "elf"

    def __str__(self):
        return f"{self.container}-{self.arch}-{self.compiler}-dwarf{self.dwarf}"

    @property
    def tools(self):
        """What must be installed to build and to run."""
        if self.container == "macho":
            return (LLVM / "clang", LLVM / "ld64.lld", LLVM / "dsymutil", "python:unicorn")
        clang = (LLVM / "clang", LLVM / "ld.lld") if self.compiler == "clang" else ()
        return (GCC[self.arch], QEMU[self.arch][0], *clang)

    def compile(self, folder, *arguments, cxx=False):
        """Runs in the sources' folder, so that the binaries name no other path."""
        if self.compiler == "gcc":
            command = [GCC[self.arch].replace("gcc", "g++") if cxx else GCC[self.arch]]
        else:
            command = [LLVM / ("clang++" if cxx else "clang"), "-target", self._triple]
            command += ["-fuse-ld=lld", "-Wno-unused-command-line-argument"]
        command += ["-O2", f"-ffile-prefix-map={PROGRAMS}=."]
        command += ["-g", f"-gdwarf-{self.dwarf}"] if self.dwarf else []
        command += ["-Wl,--build-id"] if self.container == "elf" else []
        run(*command, *arguments, cwd=PROGRAMS / folder)

    @property
    def _triple(self):
        if self.container == "macho":
            return f"{self.arch}-apple-macos15"
        return TRIPLES[self.arch]


def record_elf(program, arch="x86_64", environment=()):
    return record(*trace_elf(program, arch, environment), arch)


def build_situations(toolchain, out, flags=()):
    """A program and a library in `out`, and the recording of their run."""
    if toolchain.container == "macho":
        library = _link_mach_o(
            toolchain, out, "libchain.dylib", ["library"], ["-dylib", "-U", "_sink"], flags
        )
        sources = ["main", "other"]
        linking = [library, "-rpath", "@loader_path"]
        program = _link_mach_o(toolchain, out, "situations", sources, linking, flags)
        return record(*trace_mach_o([program, library], toolchain.arch), toolchain.arch)
    library, program = out / "libchain.so", out / "situations"
    toolchain.compile("situations", *flags, "-shared", "-fPIC", "library.c", "-o", library)
    linking = [f"-L{out}", "-lchain", "-Wl,-rpath,$ORIGIN"]
    toolchain.compile("situations", *flags, "main.c", "other.c", *linking, "-o", program)
    return record_elf(program, toolchain.arch)


def _link_mach_o(toolchain, out, name, sources, linking, flags):
    objects = [out / f"{source}.o" for source in sources]
    for source, path in zip(sources, objects, strict=True):
        toolchain.compile("situations", *flags, "-ffreestanding", "-c", f"{source}.c", "-o", path)
    if "-dylib" in linking:
        linking = [*linking, "-install_name", f"@rpath/{name}"]
    platform = ["-arch", toolchain.arch, "-platform_version", "macos", "15.0", "15.0"]
    run(LLVM / "ld64.lld", *platform, "-fixup_chains", *objects, *linking, "-o", out / name)
    run(LLVM / "dsymutil", out / name)
    # The debug map and dsymutil's relocation list hold the paths of this build.
    run(LLVM / "llvm-strip", "-S", out / name)
    run("rm", "-rf", *objects, out / f"{name}.dSYM/Contents/Resources/Relocations")
    return out / name
