"""The heading of a stack: whose it is, and what its threads wait for."""

from collections import Counter

from callsites.model.crash import Wait
from callsites.model.frames import Thread
from callsites.render.terminal import printable

_MOST_NAMED = 8


def heading_lines(threads: list[Thread], width: int) -> list[str]:
    """For one thread, or for several that have the same stack."""
    # A debugger may have listed one thread twice, once with its name.
    named = {thread.id for thread in threads if thread.name}
    threads = [*{(t.id, t.name): t for t in threads if t.name or t.id not in named}.values()]
    first = threads[0]
    if len(threads) > 1:
        heading = f"{len(threads):,} threads: {_members(threads, width)}"
    else:
        heading = f"Thread {first.id}" + (f' "{first.name}"' if first.name else "")
        # A dump without a signal was taken of a process that ran on.
        if first.crashed and (first.signal or not first.end):
            heading += f" ({first.signal or 'crashed'})"
    if first.holds_gil:
        heading += ", holds the GIL"
    lines = [heading]
    if first.waits_for is not None:
        lines.append(f"  {'each ' if len(threads) > 1 else ''}{wait_text(first.waits_for)}")
    return [printable(line) for line in lines]


def _members(threads: list[Thread], width: int) -> str:
    """Names that several share are counted; the rest are listed while there is room."""
    counts = Counter(thread.name for thread in threads if thread.name)
    members = [(f'{count:,} x "{name}"', count) for name, count in counts.items() if count > 1]
    members += [
        (f'{thread.id} "{thread.name}"' if thread.name else str(thread.id), 1)
        for thread in threads
        if not thread.name or counts[thread.name] == 1
    ]
    shown = members[:_MOST_NAMED]
    while len(shown) > 1 and sum(len(text) + 2 for text, _ in shown) > width - 28:
        shown.pop()
    left = len(threads) - sum(count for _, count in shown)
    return ", ".join(text for text, _ in shown) + (f" and {left:,} more" if left else "")


def wait_text(wait: Wait) -> str:
    if wait.mutex is None:
        return f"waits for thread {wait.owner} to end"
    return f"waits for mutex {wait.name or hex(wait.mutex)}, held by thread {wait.owner}"
