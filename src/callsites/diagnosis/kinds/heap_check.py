"""The allocator aborted, as it does on a double free, a bad pointer or a damaged heap."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

_REPORTERS: Final = frozenset(["malloc_printerr", "malloc_report", "malloc_zone_error"])
# All that a stripped C library names.
_ENTRIES: Final = frozenset(
    [
        f"{prefix}{name}"
        for prefix in ("", "__libc_")
        for name in ("malloc", "calloc", "realloc", "free", "cfree", "memalign")
    ]
)


def examine(scene: Scene) -> Verdict | None:
    if not (scene.ran(_REPORTERS) or (scene.has_raised and scene.ran(_ENTRIES))):
        return None
    remains, check = scene.remains, None
    if remains is not None:
        check = remains.if_constant(remains.abort_message)
        check = check or remains.constant_argument(["malloc_printerr"], 0)
    return Verdict("heap-corruption", "failed heap check" + (f": {check}" if check else ""))
