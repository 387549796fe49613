"""A function that `_FORTIFY_SOURCE` checks was told to write beyond its buffer."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

_CHECKS: Final = frozenset(["__chk_fail", "__chk_fail_overflow", "__fdelt_chk", "__fdelt_warn"])


def examine(scene: Scene) -> Verdict | None:
    if scene.ran(_CHECKS):
        return Verdict("buffer-overflow", "buffer overflow, caught by _FORTIFY_SOURCE")
    if "__fortify_fail" in scene.machinery:  # It also ends a bad `longjmp` or `open`.
        return Verdict("abort", "failed check of _FORTIFY_SOURCE")
    return None
