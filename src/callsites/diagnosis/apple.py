"""What the blame for a crash on iOS or macOS needs besides the crashed thread's own frames."""

from callsites.model.crash import Fault
from callsites.model.frames import Frame, Gap

_SYSTEM_ROLE = "system"


def ends_for_exception(fault: Fault, frames: list[Frame | Gap]) -> bool:
    """Whether the C++ runtime aborts, as it does for an Objective-C exception that nothing caught.

    A report also has a last exception if AppKit caught that long before.
    """
    return fault.signal in (None, "SIGABRT") and any(
        isinstance(frame, Frame) and frame.module == "libc++abi.dylib" for frame in frames
    )


def with_system_marked(frames: list[Frame | Gap], system: set[str]) -> list[Frame | Gap]:
    """The frames with a role for those of these modules, so that none of them is blamed."""
    return [
        each._replace(role=_SYSTEM_ROLE)
        if isinstance(each, Frame) and each.role is None and each.module in system
        else each
        for each in frames
    ]
