"""Finding deep recursion in a stack, so that text can leave it out."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

_LONGEST_CYCLE = 64
_FEWEST_HIDDEN = 20
_FEWEST_TURNS = 3


class Repetition(NamedTuple):
    """The items from `start` to `end` repeat those just before them."""

    start: int
    end: int
    times: int


def fold(items: Sequence[Hashable]) -> list[int | Repetition]:
    """The indexes to show, with what stands for the rest."""
    parts: list[int | Repetition] = []
    latest: dict[Hashable, list[int]] = {}
    position = 0
    while position < len(items):
        earlier = latest.setdefault(items[position], [])
        lengths = (position - index for index in reversed(earlier[-_LONGEST_CYCLE:]))
        found = (_repetition(items, position, n) for n in lengths if n <= _LONGEST_CYCLE)
        repetition = next(filter(None, found), None)
        if repetition is None:
            earlier.append(position)
            parts.append(position)
            position += 1
        else:
            latest.clear()
            parts.append(repetition)
            position = repetition.end
    return parts


def _repetition(items: Sequence[Hashable], start: int, length: int) -> Repetition | None:
    end = start
    while end < len(items) and items[end] == items[end - length]:
        end += 1
    times = (end - start) // length
    is_worth_it = times >= _FEWEST_TURNS and times * length >= _FEWEST_HIDDEN
    return Repetition(start, start + times * length, times) if is_worth_it else None
