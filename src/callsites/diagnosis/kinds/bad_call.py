"""Control went to an address that holds no code."""

from callsites.diagnosis.scene import Scene, Verdict
from callsites.model.frames import Frame, Gap


def examine(scene: Scene) -> Verdict | None:
    fault, remains = scene.fault, scene.remains
    if fault.code == "SI_KERNEL" and fault.signal == "SIGSEGV":
        # x86 refuses to go to an address that no memory can have, and stops at the branch.
        instruction = None if remains is None else remains.instruction
        if instruction is not None and instruction.mnemonic.endswith(("call", "jmp")):
            return Verdict("bad-call", "call through a bad pointer")
        return None
    if fault.address is not None:
        is_fetch = fault.address == scene.pc and scene.is_bad_access
    elif remains is not None and fault.signal == "SIGSEGV" and fault.code is None:
        has_map = bool(remains.process.dump.memory.regions)
        is_fetch = has_map and scene.pc is not None and not remains.process.is_code(scene.pc or 0)
    else:
        return None
    if not is_fetch:
        return None
    # Without a caller, it may as well have been a return.
    if scene.blamed == len(scene.frames) and not _has_caller(scene):
        return Verdict("bad-jump", "jump or return to an address that holds no code")
    summary = f"call through a {'bad' if scene.pc else 'null'} pointer"
    between = scene.frames[scene.start + 1 : scene.blamed]
    if any(isinstance(each, Gap) or each.evidence == "likely" for each in between):
        summary += " (or a callee's tail call through one)"
    return Verdict("bad-call", summary)


def _has_caller(scene: Scene) -> bool:
    return any(isinstance(each, Frame) for each in scene.frames[scene.start + 1 :])
