"""Where tail calls cost a backtrace frames: who can vanish, and which gaps would stay open."""

from collections import Counter
from functools import cache

from callsites.graph.building import Calls, Edge
from callsites.graph.queries import tail_calls
from callsites.index.functions import Function
from callsites.index.symbolize import describe_function
from callsites.index.transfers import Transfer
from callsites.model.calls import Unsettled, Vanishing
from callsites.tailcall.program import Program, Unnamed
from callsites.tailcall.solver import SearchLimitError

Cause = tuple[str, str | None]
_INDIRECT_CALL: Cause = ("an indirect call may enter any function whose address is taken", None)


def vanishing_functions(calls: Calls) -> list[Vanishing]:
    """The most called first."""
    callers = Counter(callee for _, callee, site in calls.edges if site.message is None)
    jumps: dict[str, list[Edge]] = {}
    for edge in calls.with_targets(tail_calls(calls.edges)):
        jumps.setdefault(edge[0], []).append(edge)
    found = [
        Vanishing(
            node,
            describe_function(calls.functions[node]).file,
            callers[node],
            [*map(calls.call, edges)],
        )
        for node, edges in jumps.items()
    ]
    return sorted(found, key=lambda each: -each.callers)


def unsettled_calls(calls: Calls) -> list[Unsettled]:
    """By addresses alone, and within these modules. The causes with the most call sites first."""
    program = Program(calls.members, is_closed=True)

    @cache
    def cause_below(node: str) -> Cause | None:
        return _cause(calls, program, calls.functions[node]) if node in calls.functions else None

    groups: dict[Cause, list[Edge]] = {}
    has_jumps = bool(tail_calls(calls.edges))
    for edge in calls.with_targets():
        callee, site = edge[1:]
        is_proven = site.targets is not None and site.targets.evidence == "proven"
        callees = (
            map(calls.node_of, site.targets.functions) if site.targets and is_proven else [callee]
        )
        if site.callee is None and not is_proven:
            cause = _INDIRECT_CALL if has_jumps else None
        else:
            cause = next(filter(None, map(cause_below, callees)), None)
        if not site.is_tail and cause:
            groups.setdefault(cause, []).append(edge)
    found = [Unsettled(*cause, [*map(calls.call, edges)]) for cause, edges in groups.items()]
    return sorted(found, key=lambda each: (each.function is None, -len(each.calls)))


def _cause(calls: Calls, program: Program, callee: Function) -> Cause | None:
    """The solver is asked about each function that could be found running below the call."""
    call = Transfer(None, (callee,))
    try:
        considered = program.solve(call, Unnamed.CODE).considered
        functions = [node for node in considered if isinstance(node, Function)]
        for function in functions:
            for edge in considered[function]:
                if edge.label.doubt is not None:
                    return edge.label.doubt, calls.ids.get(function)
        for running in functions:
            for link in program.solve(call, running).links:
                if link.between and isinstance(link.source, Function):
                    is_cycle = link.target in link.between
                    target = (
                        calls.ids.get(link.target) if isinstance(link.target, Function) else None
                    )
                    cause = (
                        f"a cycle through {target}" if is_cycle else f"several paths to {target}"
                    )
                    return cause, calls.ids.get(link.source)
                if link.between:
                    return "a cycle of tail calls", calls.ids.get(callee)
    except SearchLimitError:
        return "the search is over the limit", calls.ids.get(callee)
    return None
