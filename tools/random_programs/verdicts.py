"""What judging yields: faults, and counts of what was checked."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

FALSE_FRAME = "false frame"
FALSE_NAME = "false name"
FALSE_INLINED_CALL = "false inlined call"
"""In a physical frame. In a tail-call frame it is a false frame."""
FALSE_GAP = "false gap"
FALSE_ARGUMENT = "false argument"
SILENT_LOSS = "silent loss"
LOST_FRAME = "lost frame"
NO_BACKTRACE = "no backtrace"
WRONG_LINE = "wrong line"
"""Compilers get some lines wrong, so these fail a run only by their share."""

FAULTS = (
    *(FALSE_FRAME, FALSE_NAME, FALSE_INLINED_CALL, FALSE_GAP, FALSE_ARGUMENT),
    *(SILENT_LOSS, LOST_FRAME, NO_BACKTRACE, WRONG_LINE),
)


class Fault(NamedTuple):
    kind: str
    text: str


@dataclass(frozen=True)
class Verdict:
    faults: tuple[Fault, ...] = ()
    counts: Counter = field(default_factory=Counter)

    def __add__(self, other):
        return Verdict(self.faults + other.faults, self.counts + other.counts)

    @property
    def badness(self):
        """Orders the ways to read one backtrace. A frame with a flaw is still that frame."""
        false = sum(fault.kind != WRONG_LINE for fault in self.faults)
        return self.counts["misplaced"], false, len(self.faults)


def fault(kind, text):
    return Verdict((Fault(kind, text),), Counter([kind]))


def counted(*names):
    return Verdict((), Counter(names))


def best(verdicts):
    return min(verdicts, key=lambda verdict: verdict.badness)
