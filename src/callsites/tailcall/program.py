"""The tail transfers of all the modules of one process, as the graph that the solver asks for.

Nothing here depends on where the modules were loaded, so every crash of one build shares it.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from callsites.index.destinations import Destinations, Tagged, Unknown
from callsites.index.functions import Function
from callsites.index.indirect import entries_of
from callsites.index.module import ModuleIndex
from callsites.index.transfers import Body, Transfer
from callsites.isa.scan import Branch
from callsites.model import limits
from callsites.objects.base import Import
from callsites.tailcall.candidates import Candidate, candidates_for, fitting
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
        self._proven = _Graph(self, self.edge)
        self._candidates: dict[Function, list[Candidate] | None] = {}

    def module_of(self, function: Function) -> ModuleIndex:
        return self._modules[function.binary]

    def name_of(self, module: ModuleIndex) -> str:
        return self._names[module]

    def solve(
        self, call: Transfer, running: Node, narrow: Narrowing | None = None
    ) -> Solution[EdgeLabel]:
        """What can be proven."""
        graph = self._proven if narrow is None else _Graph(self, self.edge, narrow)
        return solve(graph, self.edge(call), running, limits.SEARCH_STEPS)

    def guess(
        self, call: Transfer, running: Node, narrow: Narrowing | None = None
    ) -> Solution[EdgeLabel]:
        """What probably ran. Writable pointers are believed, unless that leaves no path."""
        for uses_values in (True, False):
            edge = partial(self._likely_edge, running, uses_values)
            solution = solve(_Graph(self, edge, narrow), edge(call), running, limits.SEARCH_STEPS)
            if solution.links:
                break
        return solution

    def edge(self, transfer: Transfer) -> Edge[EdgeLabel]:
        if transfer.owner is not None:
            transfer = self.module_of(transfer.owner).body(transfer.owner).refined(transfer)
        return _edge(transfer, self._bind(transfer.destinations))

    def _likely_edge(self, running: Node, uses_values: bool, transfer: Transfer) -> Edge[EdgeLabel]:
        transfer = self.edge(transfer).label.transfer
        destinations, owner, branch = transfer.destinations, transfer.owner, transfer.branch
        if transfer.likely is not None and (uses_values or owner is None):
            destinations = transfer.likely
            transfer = transfer._replace(
                evidence="by what a writable pointer holds" if owner else None
            )
        elif owner is not None and branch is not None and isinstance(running, Function):
            body = self.module_of(owner).body(owner)
            found = self._fitting(running, body, branch)
            destinations = destinations if found is None else found
            transfer = transfer._replace(
                evidence=f"by a match with {body.origin_of_target(branch)}"
            )
        bound = self._bind(destinations)
        return _edge(
            transfer, tuple(d for d in bound if not (isinstance(d, Unknown) and d.is_unlikely))
        )

    def _fitting(self, running: Function, body: Body, branch: Branch) -> Destinations | None:
        if running not in self._candidates:
            modules = list(self._modules.values())
            self._candidates[running] = candidates_for(running, self.module_of(running), modules)
        candidates = self._candidates[running]
        if candidates is None:
            return None
        chosen = fitting(candidates, body, branch, self._linker.needed_by(body.module))
        found = [d for each in chosen for d in each.module.resolver.of_address(each.entry)]
        # The table's other functions may come to the running one by indirect jumps of their own.
        return (*found, *entries_of(body.module, body.origin_of_target(branch)))

    def _bind(self, destinations: Destinations, depth: int = 0) -> Destinations:
        bound: Destinations = ()
        for destination in destinations:
            if not isinstance(destination, Import | Tagged):
                bound += (destination,)
            elif depth >= limits.STUB_DEPTH:
                bound += (Unknown("a loop of stubs"),)
            elif isinstance(destination, Tagged):
                bound += self._bind(self._linker.tagged(destination), depth + 1)
            else:  # An IFUNC may choose another module's function.
                bound += self._bind(self._linker.bind(destination), depth + 1)
        return bound


def _edge(transfer: Transfer, destinations: Destinations) -> Edge[EdgeLabel]:
    doubt = next((d.reason for d in destinations if isinstance(d, Unknown)), None)
    targets = tuple(dict.fromkeys(ANY if isinstance(d, Unknown) else d for d in destinations))
    return Edge(EdgeLabel(transfer, doubt), targets)


class _Graph:
    def __init__(
        self,
        program: Program,
        edge: Callable[[Transfer], Edge[EdgeLabel]],
        narrow: Narrowing | None = None,
    ) -> None:
        self._program = program
        self._edge = edge
        self._narrow = narrow
        self._exits: dict[Node, list[Edge[EdgeLabel]]] = {}

    def exits(self, node: Node) -> list[Edge[EdgeLabel]]:
        if not isinstance(node, Function):
            return []
        if node not in self._exits:
            transfers = self._program.module_of(node).body(node).exits
            if self._narrow is not None:
                transfers = [self._narrow(node, transfer) for transfer in transfers]
            self._exits[node] = [self._edge(transfer) for transfer in transfers]
        return self._exits[node]

    def jumpers(self, node: Node) -> list[Function] | None:
        return self._program.module_of(node).jumpers(node) if isinstance(node, Function) else None
