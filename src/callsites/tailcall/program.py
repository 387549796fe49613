"""The tail transfers of all the modules of one process, as the graph that the solver asks for.

Nothing here depends on where the modules were loaded, so every crash of one build shares it.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from callsites.index.destinations import Destinations, Unknown
from callsites.index.functions import Function
from callsites.index.module import ModuleIndex
from callsites.index.transfers import Transfer
from callsites.model import limits
from callsites.objects.base import Import
from callsites.tailcall.linker import Linker, Member
from callsites.tailcall.solver import ANY, Edge, Node, Solution, solve


class Unnamed(Enum):
    CODE = "unknown code"
    """What runs at an address that no known function holds. Only `ANY` leads there."""


class EdgeLabel(NamedTuple):
    """The label of an edge."""

    transfer: Transfer
    doubt: str | None
    """Why it leads to `ANY`, if it does."""


Narrowing = Callable[[Function, Transfer], Transfer]
"""Says more about where a function's jump leads, from what one process had in memory."""


class Program:
    def __init__(self, members: Sequence[Member], is_closed: bool = False) -> None:
        """If it `is_closed`, what no member defines is taken to lead nowhere."""
        self.memos: dict[object, Any] = {}
        """What the layers above have worked out about this program, to be dropped with it."""
        self._linker = Linker(members, is_closed)
        self._modules = {m.module.binary: m.module for m in members if m.module}
        self._names = {m.module: m.name for m in members}
        self._graphs = {likely: _Graph(self, likely) for likely in (False, True)}

    def module_of(self, function: Function) -> ModuleIndex:
        return self._modules[function.binary]

    def name_of(self, module: ModuleIndex) -> str:
        return self._names[module]

    def solve(
        self, call: Transfer, running: Node, likely: bool, narrow: Narrowing | None = None
    ) -> Solution[EdgeLabel]:
        graph = self._graphs[likely] if narrow is None else _Graph(self, likely, narrow)
        return solve(graph, self.edge(call, likely), running, limits.SEARCH_STEPS)

    def edge(self, transfer: Transfer, likely: bool) -> Edge[EdgeLabel]:
        use_likely = likely and transfer.likely is not None
        destinations = self._bind(transfer.likely or () if use_likely else transfer.destinations)
        doubt = next((d.reason for d in destinations if isinstance(d, Unknown)), None)
        targets = tuple(dict.fromkeys(ANY if isinstance(d, Unknown) else d for d in destinations))
        return Edge(EdgeLabel(transfer, doubt), targets)

    def _bind(self, destinations: Destinations, depth: int = 0) -> Destinations:
        bound: Destinations = ()
        for destination in destinations:
            if not isinstance(destination, Import):
                bound += (destination,)
            elif depth < limits.STUB_DEPTH:  # An IFUNC may choose another module's function.
                bound += self._bind(self._linker.bind(destination), depth + 1)
            else:
                bound += (Unknown("a loop of stubs"),)
        return bound


class _Graph:
    def __init__(self, program: Program, likely: bool, narrow: Narrowing | None = None) -> None:
        self._narrow = narrow
        self._program = program
        self._likely = likely
        self._exits: dict[Node, list[Edge[EdgeLabel]]] = {}

    def exits(self, node: Node) -> list[Edge[EdgeLabel]]:
        if not isinstance(node, Function):
            return []
        if node not in self._exits:
            transfers = self._program.module_of(node).body(node).exits
            if self._narrow is not None:
                transfers = [self._narrow(node, transfer) for transfer in transfers]
            self._exits[node] = [self._program.edge(t, self._likely) for t in transfers]
        return self._exits[node]

    def jumpers(self, node: Node) -> list[Function] | None:
        return self._program.module_of(node).jumpers(node) if isinstance(node, Function) else None
