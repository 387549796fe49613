"""A Go panic that ended the process. Go's runtime turns a fault into one, and then aborts."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

_PANICS: Final = frozenset(["runtime.fatalpanic"])
_FATAL_ERRORS: Final = frozenset(["runtime.fatalthrow", "runtime.fatalthrow.func1"])


def examine(scene: Scene) -> Verdict | None:
    if scene.ran(_FATAL_ERRORS):
        is_growing = "runtime.newstack" in scene.machinery
        return Verdict("go-panic", f"Go fatal error{' while a stack grew' if is_growing else ''}")
    if not scene.ran(_PANICS):
        return None
    if "runtime.panicmem" in scene.machinery:
        return Verdict("null-dereference", "Go panic: nil pointer dereference")
    if "runtime.panicdivide" in scene.machinery:
        return Verdict("division-by-zero", "Go panic: integer division by zero")
    return Verdict("go-panic", "Go panic")
