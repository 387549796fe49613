"""Native and managed frames, as one stack."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from callsites.model.frames import Check, Frame, Gap

if TYPE_CHECKING:
    from callsites.runtimes.protocol import Overlay


def overlaid(
    segments: list[list[Frame | Gap]], overlays: "Sequence[Overlay]"
) -> tuple[list[Frame | Gap], Check | None]:
    """And the first fault. A segment is a frame of the walk, with all up to its caller."""
    rest: list[Frame | Gap] = []
    for overlay in overlays:
        segments = [_segment(own, depth, overlay) for depth, own in enumerate(segments)]
        rest += overlay.unplaced
    frames = [*chain.from_iterable(segments), *rest]
    fault = min((overlay.fault for overlay in overlays if overlay.fault), default=None)
    return frames, fault and Check(sum(map(len, segments[: fault[0]])), fault[1])


def _segment(native: list[Frame | Gap], depth: int, overlay: "Overlay") -> list[Frame | Gap]:
    if depth in overlay.replaced:
        return overlay.replaced[depth]
    if overlay.interpreter is None:
        return native
    hosted = overlay.hosted.get(depth, [])
    return [
        *hosted,
        *(
            frame._replace(role="host" if hosted and frame.kind == "physical" else "interpreter")
            if isinstance(frame, Frame) and frame.module == overlay.interpreter
            else frame
            for frame in native
        ),
    ]
