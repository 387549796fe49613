"""The solver's reasoning about one gap, in words."""

from callsites.index.destinations import Transit
from callsites.index.functions import Function
from callsites.index.symbolize import label
from callsites.tailcall.program import EdgeLabel
from callsites.tailcall.solver import ANY, CALL, Edge, Link, Node, Solution

_MOST_LISTED = 12


def explain(
    caller: Function | None,
    running: Node,
    solution: Solution[EdgeLabel],
    likely: Solution[EdgeLabel],
) -> tuple[str, ...]:
    """Addresses are those of the file, as a disassembler shows them."""
    lines = [
        f"{label(caller) if caller else 'unknown code'} calls {_edge(solution.considered[CALL][0])}"
    ]
    on_the_way = {node for link in solution.links for node in (link.source, *link.between)}
    functions = [node for node in solution.considered if isinstance(node, Function)]
    shown = [f for f in functions if f in on_the_way or not solution.links][:_MOST_LISTED]
    for function in shown:
        jumps = [_edge(edge) for edge in solution.considered[function]]
        verb = f"can jump to {_listed(jumps, '; ')}" if jumps else "makes no tail calls"
        lines.append(f"{label(function)} {verb}")
    if others := [_name(f) for f in functions if f not in shown and f is not running]:
        lines.append(f"also considered: {_listed(others)}")
    if ANY in on_the_way:
        taken = _listed([_name(node) for node in solution.taken])
        lines.append(f"an unknown target can be {taken}, whose address is taken or exported")
    if not solution.links:
        lines.append(f"not settled: none of these leads to {_name(running)}")
    lines += [_verdict(link) for link in solution.links]
    if likely is not solution:
        lines += [f"likely: {_guess(link)}" for link in likely.links]
    return tuple(lines)


def _guess(link: Link[EdgeLabel]) -> str:
    edges = _listed([_edge(edge) for edge in link.edges], "; ")
    verdict = f", and nothing tells which way leads to {_name(link.target)}" if link.between else ""
    return f"{_name(link.source)} goes to {edges}{verdict}"


def _verdict(link: Link[EdgeLabel]) -> str:
    source, target = _name(link.source), _name(link.target)
    if not link.between:
        jumps = f", by one of {len(link.edges)} jumps" if len(link.edges) > 1 else ""
        return f"settled: every path from {source} goes straight to {target}{jumps}"
    ways = _listed([_name(node) for node in link.between], " or ")
    if link.needs_more:
        return f"not settled: {source} reaches {target} through {ways}; none is on every path"
    return f"not settled: {source} reaches {target} directly, or through {ways}"


def _edge(edge: Edge[EdgeLabel]) -> str:
    transfer, doubt = edge.label
    targets = [
        f"an unknown target ({doubt})" if node is ANY else _name(node)
        for node in edge.targets
        if node is not Transit.STUB
    ]
    place = "" if transfer.address is None else f" at {transfer.address:#x}"
    return (
        _listed(targets, " or ") + place + (f" ({transfer.evidence})" if transfer.evidence else "")
    )


def _name(node: Node) -> str:
    if isinstance(node, Function):
        return label(node)
    return "an unknown target" if node is ANY else str(getattr(node, "value", node))


def _listed(items: list[str], separator: str = ", ") -> str:
    more = [f"{len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
    return separator.join(items[:_MOST_LISTED] + more)
