"""What the caller can choose about a backtrace."""

from typing import Literal, NamedTuple

Inlined = Literal["all", "skip", "only"]


class Options(NamedTuple):
    likely: bool = False
    explain: bool = False
    inlined: Inlined = "all"
    args: bool = False
    slots: bool = False
    check: bool = False
