"""What a call does to its caller beyond what the platform's convention allows.

Outlined code works on its caller's registers and frame, and a function with another convention
destroys registers that the usual one preserves.
"""

from typing import final

from callsites.isa.abi import Abi
from callsites.isa.effects import SCRATCH, Effect, Move, Store, reads_of, writes_of


@final
class Footprint:
    def __init__(
        self,
        is_known: bool,
        destroyed: frozenset[int] = frozenset(),
        uses_callers_frame: bool = False,
        is_unusual: bool = False,
    ) -> None:
        self.is_known = is_known
        """The callee was seen to follow the platform's convention."""
        self.destroyed = destroyed
        """The registers, of those that are usually preserved, that it is known to change."""
        self.uses_callers_frame = uses_callers_frame
        self.is_unusual = is_unusual
        """It was seen to break the platform's convention."""


def footprint_of(effects: list[Effect], abi: Abi, goes_on: bool) -> Footprint:
    """From all that a function does. If it `goes_on` to other code, that is not known."""
    stack, frame = abi.stack_pointer, abi.frame_pointer
    written: set[int] = set()
    stored: set[int] = set()
    borrowed: set[int] = set()
    depth, uses_frame = 0, False
    for effect in effects:
        if isinstance(effect, Move) and effect.source == stack and effect.target == stack:
            depth = max(depth, depth - effect.offset)
        elif isinstance(effect, Store) and effect.base == stack:
            if effect.source is not None and effect.source not in written and effect.offset < depth:
                stored.add(effect.source)
            # A prologue may store below the stack pointer first, and move it afterwards.
            uses_frame = uses_frame or effect.offset >= depth
        elif isinstance(effect, Move) and effect.source == stack:
            uses_frame = uses_frame or (effect.offset >= depth and effect.target != SCRATCH)
        borrowed.update([each for each in reads_of(effect) if each not in written])
        written.update(writes_of(effect))
    unsaved = abi.preserved - stored - {stack}
    destroyed, is_unusual = unsaved & written, bool(unsaved & (written | borrowed))
    uses_frame = uses_frame or frame in (borrowed & unsaved)
    return Footprint(not (is_unusual or goes_on), destroyed, uses_frame, is_unusual)
