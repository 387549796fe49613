"""The call graph of several modules. Lines and files are looked up only for what is shown."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from callsites.debugfiles.finder import FileFinder
from callsites.graph.listing import notices_of
from callsites.graph.naming import matching, name_of, no_such_function, several_functions
from callsites.graph.resolving import resolve_targets
from callsites.graph.sends import methods_for
from callsites.graph.sites import CallEdge, describe, functions_of, sites_of
from callsites.graph.targets import Targets, choices_of
from callsites.index.functions import Function
from callsites.index.inputs import open_paths
from callsites.index.module import ModuleIndex
from callsites.index.names import function_name, is_mangled
from callsites.index.symbolize import describe_function
from callsites.model.calls import Arrow, Call, Picture, message_label
from callsites.model.errors import InputError
from callsites.objects.base import Import
from callsites.tailcall.linker import Linker, Member

if TYPE_CHECKING:
    import networkx

    Graph = networkx.MultiDiGraph[str]

INDIRECT = "(indirect)"
Edge = tuple[str, str, CallEdge]


class Calls:
    def __init__(self, modules: Sequence[tuple[str, ModuleIndex]], jobs: int) -> None:
        self.modules = modules
        self._jobs = jobs
        self._notices: list[str] = []
        self._indexes = {index.binary: index for _, index in modules}
        self._paths = {index.binary: path for path, index in modules}
        self.names = {f: name_of(f) for _, index in modules for f in functions_of(index)}
        self.ids = self._unique_names()
        self.functions = {node: function for function, node in self.ids.items()}
        self.members = [Member(path, index) for path, index in modules]
        self._linker = Linker(self.members, is_closed=True)
        self._linked: dict[tuple[str, str | None], tuple[str, Targets | None]] = {}
        self._messages: set[str] = set()
        self.edges: list[Edge] = [
            (node, self._end_of(site), site)
            for function, node in self.ids.items()
            for site in sites_of(self.index_of(function).new_body(function))
        ]

    def _unique_names(self) -> dict[Function, str]:
        counts, ids, taken = Counter(self.names.values()), {}, {INDIRECT}
        for function, name in self.names.items():
            if counts[name] > 1 or name in taken:
                name += f"@{function.binary.main.as_written(function.entry)[0]:#x}"
            ids[function] = f"{name}#{len(taken)}" if name in taken else name
            taken.add(ids[function])
        return ids

    def _end_of(self, site: CallEdge) -> str:
        """A message leads to its method if just one has the selector, or else to a node for it."""
        if site.message is None and isinstance(site.callee, str):
            node, choices = self._link(site.callee, site.version)
            site.targets = site.targets or choices
            return node
        if site.message is None:
            return self.node_of(site.callee)
        site.targets = methods_for(site.message, self._indexes.values())
        site.target_nodes = [*map(self.node_of, site.targets.functions if site.targets else ())]
        if len(site.target_nodes) == 1:
            return site.target_nodes[0]
        label = message_label(site.message.selector or "?")
        self._messages.add(label)
        return label

    def node_of(self, callee: Function | str | None) -> str:
        if isinstance(callee, Function):
            return self.ids.get(callee, INDIRECT)
        return INDIRECT if callee is None else self._link(callee, None)[0]

    def _link(self, symbol: str, version: str | None) -> tuple[str, Targets | None]:
        """To the first module that exports it, as the loader would. An IFUNC also has targets."""
        if (symbol, version) not in self._linked:
            name, choices = function_name(symbol), None
            node = f"{name}@external" if name in self.functions else name
            if found := self._linker.first_export(Import(symbol, version)):
                index, export = found
                function = index.functions.at(export.address)
                if export.is_resolver:
                    choices = choices_of(index, export.address)
                elif function in self.ids:
                    node = self.ids[function]
            self._linked[symbol, version] = node, choices
        return self._linked[symbol, version]

    def find(self, pattern: str) -> str:
        """The one node that the user means."""
        linked = {node for node, _ in self._linked.values()}
        if pattern in self.functions or pattern in {*linked, *self._messages}:
            return pattern
        found, path = matching(pattern, self.names), self.modules[0][0]
        if not found:
            raise no_such_function(path, pattern, {*self.names.values(), *linked})
        if len(found) > 1:
            raise several_functions(path, pattern, [(f, self.ids[f]) for f in found])
        return self.ids[found[0]]

    def index_of(self, function: Function) -> ModuleIndex:
        return self._indexes[function.binary]

    def with_targets(self, edges: list[Edge] | None = None) -> list[Edge]:
        """These edges, or all, once the targets of the indirect ones have been sought."""
        edges = self.edges if edges is None else edges
        for path, index in self.modules:
            self._notices += resolve_targets(path, index, (edge[2] for edge in edges), self._jobs)
        for _, _, site in edges:
            if site.targets is not None and not site.target_nodes:
                site.target_nodes = [*map(self.node_of, site.targets.functions)]
        return edges

    def may_be_target(self, node: str) -> bool:
        """Whether an indirect call could lead to a node."""
        function = self.functions.get(node)
        if function is None or len(self.modules) > 1:
            return True
        return self.index_of(function).may_be_entered_anyhow(function)

    def call(self, edge: Edge) -> Call:
        caller, callee, site = edge
        return describe(
            self.index_of(site.caller),
            site,
            caller,
            None if callee == INDIRECT else callee,
            self.node_of,
        )

    def notices(self) -> list[str]:
        own = [notice for path, index in self.modules for notice in notices_of(path, index)]
        return list(dict.fromkeys(own + self._notices))

    def _nodes(self, edges: list[Edge] | None, nodes: Iterable[str]) -> list[str]:
        chosen = self.edges if edges is None else edges
        ends = [*(self.functions if edges is None else nodes), *(n for e in chosen for n in e[:2])]
        ends += [
            self.node_of(f) for *_, site in chosen if site.targets for f in site.targets.functions
        ]
        return list(dict.fromkeys(ends))

    def picture(self, edges: list[Edge] | None = None, nodes: Collection[str] = ()) -> Picture:
        """Of these edges and nodes, or of all. It needs neither lines nor networkx."""
        counts: dict[tuple[str, str, bool, bool, str], int] = {}
        for caller, callee, site in self.with_targets(edges):
            targets, is_indirect = site.targets, callee == INDIRECT or site.is_indirect
            for end in [callee] if targets is None else map(self.node_of, targets.functions):
                key = (caller, end, site.is_tail, is_indirect, targets.evidence if targets else "")
                counts[key] = counts.get(key, 0) + 1
        # Arrows go to the targets, and not to the node that stands for them.
        ifuncs = {node for node, choices in self._linked.values() if choices} - {*nodes}
        unused = {INDIRECT, *self._messages, *ifuncs} - {key[1] for key in counts}
        kinds = {node: self._kind(node) for node in self._nodes(edges, nodes) if node not in unused}
        return Picture(kinds, {Arrow(*key): count for key, count in counts.items()})

    def _kind(self, node: str) -> str:
        if node in self.functions:
            return "function"
        return "indirect" if node == INDIRECT or node in self._messages else "external"

    def graph(self, edges: list[Edge] | None = None, nodes: Iterable[str] = ()) -> Graph:
        """Of these edges and nodes, or of all. An attribute that is not known is left out."""
        import networkx

        chosen = self.with_targets(edges)
        graph: Graph = networkx.MultiDiGraph()
        graph.add_nodes_from((node, self._attributes(node)) for node in self._nodes(edges, nodes))
        keys = Call._fields[2:]
        for edge in chosen:
            known = {k: v for k, v in zip(keys, self.call(edge)[2:], strict=True) if v is not None}
            graph.add_edge(edge[0], edge[1], **known)
        return graph

    def _attributes(self, node: str) -> dict[str, Any]:
        function = self.functions.get(node)
        if function is None:
            return {"name": node.removesuffix("@external"), "kind": self._kind(node)}
        symbol = function.symbol.name if function.symbol else ""
        attributes = {
            "name": self.names[function],
            "kind": "function",
            "module": os.path.basename(self._paths[function.binary]),
            "address": function.binary.main.as_written(function.entry)[0],
            "file": describe_function(function).file,
            "symbol": symbol if is_mangled(symbol) else None,
        }
        return {key: value for key, value in attributes.items() if value is not None}


def open_calls(paths: Iterable[str], finder: FileFinder, jobs: int = 1) -> Calls:
    modules = []
    for path, index in open_paths(paths, finder):
        if isinstance(index, InputError):
            raise index
        modules.append((path, index))
    arches = sorted({index.binary.main.arch for _, index in modules})
    if len({path for path, _ in modules}) < len(modules):  # One file may hold arm64 and arm64e.
        arches = sorted({index.binary.main.slice_name for _, index in modules})
    if len(arches) > 1:
        remedy = f"give --arch {' or '.join(arches)}"
        raise InputError(modules[0][0], "a graph has one architecture", remedy)
    _refuse_rival_builds(modules)
    return Calls(modules, jobs)


def _refuse_rival_builds(modules: list[tuple[str, ModuleIndex]]) -> None:
    """An .xcframework has a library for devices and one for the simulator, both for arm64."""
    seen: dict[str, str] = {}
    for path, index in modules:
        name = index.binary.dependencies.own_name if index.binary.main.format == "macho" else None
        if name is not None and seen.setdefault(name, path) != path:
            cause = f"it is another build of {seen[name]}, and a graph has one"
            raise InputError(path, cause, "give the folder of one platform")
