"""What the input says outright: who sent the signal, or a sanitizer's own verdict."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

SENT: Final = "sent-signal"


def examine(scene: Scene) -> Verdict | None:
    fault = scene.fault
    if fault.sender is not None:
        sender = f"process {fault.sender}" if fault.sender else "a process outside its container"
        return Verdict(SENT, f"{fault.signal} was sent by {sender}; the code did not fault")
    if fault.kind is not None:
        words = fault.kind.replace("null-", "null-pointer-").replace("-", " ")
        return Verdict(fault.kind, words)
    return None
