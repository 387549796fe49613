"""Groups of crashes, for people and for programs."""

from collections import Counter
from collections.abc import Iterator

from callsites.model.groups import Group
from callsites.render.backtrace_json import backtrace_to_json
from callsites.render.backtrace_text import TextStyle, sample_lines
from callsites.render.terminal import printable

_MOST_INPUTS = 5


def group_to_json(group: Group) -> dict[str, object]:
    return {
        "signature": group.signature,
        "title": group.title,
        "count": group.count,
        "inputs": group.inputs,
        "sample": backtrace_to_json(group.sample),
    }


def group_lines(groups: list[Group], style: TextStyle) -> Iterator[str]:
    palette, total = style.palette, sum(group.count for group in groups)
    for group in groups:
        yield palette.strong(printable(f"{group.count:,} x {group.title}"))
        yield palette.faint(f"  {group.signature}")
        inner = style._replace(width=style.width - 2)
        yield from (f"  {line}" for line in sample_lines(group.sample, inner))
        counts = Counter(group.inputs)
        shown = list(counts)[: None if style.verbose else _MOST_INPUTS]
        for name in shown:
            times = f" ({counts[name]:,} times)" if counts[name] > 1 else ""
            yield f"  from {printable(name)}{times}"
        if len(counts) > len(shown):
            yield palette.faint(f"  and {len(counts) - len(shown):,} more; -v lists them")
        yield ""
    crashes = "1 crash" if total == 1 else f"{total:,} crashes"
    yield f"{crashes} in {len(groups):,} group{'' if len(groups) == 1 else 's'}"
