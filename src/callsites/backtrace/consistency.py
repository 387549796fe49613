"""Whether a stack agrees with itself and with the code."""

from callsites.model.frames import Check, Frame, Gap, GapReason
from callsites.model.report import End

_DAMAGE = (End.NO_MEMORY, End.NOT_CODE, End.NO_CALL, End.BACKWARDS, End.LOOP)
_FAULTS: dict[str, str] = {
    GapReason.NO_PATH: "its call cannot lead to the function below it",
    GapReason.NO_CALL: "its return address follows no call",
}


def check_stack(frames: list[Frame | Gap], end: End | None, doubted: Check | None) -> Check:
    """The walk has stopped already where the stack does not advance."""
    physical = [
        index for index, frame in enumerate(frames) if frame.kind in ("physical", "managed")
    ]
    for index, frame in enumerate(frames):
        if isinstance(frame, Gap) and frame.reason in _FAULTS:
            return Check(
                next((later for later in physical if later > index), index), _FAULTS[frame.reason]
            )
    if end is not None and end in _DAMAGE and physical:
        return Check(physical[-1], end.value)
    return doubted or Check()
