"""What a signal means, where nothing shows more."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict
from callsites.model.signals import SENT_CODES

_ABORTS: Final = frozenset(["abort"])
_MEMORY_SIGNALS: Final = ("SIGSEGV", "SIGBUS", "EXC_BAD_ACCESS")


def examine(scene: Scene) -> Verdict | None:
    signal, code = scene.fault.signal, scene.fault.code
    if scene.ran(_ABORTS) and signal in (None, "SIGABRT"):
        return Verdict("abort", "the program called abort")
    if signal is None:
        return None
    if code in SENT_CODES or scene.has_raised:  # A handler may have done so after a real fault.
        return Verdict(None, f"{signal} was raised or sent")
    if signal in _MEMORY_SIGNALS and (code is not None or scene.is_bad_access):
        return Verdict("invalid-access", "invalid memory access")
    return Verdict(None, f"stopped by {signal}")
