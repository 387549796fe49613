"""Gives a seed's inputs to `callsites`, through its public API, and judges each answer."""

import traceback
from functools import cache
from typing import NamedTuple

import callsites
from random_programs import verdicts
from random_programs.judging import judge, judge_likely

KINDS = ("core", "event", "gdb", "lldb", "asan", "glibc")
_WALKED_BY_OTHERS = ("gdb", "lldb", "asan", "glibc")
_SEARCH_PATHS = {"x86_64": [], "arm64": ["/usr/aarch64-linux-gnu/lib"]}


class Result(NamedTuple):
    kind: str
    file: str
    verdict: verdicts.Verdict


@cache
def _session(arch, likely):
    """One serves all programs, so that libc is read once."""
    return callsites.Session(_SEARCH_PATHS[arch], args=not likely, likely=likely)


def read_frames(path, kind, arch, likely=False):
    """The frames of the crashed stack, as JSON."""
    needs_program = kind in ("gdb", "lldb", "asan") or (kind, arch) == ("core", "arm64")
    program = callsites.Module(str(path.with_name("prog"))) if needs_program else None
    backtrace = _session(arch, likely).backtrace_report(path, executable=program)
    # GDB prints the innermost frame once more, as it opens a core.
    return max((thread["frames"] for thread in callsites.to_json(backtrace)["threads"]), key=len)


def judge_program(truth, folder, kinds=KINDS):
    """A result for each input of each crash."""
    return [
        Result(kind, file, _judge_input(truth, crash, folder / file, kind))
        for crash in truth["crashes"]
        for kind, file in crash["inputs"].items()
        if kind in kinds
    ]


def _judge_input(truth, crash, path, kind):
    report = path.read_text() if kind in _WALKED_BY_OTHERS else None
    try:
        frames = read_frames(path, kind, truth["arch"])
        guesses = read_frames(path, kind, truth["arch"], likely=True) if report is None else []
    except Exception as error:  # Whatever `callsites` raises on a sound input is a finding.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return verdicts.fault(verdicts.NO_BACKTRACE, f"{error!r} in {place.name}")
    return judge(crash, frames, truth["unnamed"], report) + judge_likely(crash, guesses)
