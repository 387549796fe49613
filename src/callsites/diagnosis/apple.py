"""What the blame for a crash on iOS or macOS needs besides the crashed thread's own frames."""

from callsites.model.crash import Fault
from callsites.model.frames import Frame, Gap
from callsites.model.mobile_systems import is_from_apple
from callsites.model.report import LAST_EXCEPTION, Stack
from callsites.process.address_space import LoadedModule

_SYSTEM_ROLE = "system"


def fatal_exception(fault: Fault, stacks: list[Stack], crashed: list[Frame | Gap]) -> int | None:
    """The index of the stack that threw an Objective-C exception, if the process died of that.

    A report also has a last exception if AppKit caught that long before.
    """
    for index in range(1, len(stacks)):
        if stacks[index].id == LAST_EXCEPTION and fault.signal in (None, "SIGABRT"):
            modules = [frame.module for frame in crashed if isinstance(frame, Frame)]
            return index if "libc++abi.dylib" in modules else None
    return None


def with_system_marked(frames: list[Frame | Gap], modules: list[LoadedModule]) -> list[Frame | Gap]:
    """The frames with a role for those of Apple's modules, so that none of them is blamed.

    A frame has only its module's name, and it takes the path to know most of Apple's.
    """
    system = {module.name for module in modules if is_from_apple(module.module.path)}
    if not system:
        return frames
    return [
        each._replace(role=_SYSTEM_ROLE)
        if isinstance(each, Frame) and each.role is None and each.module in system
        else each
        for each in frames
    ]
