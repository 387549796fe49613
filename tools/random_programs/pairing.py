"""Tells which calls of the source each run of machine code carried out.

A run starts with one activation and holds those that were inlined into it. Recursion can leave
several ways to divide the activations among the runs; each gives a run one more reading.
"""

from itertools import pairwise

_MOST_RENAMED = 3


class PairingError(Exception):
    """The trace does not show the route that the program was given."""


def is_thunk(symbols):
    """Whether these are the names of code that adjusts `this` for a method."""
    return bool(symbols) and all(symbol.startswith("_ZTh") for symbol in symbols)


def _is_split_off(symbols):
    """Whether these are the names of the second half of a function that GCC split."""
    return any(".part." in symbol for symbol in symbols)


def pair(stack, activations):
    """Fills in the readings of the generated runs.

    A reading has the indexes of the `first` and `last` activation. With `goes_on` the next run
    continues the same activation, and with `is_prelude` it does so under the same name. With
    `is_delegate`, a twin jumped here to share this code.
    """
    runs = [run for frame in stack for run in frame.runs if run.names]
    # A compiler may send a call to a function that has the same code by chance.
    for renamed in range(_MOST_RENAMED + 1):
        divisions = list(_divisions(runs, activations, [0], renamed))
        if divisions:
            break
    else:
        names = [activation.name for activation in activations]
        raise PairingError(f"the route is {names}, but {[run.symbols for run in runs]} ran")
    for starts in divisions:
        for index, (first, following) in enumerate(pairwise([*starts, len(activations)])):
            run, name = runs[index], activations[first].name
            goes_on = following == first
            is_shared = following < len(activations) and _is_split_off(runs[index + 1].symbols)
            has_wrapper = first in starts[:index] and not is_thunk(runs[index - 1].symbols)
            reading = {
                "first": first,
                "last": following if goes_on or is_shared else following - 1,
                "goes_on": goes_on,
                "is_prelude": goes_on and name in runs[index + 1].names,
                "is_delegate": has_wrapper and name not in run.names,
            }
            if reading not in run.readings:
                run.readings.append(reading)


def _divisions(runs, activations, starts, renamed):
    """Each way to go on from `starts`, the first activations of the runs so far.

    Up to `renamed` more runs may bear neither the name of their activation nor that of a twin.
    """
    current = starts[-1]
    limit = current + 1
    while limit < len(activations) and _can_share_run(activations, current, limit):
        limit += 1
    if len(starts) == len(runs):
        if limit == len(activations):
            yield starts
        return
    previous, run = runs[len(starts) - 1], runs[len(starts)]
    for start in range(current, min(limit + 1, len(activations))):
        activation = activations[start]
        if activation.inlining == "always" or (start == current and run.entry == previous.entry):
            continue
        cost = 0 if activation.lines.keys() & run.names else 1
        if cost <= renamed:
            yield from _divisions(runs, activations, [*starts, start], renamed - cost)


def _can_share_run(activations, first, later):
    """Whether `later` may have been inlined, or is recursion that became a loop."""
    return activations[later].inlining != "never" or activations[later].name in (
        activations[first].lines
    )
