"""The processor met an instruction that it does not have, or one that is there to stop it."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict
from callsites.model.signals import SENT_CODES

_TRAPS: Final = ("ud2", "ud1", "udf", "brk", "unimp", "c.unimp")


def examine(scene: Scene) -> Verdict | None:
    signal = scene.fault.signal
    if signal not in ("SIGILL", "EXC_BAD_INSTRUCTION", "SIGTRAP"):
        return None
    if scene.fault.code in SENT_CODES or scene.has_raised:
        return None
    instruction = None if scene.remains is None else scene.remains.instruction
    if instruction is not None and instruction.mnemonic in _TRAPS:
        return Verdict("illegal-instruction", "illegal instruction, put there as a trap")
    return None if signal == "SIGTRAP" else Verdict("illegal-instruction", "illegal instruction")
