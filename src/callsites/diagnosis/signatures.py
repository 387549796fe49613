"""A short name for a bug, which every crash from that bug shares.

Users store signatures. Whatever changes one needs a new VERSION.
"""

from collections import Counter
from typing import Final

from callsites.diagnosis.kinds import smashed_stack, stack_overflow
from callsites.diagnosis.machinery import is_machinery
from callsites.diagnosis.naming import plain_name
from callsites.model.frames import Frame, Gap

VERSION: Final = 1
_FUNCTIONS: Final = 3
_FUNCTIONS_WITH_MACHINERY: Final = 16
_PAGE: Final = 4096
_CYCLE_WINDOW: Final = 240
_FEWEST_TURNS: Final = 3
_MOST_REMEMBERED: Final = 10_000
_digests: Final[dict[str, str]] = {}


def signature_of(kind: str, functions: list[str]) -> str:
    text = kind + "\n" + "\n".join(functions)
    digest = _digests.get(text)
    if digest is None:
        digest = f"v{VERSION}-{_hash(text.encode(errors='replace')):016x}"
        if len(_digests) > _MOST_REMEMBERED:
            _digests.clear()
        if len(text) < 1000:
            _digests[text] = digest
    return digest


def _hash(data: bytes) -> int:
    """FNV-1a, since to import hashlib would take a twentieth of a short run."""
    value = 0xCBF29CE484222325
    for byte in data:
        value = (value ^ byte) * 0x100000001B3 % (1 << 64)
    return value


def blamed_functions(
    kind: str | None, frames: list[Frame | Gap], blamed: int, has_unnamed_machinery: bool = False
) -> list[str]:
    """The blamed function and its nearest callers, as if no recursion had taken place."""
    if kind == stack_overflow.KIND and (cycle := recursing_functions(frames, blamed)):
        return cycle
    has_own = blamed < len(frames)
    wanted = 1 if kind == smashed_stack.KIND else _FUNCTIONS  # Its callers may be overwritten.
    if has_unnamed_machinery:  # Every abort has the same top frames.
        wanted = _FUNCTIONS_WITH_MACHINERY
    names: list[str] = []
    plain = [_plain_function(frame) for frame in frames]
    index = blamed if has_own else 0
    while index < len(frames) and len(names) < wanted:
        frame = frames[index]
        if isinstance(frame, Frame) and not (has_own and is_machinery(frame)):
            name = _name(frame)
            if name is not None:
                names.append(name)
                index = _outermost_run(frames, plain, index)
        index += 1
    return names


def recursing_functions(frames: list[Frame | Gap], blamed: int) -> list[str]:
    """The functions that fill an overflowed stack. Which of them hit its end is chance."""
    window = frames[blamed : blamed + _CYCLE_WINDOW]
    counts = Counter([_name(f) for f in window if isinstance(f, Frame) and not is_machinery(f)])
    return sorted([name for name, count in counts.items() if name and count >= _FEWEST_TURNS])


def _name(frame: Frame) -> str | None:
    if frame.evidence == "likely":
        return None
    if frame.function is not None:
        return plain_name(frame.function)
    place = frame.address if frame.module_offset is None else frame.module_offset
    if frame.module is None or place is None:
        return None
    return f"{frame.module}+{place % _PAGE:#x}"  # This much is known wherever the module lay.


def _plain_function(frame: Frame | Gap) -> str | None:
    function = frame.function if isinstance(frame, Frame) else None
    return None if function is None else plain_name(function)


def _outermost_run(frames: list[Frame | Gap], plain: list[str | None], index: int) -> int:
    """The index of the last frame of the same function, or of a clone of it."""
    name = plain[index]
    for later in range(len(frames) - 1, index, -1):
        if frames[later] == frames[index] if name is None else plain[later] == name:
            return later
    return index
