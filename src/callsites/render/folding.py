"""Finding deep recursion in a stack, so that text can leave it out."""

from collections.abc import Hashable, Sequence
from typing import Final, NamedTuple

_LONGEST_CYCLE: Final = 64
_FEWEST_HIDDEN: Final = 20
_FEWEST_TURNS: Final = 3


class Repetition(NamedTuple):
    """The items from `start` to `end` repeat those just before them."""

    start: int
    end: int
    times: int


def fold(items: Sequence[Hashable]) -> list[int | Repetition]:
    """The indexes to show, with what stands for the rest."""
    if len(items) <= _FEWEST_HIDDEN:
        return list(range(len(items)))
    parts: list[int | Repetition] = []
    latest: dict[Hashable, list[int]] = {}
    position = 0
    while position < len(items):
        earlier = latest.setdefault(items[position], [])
        repetition = _shortest_repetition(items, position, earlier)
        if repetition is None:
            earlier.append(position)
            parts.append(position)
            position += 1
        else:
            latest.clear()
            parts.append(repetition)
            position = repetition.end
    return parts


def _shortest_repetition(
    items: Sequence[Hashable], start: int, earlier: list[int]
) -> Repetition | None:
    """`earlier` has the places where the item at `start` stood before."""
    for index in reversed(earlier):
        if start - index > _LONGEST_CYCLE:
            break
        repetition = _repetition(items, start, start - index)
        if repetition is not None:
            return repetition
    return None


def _repetition(items: Sequence[Hashable], start: int, length: int) -> Repetition | None:
    end = start
    while end < len(items) and items[end] == items[end - length]:
        end += 1
    times = (end - start) // length
    is_worth_it = times >= _FEWEST_TURNS and times * length >= _FEWEST_HIDDEN
    return Repetition(start, start + times * length, times) if is_worth_it else None
