"""An access to the first page of memory, which a null pointer and a field's offset give."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

_PAGE: Final = 4096


def examine(scene: Scene) -> Verdict | None:
    address = scene.fault.address
    if address is not None and address < _PAGE and scene.is_bad_access:
        return Verdict("null-dereference", "null pointer dereference")
    return None
