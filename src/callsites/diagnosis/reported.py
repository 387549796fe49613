"""The cause and the signature of a report, which has stacks but no memory."""

from callsites.diagnosis.apple import fatal_exception, with_system_marked
from callsites.diagnosis.causes import diagnose, has_own_cause, signal_frames
from callsites.diagnosis.scene import Scene
from callsites.model.crash import UNCAUGHT_EXCEPTION, Crash, Fault
from callsites.model.frames import Frame, Gap, Thread
from callsites.model.report import Report, Stack
from callsites.process.address_space import LoadedModule


def diagnose_report(
    report: Report,
    stacks: list[Stack],
    frames: list[list[Frame | Gap]],
    threads: list[Thread],
    modules: list[LoadedModule],
    with_strings: bool,
) -> tuple[Crash | None, str | None]:
    """Each stack has all its `frames`, and one of `threads` with those that are shown."""
    if not stacks:
        return None, None
    fault = report.fault
    if report.lacks_fault_site:
        crash, signature = diagnose(Scene(fault, [], 0, None), threads[0], with_strings)
        return None if crash is None else crash._replace(thread=None), signature
    culprit = fatal_exception(fault, stacks, frames[0]) or 0
    if culprit:
        fault = fault._replace(kind=UNCAUGHT_EXCEPTION)
    judged = with_system_marked(frames[culprit], modules)
    scene = _scene(fault, judged, stacks[culprit].starts_at_pc)
    crash, signature = diagnose(scene, threads[culprit], with_strings)
    if crash is not None and not stacks[0].crashed and any(not s.is_aside for s in stacks[1:]):
        # The report does not say which of its threads crashed, so no frame is blamed.
        crash = crash._replace(thread=None, frame=None, function=None, file=None, line=None)
    return crash, signature


def _scene(fault: Fault, frames: list[Frame | Gap], starts_at_pc: bool) -> Scene:
    """Frames above a trampoline are passed over if they only record the stack, or end the run."""
    scene = Scene(fault, frames, 0, None)
    if starts_at_pc and not scene.has_raised:
        return scene
    trampolines = signal_frames(frames)
    if not trampolines or has_own_cause(scene):
        return scene
    # The signal with which a handler gives up says nothing of the one that it was called for.
    is_hidden = scene.has_raised and fault.signal == "SIGABRT"
    return Scene(Fault() if is_hidden else fault, frames, trampolines[0] + 1, None)
