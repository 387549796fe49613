"""The members of `FoundBy` with which every frame is compared. To look one up there is slow."""

from typing import Final

from callsites.model.report import FoundBy

FRAME_POINTER: Final = FoundBy.FRAME_POINTER
INTERRUPT: Final = FoundBy.INTERRUPT
OTHER_STACK: Final = FoundBy.OTHER_STACK
PLANTED: Final = FoundBy.PLANTED
SCANNING: Final = FoundBy.SCANNING
SIGNAL: Final = FoundBy.SIGNAL
SYNTHESIS: Final = FoundBy.SYNTHESIS
UNWINDING_OR_SYNTHESIS: Final = FoundBy.UNWINDING_OR_SYNTHESIS
