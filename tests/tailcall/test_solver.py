"""The solver, held to the enumeration of every path through small random graphs."""

import random
from itertools import product

import networkx
import pytest

from callsites.tailcall.solver import ANY, CALL, Edge, SearchLimitError, solve


class Graph:
    def __init__(self, exits, taken):
        self._exits, self.taken = exits, taken

    def exits(self, node):
        return self._exits.get(node, [])

    def jumpers(self, node):
        # A superset is allowed, and the real index gives one.
        return None if node in self.taken else list(self._exits)


def random_case(seed):
    chance = random.Random(seed)
    nodes = range(chance.randint(2, 7))
    has_unknowns = chance.random() < 0.5

    def edge(label):
        targets = chance.sample(nodes, chance.choice([1, 1, 1, 2]))
        return Edge(label, (ANY,) if has_unknowns and chance.random() < 0.2 else tuple(targets))

    exits = {n: [edge((n, i)) for i in range(chance.choice([0, 1, 1, 2, 3]))] for n in nodes}
    taken = {node for node in nodes if chance.random() < 0.3}
    return Graph(exits, taken), edge("call"), chance.choice(nodes), nodes


def as_networkx(graph, call, nodes):
    """One edge for each instruction and function that it can reach, with `ANY` spelt out."""
    whole = networkx.MultiDiGraph()
    whole.add_nodes_from([CALL, *nodes])
    for source, edges in [(CALL, [call]), *((node, graph.exits(node)) for node in nodes)]:
        for edge in edges:
            targets = graph.taken if ANY in edge.targets else edge.targets
            whole.add_edges_from((source, t, edge.label) for t in targets if t != source)
    return whole


def walks(whole, running, longest):
    """Every run of up to `longest` transfers, cycles included, as (function, jump taken) pairs."""
    pending = [(CALL, ())]
    while pending:
        node, steps = pending.pop()
        if node == running:
            yield steps
        if len(steps) < longest:
            edges = whole.out_edges(node, keys=True)
            pending += [(target, (*steps, (node, label))) for _, target, label in edges]


def is_told_by(links, steps):
    """Whether the links' frames, jumps and gaps can be laid over one real run."""
    positions = {0}
    for link in links:
        jumps = {edge.label for edge in link.edges}
        here = [p for p in positions if p < len(steps) and steps[p][0] == link.source]
        after = {p + 1 for p in here if steps[p][1] in jumps}
        if link.between and after:
            after = set(range(min(after) + link.needs_more, len(steps) + 1))
        positions = after
    return len(steps) in positions


@pytest.mark.parametrize("batch", range(10))
def test_the_proven_functions_are_those_on_every_path(batch):
    for seed in range(batch * 300, (batch + 1) * 300):
        graph, call, running, nodes = random_case(seed)
        whole = as_networkx(graph, call, nodes)
        paths = list(networkx.all_simple_paths(networkx.DiGraph(whole), CALL, running))
        links = solve(graph, call, running, 1000).links
        on_every_path = [n for n in paths[0][:-1] if all(n in p for p in paths)] if paths else []
        assert [link.source for link in links] == on_every_path, seed


@pytest.mark.parametrize("batch", range(10))
def test_frames_jumps_and_gaps_fit_every_run(batch):
    for seed in range(batch * 150, (batch + 1) * 150):
        graph, call, running, nodes = random_case(seed)
        links = solve(graph, call, running, 1000).links
        for steps in walks(as_networkx(graph, call, nodes), running, longest=5):
            assert is_told_by(links, steps), (seed, steps)


def test_a_dense_graph_stops_at_the_limit():
    exits = {node: [] for node in range(100)}
    for source, target in product(exits, repeat=2):
        exits[source].append(Edge((source, target), (target,)))
    with pytest.raises(SearchLimitError):
        solve(Graph(exits, set()), Edge("call", (0,)), 99, 5000)
