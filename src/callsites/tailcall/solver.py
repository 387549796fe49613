"""Which functions lie on every tail path from a call to the function found running below it.

The solver is a pure function over a graph of tail transfers. Whatever the graph does not know
leads to `ANY`, and `ANY` leads to every function whose address is taken. That is most of a
program, so the part of the graph beyond `ANY` is explored backwards, from the running function.

The proven functions are the dominators of the running one. On a cycle a function can run several
times; its frame stands for its *last* run, as far as the explored graph shows. Last runs come in
dominator order, and from one of them the path never returns to that function, which often leaves
only one jump that it can have taken.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum
from itertools import pairwise
from typing import Generic, NamedTuple, Protocol, TypeVar

Node = Hashable
Label = TypeVar("Label")


class Special(Enum):
    CALL = "the call"
    ANY = "anywhere"


CALL, ANY = Special.CALL, Special.ANY


class Edge(NamedTuple, Generic[Label]):
    """One instruction, and every node that it can lead to."""

    label: Label
    targets: tuple[Node, ...]


class TailGraph(Protocol[Label]):
    def exits(self, node: Node) -> Sequence[Edge[Label]]:
        """The node's tail transfers. One that leads back to the node itself is only a loop."""

    def jumpers(self, node: Node) -> Iterable[Node] | None:
        """At least the nodes with an edge to this one. None if `ANY` leads to it."""


class Link(NamedTuple, Generic[Label]):
    """The way from the call or a proven function to the next one, or to the running function."""

    source: Node
    target: Node
    edges: list[Edge[Label]]
    """Those of the source's edges that can have been taken."""
    between: list[Node]
    """What may have run on the way, nearest to the target first. Empty if nothing did."""
    needs_more: bool
    """Some function did run on the way."""
    doubtful: Edge[Label] | None
    """An edge on the way that leads to `ANY`."""


class Solution(NamedTuple, Generic[Label]):
    links: list[Link[Label]]
    """From the call downwards. Empty if no tail path reaches the running function."""
    considered: dict[Node, Sequence[Edge[Label]]]
    taken: list[Node]
    """The functions that `ANY` leads to, of those from which the running one can be reached."""


class SearchLimitError(Exception):
    """The graph is larger than the search may explore."""


def solve(graph: TailGraph[Label], call: Edge[Label], running: Node, steps: int) -> Solution[Label]:
    search = _Search(graph, call, steps)
    search.explore_forwards()
    if ANY in search.successors:
        search.explore_backwards(running)
    search.find_predecessors()
    stops = search.dominators(running)
    links = [search.link(source, target) for source, target in pairwise(stops)]
    return Solution(links, search.edges, list(search.successors.get(ANY, ())))


class _Search(Generic[Label]):
    """Dictionaries serve as ordered sets throughout, so that answers never depend on hashing."""

    def __init__(self, graph: TailGraph[Label], call: Edge[Label], steps: int) -> None:
        self.graph = graph
        self.steps_left = steps
        self.edges: dict[Node, Sequence[Edge[Label]]] = {CALL: [call], ANY: []}
        self.successors: dict[Node, dict[Node, None]] = {}
        self.predecessors: dict[Node, list[Node]] = {}
        self.reached_from: dict[Node, Node] = {}

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise SearchLimitError

    def expand(self, node: Node) -> dict[Node, None]:
        if node not in self.successors:
            if node not in self.edges:
                self.edges[node] = self.graph.exits(node)
            targets = {t: None for edge in self.edges[node] for t in edge.targets if t != node}
            self.spend(1 + len(targets))
            self.successors[node] = targets
        return self.successors[node]

    def explore_forwards(self) -> None:
        pending: deque[Node] = deque([CALL])
        while pending:
            node = pending.popleft()
            if node not in self.successors:
                pending.extend(self.expand(node))

    def explore_backwards(self, running: Node) -> None:
        """Stops at each function that `ANY` leads to: no other way to it can prove more."""
        pending, seen = deque([running]), {running}
        self.expand(running)
        while pending:
            node = pending.popleft()
            jumpers = self.graph.jumpers(node)
            if jumpers is None:
                self.successors[ANY][node] = None
            for jumper in jumpers or ():
                if jumper not in seen and node in self.expand(jumper):
                    seen.add(jumper)
                    pending.append(jumper)

    def find_predecessors(self) -> None:
        """Among the nodes that the call can reach."""
        pending: deque[Node] = deque([CALL])
        while pending:
            node = pending.popleft()
            for successor in self.successors.get(node, ()):
                self.predecessors.setdefault(successor, []).append(node)
                if successor not in self.reached_from:
                    self.reached_from[successor] = node
                    pending.append(successor)

    def dominators(self, running: Node) -> list[Node]:
        """They all lie on any one path: they are its nodes that no detour gets past."""
        if running not in self.reached_from:
            return []
        path = [running]
        while path[-1] is not CALL:
            path.append(self.reached_from[path[-1]])
        path.reverse()
        position = {node: index for index, node in enumerate(path)}
        dominators, seen, farthest = [], set(path), 0
        for index, start in enumerate(path):
            if index == farthest and start is not ANY:
                dominators.append(start)
            pending = [start]
            while pending:
                for node in self.successors.get(pending.pop(), ()):
                    farthest = max(farthest, position.get(node, 0))
                    if node not in seen:
                        seen.add(node)
                        pending.append(node)
        return dominators

    def link(self, source: Node, target: Node) -> Link[Label]:
        between: dict[Node, None] = {}
        pending = deque([target])
        while pending:
            predecessors = self.predecessors[pending.popleft()]
            self.spend(len(predecessors))
            for node in predecessors:
                if node != source and node not in between:
                    between[node] = None
                    pending.append(node)
        edges = [
            edge
            for edge in self.edges[source]
            if any(node == target or node in between for node in edge.targets)
        ]
        first_steps = self.successors[source]
        is_direct = target in first_steps or (ANY in first_steps and target in self.successors[ANY])
        on_the_way = [source, *between] if ANY in between else []
        doubtful = (e for node in on_the_way for e in self.edges[node] if ANY in e.targets)
        return Link(source, target, edges, list(between), not is_direct, next(doubtful, None))
