"""Compiles the modules that see every byte of a binary. They also run as plain Python."""

import gc
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

HOT_MODULES = [
    "catalogue/[!_]*.py",
    "backtrace/code_points.py",
    "backtrace/dump/details.py",
    "backtrace/found_by.py",
    "backtrace/frames.py",
    "backtrace/gap/bridge.py",
    "backtrace/gap/neighbours.py",
    "backtrace/inputs.py",
    "backtrace/places.py",
    "backtrace/report/additions.py",
    "backtrace/report/anchors.py",
    "backtrace/report/claims.py",
    "backtrace/report/job.py",
    "backtrace/threads.py",
    "dataflow/[!_]*.py",
    "diagnosis/apple.py",
    "diagnosis/causes.py",
    "diagnosis/kinds/[!_]*.py",
    "diagnosis/machinery.py",
    "diagnosis/modules.py",
    "diagnosis/naming.py",
    "diagnosis/reported.py",
    "diagnosis/scene.py",
    "diagnosis/signatures.py",
    "dwarf/[!_]*.py",
    "graph/listing.py",
    "graph/sites.py",
    "index/account.py",
    "index/boundaries.py",
    "index/callees.py",
    "index/layout.py",
    "index/names.py",
    "index/notices.py",
    "index/partition.py",
    "index/references.py",
    "isa/*scan.py",
    "isa/arm64_effects.py",
    "isa/effects.py",
    "isa/instructions.py",
    "isa/x86_effects.py",
    "isa/x86_operands.py",
    "kernel/symbol_table.py",
    "model/escaping.py",
    "model/intervals.py",
    "objects/cursor.py",
    "objects/packed_relocations.py",
    "objects/paged.py",
    "objects/relocations.py",
    "objects/symbols.py",
    "objects/views.py",
    "process/address_space.py",
    "readytorun/bits.py",
    "readytorun/gcinfo.py",
    "readytorun/liveness.py",
    "readytorun/methods.py",
    "readytorun/tables.py",
    "render/backtrace_json.py",
    "render/backtrace_text.py",
    "render/calls.py",
    "render/cause_text.py",
    "render/folding.py",
    "render/gcinfo.py",
    "render/outlined.py",
    "render/shortening.py",
    "render/terminal.py",
    "reports/document.py",
    "reports/faults.py",
    "reports/json_edits.py",
    "reports/json_fields.py",
    "reports/reading.py",
    "reports/sentry.py",
    "reports/stream/bad_records.py",
    "reports/stream/json_lines.py",
    "reports/stream/json_reports.py",
    "reports/stream/logs.py",
    "reports/stream/splitting.py",
    "reports/text/listing.py",
    "reports/text/needles.py",
    "reports/text/report.py",
    "reports/text/scanning.py",
    "verify/assembly.py",
    "verify/code.py",
    "verify/counting.py",
    "verify/locating.py",
    "verify/readytorun.py",
    "verify/origins.py",
    "verify/routines.py",
    "verify/rule.py",
    "verify/rules/[!_]*.py",
    "verify/targets.py",
    "verify/values/[!_]*.py",
]

# pip also runs this file to ask for metadata, and to write the C takes a quarter of a build's time.
BUILDING_COMMANDS = {"bdist_wheel", "editable_wheel", "build", "build_ext"}
# The modules are joined into three C files, since each must read all the headers. Optimising takes
# most of a build's time, so each file gets only as much as pays. -O2 would gain nothing more.
GROUPS = {
    "innermost": (r"^(dataflow|dwarf|index|isa|model|objects)/", "-O1 -finline-small-functions"),
    "per_frame": (
        r"^(catalogue|process|verify/values|backtrace/(code_points|frames|gap|places|threads))"
        r"|^(reports/(sentry|json_|stream/json_lines|text/needles)|render/backtrace_json)",
        "-O1",
    ),
    "others": (r"", "-Og"),
}
# These passes take a quarter of GCC's time, and find little in what mypyc writes.
GCC_SHORTCUTS = [
    f"-fno-{name}"
    for name in (
        *("tree-pta", "tree-dominator-opts", "tree-fre", "tree-dse", "dse", "ipa-modref"),
        *("inline-functions-called-once", "thread-jumps"),
    )
]


def extensions():
    from mypyc.build import mypycify

    sources = sorted(path for pattern in HOT_MODULES for path in glob(f"src/callsites/{pattern}"))
    # Only the compiled modules are checked here: the build lacks the libraries that others use.
    options = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
    library, *shims = mypycify(
        [*options, *sources],
        group_name="callsites.compiled",
        multi_file=True,
        opt_level="1",
        debug_level="0",
    )
    gc.freeze()  # Otherwise Python spends seconds at its exit on what mypy has left.
    modules = [Path(path) for path in library.sources if "__native" in path]
    library.sources = [*joined(modules), *(p for p in library.sources if "__native" not in p)]
    library.depends += map(str, modules)
    library.include_dirs.append("build/callsites")
    return [library, *shims]


def joined(files):
    """The C file of each group, which includes those of its modules."""
    shares = {name: [] for name in GROUPS}
    for file in sorted(files):
        module = file.stem.removeprefix("__native_callsites___").replace("___", "/")
        group = next(name for name, (pattern, _) in GROUPS.items() if re.search(pattern, module))
        shares[group].append(file)
    for name, share in shares.items():
        path = Path("build", f"{name}.c")
        text = "".join(f'#include "{file.resolve()}"\n' for file in share)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        yield str(path)


class BuildExtensions(build_ext):
    """Compiles on every core, or not at all where there is no C compiler."""

    def build_extensions(self):
        common = [*self.extensions[0].extra_compile_args, "-w"]  # Nobody can act on its warnings.
        with tempfile.TemporaryDirectory() as folder:
            for flags in ([*common, *GCC_SHORTCUTS], common):
                if self.precompile_header(folder, flags):
                    self.compile_in_parallel(folder, flags)
                    return
        self.warn("no C compiler or no Python headers; installing callsites uncompiled")
        self.extensions.clear()

    def precompile_header(self, folder, flags):
        """Each module has a tiny C file, which spends most of its time on Python.h."""
        source = Path(folder, "header.c")
        source.write_text("#include <Python.h>\n")
        try:
            (compiled,) = self.compiler.compile(
                [str(source)], folder, extra_preargs=["-xc-header"], extra_postargs=flags
            )
        except (CCompilerError, ExecError, PlatformError):
            return False
        os.rename(compiled, Path(folder, "Python.h.gch"))
        return True

    def compile_in_parallel(self, folder, flags):
        compile_all = self.compiler.compile

        def compile_each(sources, extra_postargs, **settings):
            header = [f"-I{folder}"] if len(sources) == 1 else []  # The library has many.

            def compile_one(path):
                own = [*flags, *GROUPS.get(Path(path).stem, ("", ""))[1].split()]
                return compile_all([path], extra_preargs=header, extra_postargs=own, **settings)[0]

            with ThreadPoolExecutor(self.parallel) as pool:
                return list(pool.map(compile_one, sources))

        self.compiler.compile, self.parallel = compile_each, os.cpu_count()
        super().build_extensions()


is_building = not BUILDING_COMMANDS.isdisjoint(sys.argv)
setup(ext_modules=extensions() if is_building else [], cmdclass={"build_ext": BuildExtensions})
