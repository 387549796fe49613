"""A call graph as DOT, SVG, Mermaid, GraphML or JSON. Names stay text in each."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

import networkx

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.render.calls import VERSION, known_fields
from callsites.render.terminal import printable

if TYPE_CHECKING:
    Graph = networkx.MultiDiGraph[str]

_TAIL, _PLAIN = "#d55e00", "#555555"
# By whether it is a tail call, and whether it is indirect.
_STYLES = {
    (False, False): ("call", f'color="{_PLAIN}"', "-->"),
    (True, False): ("tail call", f'color="{_TAIL}", penwidth=2, arrowhead=vee', "==>"),
    (False, True): ("indirect call", f'color="{_PLAIN}", style=dashed', "-.->"),
    (True, True): (
        "indirect tail call",
        f'color="{_TAIL}", penwidth=2, arrowhead=vee, style=dashed',
        "-.-o",
    ),
}
_NODES = {"function": "", "external": ', style="rounded,dashed"', "indirect": ", shape=plain"}


def _bundles(graph: Graph) -> dict[tuple[str, str, tuple[bool, bool], str], str]:
    """The label of each arrow. An indirect call has one to each target, with its grade."""
    counts = Counter(
        (caller, target, (call["kind"] == "tail_call", call["indirect"]), call.get("evidence", ""))
        for caller, callee, call in graph.edges(data=True)
        for target in call.get("targets", [callee])
    )
    return {
        key: f"{key[3]} {count}x".strip() if count > 1 else key[3] for key, count in counts.items()
    }


def _quoted(text: str) -> str:
    text = printable(text).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"&(?=#?\w+;)", "&amp;", text) + '"'


def dot_lines(graph: Graph, chosen: Collection[str]) -> Iterator[str]:
    yield "digraph calls {"
    yield '  graph [rankdir=LR, nodesep=0.12, ranksep=0.7, fontname="Helvetica", fontsize=10];'
    yield '  node [shape=box, style=rounded, height=0.28, fontname="Helvetica", fontsize=11];'
    yield '  edge [headport=w, arrowsize=0.7, fontname="Helvetica", fontsize=9];'
    for node in graph:
        kind = graph.nodes[node]["kind"]
        style = (
            ', style="rounded,filled,bold", fillcolor="#ffe9a8"' if node in chosen else _NODES[kind]
        )
        yield f"  {_quoted(node)} [label={_quoted(node)}{style}];"
    bundles = _bundles(graph)
    for (caller, callee, kind, _), text in bundles.items():
        label = f', label="{text}"' if text else ""
        yield f"  {_quoted(caller)} -> {_quoted(callee)} [{_STYLES[kind][1]}{label}];"
    yield '  subgraph cluster_legend { label="Legend"; color="#cccccc";'
    yield "    node [shape=plain, fontsize=10];"
    for name, style, _ in (_STYLES[k] for k in _STYLES if any(k == b[2] for b in bundles)):
        yield f'    "legend: {name}" [label="{name}"]; "legend: {name} to" [label=" "];'
        yield f'    "legend: {name}" -> "legend: {name} to" [{style}];'
    yield "  }\n}"


def svg_lines(graph: Graph, chosen: Collection[str]) -> Iterator[str]:
    import subprocess

    if (arrows := len(_bundles(graph))) > limits.PICTURE_ARROWS:
        cause = (
            f"the picture would have {arrows:,} arrows, over the limit of {limits.PICTURE_ARROWS:,}"
        )
        raise InputError("--format svg", cause, "pick a part with --function, or use --format dot")
    try:
        source = "\n".join(dot_lines(graph, chosen))
        done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, encoding="utf-8")
    except FileNotFoundError as error:
        raise InputError("--format svg", "`dot` was not found", "install Graphviz") from error
    if done.returncode:
        raise InputError("--format svg", f"`dot` failed: {done.stderr.strip()}", "use --format dot")
    yield done.stdout.rstrip()


def mermaid_lines(graph: Graph, chosen: Collection[str]) -> Iterator[str]:
    numbers = {node: number for number, node in enumerate(graph)}
    yield "flowchart LR"
    for node in graph:
        kind = graph.nodes[node]["kind"]
        text = re.sub(r"[^\w :.,()@+-]", lambda m: f"#{ord(m[0])};", printable(node))
        yield f"  n{numbers[node]}" + (f'["{text}"]' if kind == "function" else f'(["{text}"])')
        yield from [f"  style n{numbers[node]} fill:#ffe9a8"] * (node in chosen)
    bundles = _bundles(graph)
    for (caller, callee, kind, _), text in bundles.items():
        label = f"|{text}|" if text else ""
        yield f"  n{numbers[caller]} {_STYLES[kind][2]}{label} n{numbers[callee]}"
    yield "  subgraph Legend"
    for n, (name, _, arrow) in enumerate(
        _STYLES[k] for k in _STYLES if any(k == b[2] for b in bundles)
    ):
        yield f'    a{n}["{name}"] {arrow} b{n}[" "]'
    yield "  end"


def graphml_lines(graph: Graph, chosen: Collection[str]) -> Iterator[str]:
    """Addresses are text, since GraphML's numbers are signed."""

    def plain(fields: dict[str, Any]) -> dict[str, object]:
        fields = {k: ", ".join(v) if isinstance(v, tuple) else v for k, v in fields.items()}
        return {
            k: printable(v) if isinstance(v, str) else v for k, v in known_fields(fields).items()
        }

    copy: Graph = networkx.MultiDiGraph()
    copy.add_nodes_from((printable(node), plain(fields)) for node, fields in graph.nodes(data=True))
    for key, (caller, callee, fields) in enumerate(graph.edges(data=True)):
        copy.add_edge(printable(caller), printable(callee), key, **plain(fields))
    return iter(networkx.generate_graphml(copy))


def graph_to_json(graph: Graph) -> dict[str, object]:
    """In the form that `networkx.node_link_graph` reads."""
    return {
        "version": VERSION,
        "directed": True,
        "multigraph": True,
        "nodes": [{"id": node, **known_fields(fields)} for node, fields in graph.nodes(data=True)],
        "edges": [
            {"source": caller, "target": callee, **known_fields(fields)}
            for caller, callee, fields in graph.edges(data=True)
        ],
    }
