"""Feeds damaged input to every parser, under caps on time and memory.

    python tools/fuzz.py [--seconds N | --count N] [--file PATH]... [--atheris] [TARGET...]

Only InputError may come out of the API, and only DamagedDataError out of a decoder. Mutation is
seeded, so a failure is repeated by the same options. `--atheris` guides it by coverage instead, on
the uncompiled source. `--file` adds any binary, .NET image, dump or report as a seed.
"""

import argparse
import contextlib
import faulthandler
import gc
import os
import random
import resource
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from unittest import mock

SECONDS_FOR_ONE = 10
MEMORY_BYTES = 2 << 30
NUMBERS = [0, 1, 0x7F, 0x80, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1]
WORDS = [
    b"null",
    b"[]",
    b"{}",
    b"-1",
    b"1e999",
    b'"x"',
    b"true",
    b"9" * 30,
    b"\n",
    b"(",
    b"0x",
    b'"\\ud800"',
]


def mutated(data, spans, chance, is_text):
    """A few changes, all within one of the spans."""
    data = bytearray(data)
    start, end = chance.choice(spans)
    for _ in range(chance.choice([1, 1, 2, 4, 16])):
        at, way, size = chance.randrange(start, end), chance.random(), chance.choice([1, 2, 4, 8])
        if is_text and way < 0.4:
            stop = at + next((n for n, b in enumerate(data[at : at + 40]) if b in b",} \n"), 0)
            begin = max(data.rfind(b":", 0, at), data.rfind(b" ", 0, at)) + 1
            data[begin:stop] = chance.choice(WORDS)
        elif is_text and way < 0.6:
            other = chance.randrange(start, end)
            data[at:at] = data[other : other + chance.randrange(200)]
        elif way < 0.7:
            data[at : at + 1] = chance.randbytes(1)
        elif way < 0.98:
            at -= (at - start) % size
            data[at : at + size] = chance.choice(NUMBERS).to_bytes(8, "little")[:size]
        else:
            del data[at:]
    return bytes(data)


# The product would report a fault of its own as a bad input, and so hide it.
showing_faults = mock.patch.dict(os.environ, CALLSITES_TRACEBACK="1")


@showing_faults
def run_seeded(target, count, seconds=float("inf"), first=0):
    """How many inputs ran, and the first traceback from each place that failed."""
    failures, deadline, done = {}, time.monotonic() + seconds, 0
    while done < count and time.monotonic() < deadline:
        chance = random.Random(first + done)
        seed = chance.choice(target.seeds)
        faulthandler.dump_traceback_later(SECONDS_FOR_ONE, exit=True, file=sys.__stderr__)
        try:
            target.attempt(seed, mutated(seed.data, seed.spans, chance, target.is_text))
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            text = f"input {first + done}, from {seed.name}:\n{traceback.format_exc(limit=-4)}"
            failures.setdefault((type(error), where.filename, where.lineno), text)
        done += 1
        gc.collect(0)  # The command makes collections rare, and what a dump leaves is large.
    faulthandler.cancel_dump_traceback_later()
    return done, list(failures.values())


@showing_faults
def run_guided(targets, seconds, folder):
    """The first byte of an input picks the seed, and the rest replaces one of its spans."""
    import atheris

    places = [(t, seed, span) for t in targets for seed in t.seeds for span in seed.spans][:256]
    (folder / "corpus").mkdir()
    for number, (_, seed, (start, end)) in enumerate(places):
        (folder / f"corpus/{number}").write_bytes(bytes([number]) + seed.data[start:end][:8192])

    def attempt(data):
        target, seed, (start, end) = places[data[0] % len(places)] if data else places[0]
        end = end if target.is_text else start + len(data) - 1
        target.attempt(seed, seed.data[:start] + data[1:] + seed.data[end:])

    limits = [
        f"-max_total_time={int(seconds)}",
        f"-timeout={SECONDS_FOR_ONE}",
        "-rss_limit_mb=2048",
    ]
    atheris.Setup(["fuzz", *limits, "-print_final_stats=1", str(folder / "corpus")], attempt)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=float, default=20, help="for each target")
    parser.add_argument("--count", type=int, default=10**9)
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--file", type=Path, action="append", default=[])
    parser.add_argument("--atheris", action="store_true")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.atheris:
            stack.enter_context(__import__("atheris").instrument_imports(include=["callsites"]))
        from fuzz_targets import all_targets

        targets = all_targets(folder, options.file)
        chosen = {name: targets[name] for name in options.targets or targets if targets[name].seeds}
        if options.atheris:
            run_guided(chosen.values(), options.seconds, folder)
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        faulthandler.enable()
        totals = Counter()
        for name, target in chosen.items():
            done, failures = run_seeded(target, options.count, options.seconds, options.first)
            print(
                f"{name}: {done:,} inputs, {len(failures)} kinds of failure",
                *failures,
                sep="\n",
                flush=True,
            )
            totals.update(inputs=done, failures=len(failures))
    print(f"{totals['inputs']:,} inputs in all")
    return bool(totals["failures"])


if __name__ == "__main__":
    sys.exit(main())
