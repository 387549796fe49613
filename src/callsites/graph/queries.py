"""The parts of a call graph that answer a question."""

from __future__ import annotations

from collections.abc import Sequence

import networkx

from callsites.graph.building import INDIRECT, Edge

_FAR = 1 << 30


def _shape(edges: Sequence[Edge]) -> networkx.DiGraph[str]:
    return networkx.DiGraph(list({(edge[0], end) for edge in edges for end in _ends(edge)}))


def _ends(edge: Edge) -> list[str]:
    """A message or an indirect call leads to each of its targets."""
    return [edge[1], *edge[2].target_nodes]


def _towards(edge: Edge, nodes: set[str]) -> Edge:
    """Without the targets that are no part of the answer."""
    site = edge[2].towards(nodes)
    has_one_method = site.message is not None and len(site.target_nodes) == 1
    return edge[0], site.target_nodes[0] if has_one_method else edge[1], site


def _distances(shape: networkx.DiGraph[str], start: str, depth: int | None) -> dict[str, int]:
    if start not in shape:
        return {start: 0}
    return dict(networkx.single_source_shortest_path_length(shape, start, depth))


def around(
    edges: Sequence[Edge], callers_of: Sequence[str], callees_of: Sequence[str], depth: int
) -> list[Edge]:
    """The calls that lead to or from some functions, in at most `depth` steps."""
    shape = _shape(edges if depth > 1 else [])
    above = {n for start in callers_of for n in _distances(shape.reverse(False), start, depth - 1)}
    below = {n for start in callees_of for n in _distances(shape, start, depth - 1)}
    return [
        edge if edge[0] in below else _towards(edge, above)
        for edge in edges
        if edge[0] in below or not above.isdisjoint(_ends(edge))
    ]


def paths(edges: Sequence[Edge], source: str, target: str, depth: int | None) -> list[Edge]:
    """The calls on the shortest ways from one function to another, or on all up to `depth`."""
    shape = _shape([edge for edge in edges if edge[0] != target and edge[1] != source])
    after, before = (
        _distances(shape, source, depth),
        _distances(shape.reverse(False), target, depth),
    )
    longest = after.get(target, 0) if depth is None else depth
    found = []
    for edge in edges:
        left = longest - after.get(edge[0], _FAR) - 1
        ends = {end for end in _ends(edge) if before.get(end, _FAR) <= left}
        if ends and shape.has_edge(*edge[:2]):
            found.append(_towards(edge, ends))
    return found


def tail_calls(edges: Sequence[Edge]) -> list[Edge]:
    return [edge for edge in edges if edge[2].is_tail]


def tail_cycles(edges: Sequence[Edge]) -> list[Edge]:
    jumps = [edge for edge in tail_calls(edges) if edge[1] != INDIRECT and not edge[2].message]
    groups = networkx.strongly_connected_components(_shape(jumps))
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    return [edge for edge in jumps if group_of[edge[0]] == group_of[edge[1]]]
