"""Records real programs into a corpus, or scores a tool on it.

python -m real_programs record CORPUS [NAME...]
python -m real_programs score CORPUS [NAME...] [--events] [--likely] [--debugger gdb]
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from real_programs import scoring
from real_programs.programs import PROGRAMS, crash_jvm, install
from real_programs.recording import record


def _record(corpus, names):
    for name in names or [*PROGRAMS, "jvm"]:
        if name == "jvm":
            crash_jvm(corpus / name)
        else:
            program = PROGRAMS[name]
            count = record(install(name, corpus), corpus / name, program.samples, program.rate)
            print(f"{name}: {count} samples")
    return 0


def _score_one(folder, options):
    paths = sorted(folder.glob("*.truth.json"))
    truths = [json.loads(path.read_text()) for path in paths]
    suffix = ".event.json" if options.events else ".core"
    inputs = [path.with_name(path.name.replace(".truth.json", suffix)) for path in paths]
    if options.debugger:
        stacks = scoring.by_debugger(options.debugger, truths[0]["executable"], inputs)
    else:
        stacks = scoring.by_callsites(inputs, options.likely)
    return scoring.score(truths, stacks)


def _score(corpus, names, options):
    names = names or [name for name in PROGRAMS if (corpus / name).exists()]
    rows = {name: _score_one(corpus / name, options) for name in names}
    total = rows["all"] = sum(rows.values(), Counter())
    print(f"{'':10}", *(f"{column:>7}" for column in ["recall", *scoring.COLUMNS]))
    for name, row in rows.items():
        recall = row["found"] / max(row["erased"], 1)
        print(f"{name:10} {recall:7.3f}", *(f"{row[column]:7}" for column in scoring.COLUMNS))
    return int(bool(total["wrong"] or total["silent"] or total["lost"]))


def main(arguments=None):
    parser = argparse.ArgumentParser(
        "python -m real_programs",
        description=__doc__,
        epilog="\n".join(f"{name:8}{meaning}" for name, meaning in scoring.COLUMNS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("job", choices=["record", "score"])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(PROGRAMS)}; by default all")
    parser.add_argument("--events", action="store_true", help="read bare addresses, not cores")
    parser.add_argument("--likely", action="store_true", help="count likely frames too")
    parser.add_argument("--debugger", metavar="PROGRAM", help="score this GDB or LLDB instead")
    options = parser.parse_args(arguments)
    if options.job == "record":
        return _record(options.corpus.resolve(), options.names)
    return _score(options.corpus.resolve(), options.names, options)


if __name__ == "__main__":
    sys.exit(main())
