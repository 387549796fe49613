"""Something wrote over a frame's canary or its return address."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

KIND: Final = "stack-smashing"
_CHECKS: Final = frozenset(["__stack_chk_fail", "__stack_chk_fail_local"])


def examine(scene: Scene) -> Verdict | None:
    if scene.ran(_CHECKS):
        return Verdict(KIND, "smashed stack: the frame's canary was overwritten")
    remains = scene.remains
    if remains is None or scene.fault.code != "SI_KERNEL" or scene.fault.signal != "SIGSEGV":
        return None
    instruction, target = remains.instruction, remains.process.number(remains.stack_pointer or 0)
    if instruction is None or not instruction.mnemonic.endswith("ret") or target is None:
        return None
    if remains.process.is_code(target):
        return None
    return Verdict(KIND, "smashed stack: the return address was overwritten")
