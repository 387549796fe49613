"""Picks a compiler, a linker and their options, and builds a program with them."""

import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from truth.building import LLVM, run
from truth.tracing import GCC, QEMU, TRIPLES

from random_programs.generating import weighted

NEW_GCC = "NEW_GCC_PREFIX"
"""Names a conda environment with gxx_impl_linux-64. Without it, its seeds use the system's GCC."""

TOOLS = (
    *("g++", "aarch64-linux-gnu-g++", "clang-14", LLVM / "clang", LLVM / "llvm-objcopy"),
    *("ld.gold", LLVM / "ld.lld", "mold", QEMU["arm64"][0], "gdb", LLVM / "lldb"),
)
_HERE = Path(__file__).parent


class Toolchain(NamedTuple):
    arch: str
    compiler: str
    linker: str
    is_cxx: bool
    units: list[str]
    """One is drawn for each function. `library` becomes a shared library."""
    flags: list[str]
    link_flags: list[str]
    is_pie: bool
    stripping: str
    """`none`, `all`, or `debuglink` for a separate debug file."""

    @property
    def has_asan(self):
        return "-fsanitize=address" in self.flags

    @property
    def protects_stack(self):
        return not self.has_asan and any("stack-protector" in flag for flag in self.flags)

    @property
    def conventions(self):
        """The calling conventions that a function may have besides the usual one."""
        conventions = ["ms_abi"] if self.arch == "x86_64" else []
        # The lazy binder does not keep the registers that these two rely on.
        if self.compiler.startswith("clang") and "library" not in self.units:
            conventions.append("preserve_most")
            if self.compiler == "clang-22":
                conventions.append("preserve_none")
        return conventions


def pick_toolchain(random, asan_share):
    def chance(share):
        return random.random() < share

    has_asan = chance(asan_share)
    arch = "arm64" if not has_asan and chance(0.25) else "x86_64"
    compilers = {"gcc": 4, "clang-22": 4}
    if not has_asan:
        compilers["clang-14"] = 2
        if arch == "x86_64":
            compilers["new-gcc"] = 2
    compiler = weighted(random, compilers)
    is_clang, is_cxx = compiler.startswith("clang"), chance(0.4)
    linker = weighted(random, {"bfd": 3, "gold": 2, "lld": 3, "mold": 2})
    level = weighted(random, {"0": 1, "1": 1, "2": 9, "3": 3, "s": 4, "z": 2})
    flags, link_flags = [f"-O{level}"], []
    flags += weighted(random, {("-g", "-gdwarf-5"): 6, ("-g", "-gdwarf-4"): 2, (): 2})

    if chance(0.15):
        flags.append(random.choice(["-flto", "-flto=thin"]) if is_clang else "-flto")
        # Only lld reads clang's objects without a plug-in, and it cannot load GCC's.
        linker = "lld" if is_clang else linker.replace("lld", "bfd")
    if has_asan:
        flags.append("-fsanitize=address")
        linker = "lld" if is_clang else linker
    if linker != "bfd" and chance(0.45):
        flags.append("-ffunction-sections")
        link_flags.append(f"-Wl,--icf={random.choice(['all', 'all', 'safe'])}")
    flags += _hardening(random, arch, is_clang)
    # It is on by default for arm64. For x86-64 it crashes the compiler if there are retpolines.
    can_outline = compiler == "clang-22" and level == "z" and "-mretpoline" not in flags
    if can_outline and arch == "x86_64" and chance(0.5):
        flags += ["-mllvm", "-enable-machine-outliner"]
    # On arm64 only lld knows their relocation.
    if is_clang and is_cxx and (arch == "x86_64" or linker == "lld") and chance(0.3):
        flags.append("-fexperimental-relative-c++-abi-vtables")
        # The runtime's type information has ordinary vtables.
        flags.append("-fno-rtti")
    if chance(0.2):
        flags.append("-fno-plt")
    if chance(0.3):
        link_flags.append("-Wl,-z,now")
    if chance(0.15):
        link_flags.append("-rdynamic")
    if chance(0.15):
        link_flags.append("-Wl,--gc-sections")
    other_units = weighted(random, {(): 5, ("other",): 2, ("library",): 3})
    units = ["main", "main", *other_units]
    stripping = weighted(random, {"none": 16, "all": 3, "debuglink": 1})
    is_pie = chance(0.75)
    return Toolchain(arch, compiler, linker, is_cxx, units, flags, link_flags, is_pie, stripping)


def _hardening(random, arch, is_clang):
    flags = []
    if random.random() < 0.3:
        flags.append("-fno-omit-frame-pointer")
    if random.random() < 0.25:
        flags.append(random.choice(["-fstack-protector-strong", "-fstack-protector-all"]))
    branches = weighted(random, {"plain": 7, "marked": 2, "retpoline": 1})
    if arch == "arm64" and branches != "plain":
        flags.append(f"-mbranch-protection={random.choice(['standard', 'pac-ret+leaf', 'bti'])}")
    elif branches == "marked":
        flags.append("-fcf-protection=full")
    elif branches == "retpoline":
        flags.append("-mretpoline" if is_clang else "-mindirect-branch=thunk")
    return flags


def prepare_support(folder):
    """Builds what all programs share: the runtime, the stepper, and each linker under one name."""
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / "stepper").exists():
        return
    for arch in ("x86_64", "arm64"):
        output = folder / f"runtime-{arch}.o"
        run(GCC[arch], "-O1", "-w", "-fPIC", "-c", _HERE / "runtime.c", "-o", output)
        linkers = {name: f"{TRIPLES[arch]}-ld.{name}" for name in ("bfd", "gold")}
        for name, program in (linkers | {"lld": LLVM / "ld.lld", "mold": "mold"}).items():
            link = folder / arch / f"ld.{name}"
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(shutil.which(program) or program)
    run("gcc", "-O1", _HERE / "stepper.c", "-o", folder / "stepper")


def _driver(toolchain, support):
    arch, linker = toolchain.arch, toolchain.linker
    if toolchain.compiler.startswith("clang"):
        name = "clang++" if toolchain.is_cxx else "clang"
        program = LLVM / name if toolchain.compiler == "clang-22" else f"{name}-14"
        linking = [f"-fuse-ld={linker}", f"--ld-path={support / arch}/ld.{linker}"]
        return [program, f"--target={TRIPLES[arch]}", *linking]
    name = "g++" if toolchain.is_cxx else "gcc"
    program = GCC[arch].replace("gcc", name)
    if toolchain.compiler == "new-gcc" and os.environ.get(NEW_GCC):
        program = Path(os.environ[NEW_GCC], "bin", f"x86_64-conda-linux-gnu-{name}")
    return [program, f"-B{support / arch}", f"-fuse-ld={linker}"]


def build_commands(toolchain, program, folder, support):
    """The commands that build `prog` in the sources' folder, and `libpart.so` if there is one."""
    common = [*_driver(toolchain, support), "-w", *toolchain.flags, *toolchain.link_flags]
    common.append("-Wl,--build-id")
    # Threads would only add to the cost of so small a link.
    common += {"lld": ["-Wl,--threads=1"], "mold": ["-Wl,--no-threads"]}.get(toolchain.linker, [])
    commands, inputs = [], [program.file_of(unit) for unit in program.units if unit != "library"]
    inputs.append(support / f"runtime-{toolchain.arch}.o")
    if "library" in program.units:
        commands.append([*common, "-fPIC", "-shared", program.file_of("library"), "-olibpart.so"])
        inputs += ["-L.", "-lpart", f"-Wl,-rpath,{folder}"]
    position = ["-fPIE", "-pie"] if toolchain.is_pie else ["-fno-PIE", "-no-pie"]
    commands.append([*common, *position, *inputs, "-oprog"])
    return [[str(word) for word in command] for command in commands]


def as_shell(commands):
    return " && ".join(map(shlex.join, commands))


def strip(toolchain, binary):
    """Strips a binary in place if the toolchain says so, and gives the path of the whole one."""
    if toolchain.stripping == "none":
        return binary
    whole = binary.with_name(f"{binary.name}.whole")
    binary.rename(whole)
    link = [f"--add-gnu-debuglink={whole}"] if toolchain.stripping == "debuglink" else []
    run(LLVM / "llvm-objcopy", "--strip-all-gnu", *link, whole, binary)
    return whole
