"""Compiles the modules that see every byte of a binary. They also run as plain Python."""

from glob import glob

from mypyc.build import mypycify
from setuptools import setup

HOT_MODULES = [
    "catalogue/[!_]*.py",
    "backtrace/code_points.py",
    "backtrace/dump/details.py",
    "backtrace/frames.py",
    "backtrace/gap/bridge.py",
    "backtrace/gap/neighbours.py",
    "backtrace/places.py",
    "backtrace/report/additions.py",
    "backtrace/report/job.py",
    "backtrace/threads.py",
    "dataflow/[!_]*.py",
    "dwarf/[!_]*.py",
    "graph/sites.py",
    "index/account.py",
    "index/callees.py",
    "index/layout.py",
    "index/names.py",
    "index/partition.py",
    "index/references.py",
    "isa/*scan.py",
    "isa/arm64_effects.py",
    "isa/effects.py",
    "isa/instructions.py",
    "isa/x86_effects.py",
    "model/escaping.py",
    "model/intervals.py",
    "objects/cursor.py",
    "objects/paged.py",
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
    "render/folding.py",
    "render/gcinfo.py",
    "render/terminal.py",
    "reports/document.py",
    "reports/json_edits.py",
    "reports/json_fields.py",
    "reports/reading.py",
    "reports/sentry.py",
    "reports/stream/json_lines.py",
    "reports/stream/json_reports.py",
    "reports/stream/splitting.py",
    "verify/code.py",
    "verify/counting.py",
    "verify/locating.py",
    "verify/readytorun.py",
    "verify/origins.py",
    "verify/routines.py",
    "verify/rule.py",
    "verify/rules/[!_]*.py",
]

sources = sorted(path for pattern in HOT_MODULES for path in glob(f"src/callsites/{pattern}"))
# Only the compiled modules are checked here: the build has none of the libraries that others use.
options = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
setup(ext_modules=mypycify([*options, *sources], group_name="callsites.compiled", debug_level="0"))
