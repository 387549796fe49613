"""A call graph as DOT, SVG, Mermaid, GraphML or JSON. Names stay text in each."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from callsites.model import limits
from callsites.model.calls import Arrow, Picture
from callsites.model.errors import InputError
from callsites.render.calls import VERSION, known_fields
from callsites.render.terminal import printable

if TYPE_CHECKING:
    import networkx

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


def _label(arrow: Arrow, count: int) -> str:
    return f"{arrow.evidence} {count}x".strip() if count > 1 else arrow.evidence


def _style(arrow: Arrow) -> tuple[str, str, str]:
    return _STYLES[arrow.is_tail, arrow.is_indirect]


def _legend(picture: Picture) -> list[tuple[str, str, str]]:
    used = {_style(arrow) for arrow in picture.arrows}
    return [style for style in _STYLES.values() if style in used]


def _quoted(text: str) -> str:
    text = printable(text).replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"&(?=#?\w+;)", "&amp;", text) + '"'


def dot_lines(picture: Picture, chosen: Collection[str]) -> Iterator[str]:
    quoted = {node: _quoted(node) for node in picture.nodes}
    yield "digraph calls {"
    yield '  graph [rankdir=LR, nodesep=0.12, ranksep=0.7, fontname="Helvetica", fontsize=10];'
    yield '  node [shape=box, style=rounded, height=0.28, fontname="Helvetica", fontsize=11];'
    yield '  edge [headport=w, arrowsize=0.7, fontname="Helvetica", fontsize=9];'
    for node, kind in picture.nodes.items():
        style = (
            ', style="rounded,filled,bold", fillcolor="#ffe9a8"' if node in chosen else _NODES[kind]
        )
        yield f"  {quoted[node]} [label={quoted[node]}{style}];"
    for arrow, count in picture.arrows.items():
        text = _label(arrow, count)
        label = f', label="{text}"' if text else ""
        yield f"  {quoted[arrow.caller]} -> {quoted[arrow.callee]} [{_style(arrow)[1]}{label}];"
    yield '  subgraph cluster_legend { label="Legend"; color="#cccccc";'
    yield "    node [shape=plain, fontsize=10];"
    for name, style, _ in _legend(picture):
        yield f'    "legend: {name}" [label="{name}"]; "legend: {name} to" [label=" "];'
        yield f'    "legend: {name}" -> "legend: {name} to" [{style}];'
    yield "  }\n}"


def svg_lines(picture: Picture, chosen: Collection[str]) -> Iterator[str]:
    import subprocess

    if (arrows := len(picture.arrows)) > limits.PICTURE_ARROWS:
        cause = (
            f"the picture would have {arrows:,} arrows, over the limit of {limits.PICTURE_ARROWS:,}"
        )
        raise InputError("--format svg", cause, "pick a part with --function, or use --format dot")
    try:
        source = "\n".join(dot_lines(picture, chosen))
        done = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, encoding="utf-8")
    except FileNotFoundError as error:
        raise InputError("--format svg", "`dot` was not found", "install Graphviz") from error
    if done.returncode:
        raise InputError("--format svg", f"`dot` failed: {done.stderr.strip()}", "use --format dot")
    yield done.stdout.rstrip()


def mermaid_lines(picture: Picture, chosen: Collection[str]) -> Iterator[str]:
    numbers = {node: number for number, node in enumerate(picture.nodes)}
    yield "flowchart LR"
    for node, kind in picture.nodes.items():
        text = re.sub(r"[^\w :.,()@+-]", lambda m: f"#{ord(m[0])};", printable(node))
        yield f"  n{numbers[node]}" + (f'["{text}"]' if kind == "function" else f'(["{text}"])')
        if node in chosen:
            yield f"  style n{numbers[node]} fill:#ffe9a8"
    for arrow, count in picture.arrows.items():
        text = _label(arrow, count)
        label = f"|{text}|" if text else ""
        yield f"  n{numbers[arrow.caller]} {_style(arrow)[2]}{label} n{numbers[arrow.callee]}"
    yield "  subgraph Legend"
    for n, (name, _, line) in enumerate(_legend(picture)):
        yield f'    a{n}["{name}"] {line} b{n}[" "]'
    yield "  end"


def graphml_lines(graph: Graph) -> Iterator[str]:
    """Addresses are text, since GraphML's numbers are signed."""
    import networkx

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
