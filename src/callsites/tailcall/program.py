"""The tail transfers of all the modules of one process, as the graph that the solver asks for.

Nothing here depends on where the modules were loaded, so every crash of one build shares it.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from callsites.index.destinations import Destination, Destinations, Tagged, Transit, Unknown
from callsites.index.functions import Function
from callsites.index.indirect import entries_of
from callsites.index.messages import MOST_METHODS, Send, messages_of
from callsites.index.module import ModuleIndex
from callsites.index.transfers import Body, Transfer
from callsites.isa.scan import Branch
from callsites.languages.messaging import messaging_of
from callsites.model import limits
from callsites.objects.base import Import
from callsites.tailcall.candidates import Candidate, candidates_for, fitting
from callsites.tailcall.linker import Linker, Member
from callsites.tailcall.reassignment import (
    is_given_other_functions,
    is_replaced_before,
    may_be_next_handler,
)
from callsites.tailcall.solver import ANY, Edge, Node, SearchLimitError, Solution, solve


class Unnamed(Enum):
    CODE = "unknown code"
    """What runs at an address that no known function holds. Only `ANY` leads there."""


class Foreign(NamedTuple):
    """A function whose code we lack, and which the report names. No proof rests on that name."""

    name: str

    def __str__(self) -> str:
        return self.name


class EdgeLabel(NamedTuple):
    """The label of an edge."""

    transfer: Transfer
    doubt: str | None
    """Why it leads to `ANY`, if it does."""


Narrowing = Callable[[Function, Transfer], Transfer]
"""Says more about where a function's jump leads, from what one process had in memory."""


_MOST_JUMPERS = 32
_Search = tuple[Function, ModuleIndex, tuple[ModuleIndex, ...]]
"""The running function, the module of the branch, and the modules that are searched."""


class _Guess:
    """The terms of one search for likely frames."""

    def __init__(self, running: Node, uses_values: bool) -> None:
        self.running = running
        self.uses_values = uses_values
        self.asks_all_modules = False
        self.has_skipped_modules = False
        self.comparisons = 0
        """Of a candidate with a branch."""


class Program:
    def __init__(self, members: Sequence[Member], is_closed: bool = False) -> None:
        """If it `is_closed`, what no member defines is taken to lead nowhere."""
        self.memos: dict[object, Any] = {}
        """What the layers above have worked out about this program, to be dropped with it."""
        self._linker = Linker(members, is_closed)
        self._modules = {m.module.binary: m.module for m in members if m.module}
        self._names = {m.module: m.name for m in members}
        self._proven = _Graph(self, self.edge)
        self._candidates: dict[_Search, list[Candidate] | None] = {}

    @property
    def missed_modules(self) -> set[str]:
        """The names of the absent modules for want of which some search has proven less."""
        return self._linker.missed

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
        self, call: Transfer, running: Node, proven: int, narrow: Narrowing | None = None
    ) -> Solution[EdgeLabel]:
        """What probably ran, where the proven chain has `proven` links.

        Writable pointers are believed, unless that leaves no path. Candidates in other modules
        than the branch's and the running function's can only add paths, and to find them is dear.
        So they are sought only if, without them, there is no path or there is a new frame.
        """
        for uses_values in (True, False):
            guess = _Guess(running, uses_values)
            try:
                solution = self._solve_likely(call, guess, narrow)
                if guess.has_skipped_modules and not 0 < len(solution.links) <= proven:
                    guess.asks_all_modules = True
                    solution = self._solve_likely(call, guess, narrow)
            except SearchLimitError:  # What is proven still stands.
                return Solution([], {}, [])
            if solution.links:
                break
        return solution

    def _solve_likely(
        self, call: Transfer, guess: _Guess, narrow: Narrowing | None
    ) -> Solution[EdgeLabel]:
        edge = partial(self._likely_edge, guess)
        return solve(_Graph(self, edge, narrow), edge(call), guess.running, limits.SEARCH_STEPS)

    def edge(self, transfer: Transfer) -> Edge[EdgeLabel]:
        if transfer.owner is not None:
            transfer = self.module_of(transfer.owner).body(transfer.owner).refined(transfer)
        return _edge(transfer, self._bind(transfer.destinations))

    def _likely_edge(self, guess: _Guess, transfer: Transfer) -> Edge[EdgeLabel]:
        proven, running = self.edge(transfer), guess.running
        transfer = proven.label.transfer
        if proven.label.doubt is None and transfer.likely is None:  # There is nothing to guess.
            return proven
        destinations, owner, branch = transfer.destinations, transfer.owner, transfer.branch
        send = transfer.send
        if owner is not None and branch is not None:
            home = self.module_of(owner)
            send = messages_of(home).likely_send(home.body(owner), branch)
        if send is not None:
            return self._likely_send(running, transfer, send)
        may_use_value = guess.uses_values or owner is None
        if (
            transfer.likely is not None
            and may_use_value
            and self._believes_value(transfer, running)
        ):
            destinations = transfer.likely
            transfer = transfer._replace(
                evidence="by what a writable pointer holds" if owner else None
            )
        elif owner is not None and branch is not None and isinstance(running, Function):
            body = self.module_of(owner).body(owner)
            found = self._fitting(guess, running, body, branch)
            # Even a value that is not believed may be right, and so stands against another guess.
            held = transfer.likely if transfer.is_likely_by_dump and guess.uses_values else None
            destinations = destinations if found is None else (*found, *(held or ()))
            transfer = transfer._replace(
                evidence=f"by a match with {body.origin_of_target(branch)}"
            )
        bound = [_if_likely(each, running) for each in self._bind(destinations)]
        return _edge(transfer, [each for each in bound if each is not None])

    def _likely_send(self, running: Node, transfer: Transfer, send: Send) -> Edge[EdgeLabel]:
        """The system's classes may have the selector too, and could be what runs without a name."""
        home = self.module_of(send.sender)
        selector = messages_of(home).selector(send, home.body(send.sender))
        if selector is None or running is Unnamed.CODE:
            return _edge(transfer, transfer.destinations)
        methods: list[Destination | Foreign] = [
            method
            for module in self._modules.values()
            for method in messages_of(module).answering(send, selector)
        ]
        if len(methods) > MOST_METHODS:
            return _edge(transfer, transfer.destinations)
        language = messaging_of(send.dispatcher.language)
        if isinstance(running, Foreign) and language.selector_of(running.name) == selector:
            methods.append(running)
        transfer = transfer._replace(evidence=f"by the selector {selector}")
        return _edge(transfer, [Transit.STUB, *methods])

    def _believes_value(self, transfer: Transfer, running: Node) -> bool:
        """Whether a writable pointer probably held, at the branch, the value that we have."""
        if transfer.owner is None or transfer.branch is None:
            return True
        body = self.module_of(transfer.owner).body(transfer.owner)
        if not transfer.is_likely_by_dump and is_given_other_functions(body, transfer.branch):
            return False
        if is_replaced_before(body, transfer.branch):
            return False
        targets = [each for each in self._bind(transfer.likely or ()) if isinstance(each, Function)]
        return not any(
            may_be_next_handler(
                self.module_of(target).body(target),
                body,
                transfer.branch,
                partial(self._leads_to, running),
            )
            for target in targets
            if target is not running
        )

    def _leads_to(self, running: Node, function: Function) -> bool:
        """Whether it is the running function, or a few known jumps lead from it to that one."""
        pending: list[Node] = [function]
        for node in islice(pending, _MOST_JUMPERS):
            edges = self._proven.exits(node)
            pending += {
                target: None for e in edges for target in e.targets if target not in pending
            }
        return running in pending

    def _fitting(
        self, guess: _Guess, running: Function, body: Body, branch: Branch
    ) -> Destinations | None:
        everywhere = tuple(self._modules.values())
        near = tuple(m for m in everywhere if m in (body.module, self.module_of(running)))
        origin, libraries = body.origin_of_target(branch), self._linker.needed_by(body.module)
        for modules in (everywhere,) if guess.asks_all_modules else (near, everywhere):
            key = (running, body.module, modules)
            if key not in self._candidates:
                found = candidates_for(running, self.module_of(running), body.module, modules)
                self._candidates[key] = found
            candidates = self._candidates[key]
            if candidates is None:
                return None
            guess.comparisons += len(candidates)
            if guess.comparisons > limits.LIKELY_COMPARISONS:
                raise SearchLimitError
            chosen = fitting(candidates, body, branch, libraries, counts_givers=True)
            # A method in the very slot, in whatever module, would displace looser fits.
            if not origin.is_virtual or any(each.is_method for each in chosen):
                break
        guess.has_skipped_modules |= modules != everywhere
        entered = [d for each in chosen for d in each.module.resolver.of_address(each.entry)]
        # The table's other functions may come to the running one by indirect jumps of their own.
        return (*entered, *entries_of(body.module, origin))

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


def _if_likely(destination: Destination, running: Node) -> Destination | Foreign | None:
    """A function of an absent library seldom jumps on to the one that runs, but it may be that."""
    if not isinstance(destination, Unknown):
        return destination
    if destination.absent_symbol is None or running is Unnamed.CODE:
        return None if destination.is_unlikely else destination
    is_running = isinstance(running, Foreign) and running.name == destination.absent_symbol
    return Foreign(destination.absent_symbol) if is_running else None


def _edge(transfer: Transfer, destinations: Sequence[Destination | Foreign]) -> Edge[EdgeLabel]:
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
            transfers = self._program.module_of(node).exits(node)
            if self._narrow is not None:
                transfers = [self._narrow(node, transfer) for transfer in transfers]
            self._exits[node] = [self._edge(transfer) for transfer in transfers]
        return self._exits[node]

    def jumpers(self, node: Node) -> list[Function] | None:
        return self._program.module_of(node).jumpers(node) if isinstance(node, Function) else None
