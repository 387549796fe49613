"""Tests `callsites` on random programs. The exit status is 1 if it claimed anything false."""

import argparse
import contextlib
import multiprocessing
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from random_programs.corpus import SHARES, load_or_build
from random_programs.reading import KINDS, judge_program
from random_programs.summary import Summary, fault_lines
from random_programs.toolchains import NEW_GCC, prepare_support


def _parse(arguments):
    shares = ", ".join(f"{kind} {share:.0%}%" for kind, share in SHARES.items())
    parser = argparse.ArgumentParser(
        "python -m random_programs",
        description=__doc__,
        epilog=f"Set {NEW_GCC} to a conda environment with a newer GCC to use that too.",
    )
    add = parser.add_argument
    add("--seed", type=int, default=0, help="the first seed (default 0)")
    add("-n", "--count", type=int, default=1, help="how many programs (default 1)")
    add("-j", "--jobs", type=int, default=1, help="processes to use")
    add(
        *("--work", "--keep"),
        type=Path,
        metavar="DIR",
        help="keep each program, its crashes and their truth in DIR/SEED, and reuse those there",
    )
    add("--build-only", action="store_true", help="fill --work, and judge nothing")
    add(
        "--inputs",
        nargs="+",
        choices=KINDS,
        default=KINDS,
        help=f"judge only these. Some exist for a share of the programs: {shares}",
    )
    add("--lines", action="store_true", help="list the wrong lines too")
    return parser.parse_args(arguments)


def _test(options, work, seed):
    truth = load_or_build(seed, work)
    results = [] if options.build_only else judge_program(truth, work / str(seed), options.inputs)
    if options.work is None:
        shutil.rmtree(work / str(seed))
    return truth, results


def main(arguments=None):
    options, summary = _parse(arguments), Summary()
    with contextlib.ExitStack() as stack:
        work = Path(options.work or stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        prepare_support(work / "support")
        each = map
        if options.jobs > 1:
            each = stack.enter_context(multiprocessing.Pool(options.jobs)).imap
        seeds = range(options.seed, options.seed + options.count)
        for truth, results in each(partial(_test, options, work), seeds):
            summary.add(truth, results)
            for line in fault_lines(truth, results, options.lines):
                print(line, flush=True)
    print(summary.heading())
    if options.build_only:
        return 0
    print(summary.table())
    return 0 if summary.has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
