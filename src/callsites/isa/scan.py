"""What a scanner finds in a run of code."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

# What the last instruction, padding aside, does.
ONLY_PADDING: Final = 0
RUNS_ON: Final = 1
CALLS: Final = 2
STOPS: Final = 3


@final
class Branch:
    """A call, or a jump that may leave the run."""

    def __init__(self, address: int, end: int, is_call: bool, target: int | None) -> None:
        self.address = address
        self.end = end
        self.is_call = is_call
        self.target = target
        """Where a direct branch goes."""
        self.slot: int | None = None
        """Where an indirect branch reads its target, if that is a fixed address."""
        self.is_disguised_as_return = False
        """It stores its target on the stack and returns to it, as a retpoline does."""


@final
class Scan:
    def __init__(self) -> None:
        self.branches: list[Branch] = []
        self.starts = vec[i64]()
        """The offset of each instruction."""
        self.references: list[int] = []
        """Addresses that the code may compute from its own."""
        self.constants: list[int] = []
        """Immediate operands wide enough to be addresses."""
        self.ending = ONLY_PADDING
        self.undecoded: int | None = None
        """The address of the bytes that stopped the scan. Nothing is known from there on."""
