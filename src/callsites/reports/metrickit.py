"""MetricKit's diagnostics of crashes, hangs and heavy use. A stack is a chain of nested objects."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from callsites.model import limits
from callsites.model.crash import Fault
from callsites.model.errors import DamagedDataError
from callsites.model.report import (
    Addition,
    Additions,
    FoundBy,
    Module,
    Report,
    ReportedFrame,
    Stack,
)
from callsites.reports.json_edits import annotated
from callsites.reports.json_fields import Json, an_object, number, objects, text, without_nulls

TITLE = "MetricKit diagnostic"

# Some versions of the system give a module's load address in this field.
_OFFSET = "offsetIntoBinaryTextSegment"
_LOWEST_LOAD_ADDRESS = 1 << 32
_SIGNALS = {4: "ILL", 5: "TRAP", 6: "ABRT", 8: "FPE", 9: "KILL", 10: "BUS", 11: "SEGV", 12: "SYS"}
_SIGNALS |= {13: "PIPE", 15: "TERM"}
_EXC_BAD_ACCESS = 1
_ACCESS_CODES = {1: "KERN_INVALID_ADDRESS", 2: "KERN_PROTECTION_FAILURE"}
_LISTS = frozenset(
    f"{kind}Diagnostics"
    for kind in ("crash", "hang", "cpuException", "diskWriteException", "appLaunch")
)
_LOADERS = ("dyld", "libdyld.dylib")


def is_payload(root: Json) -> bool:
    """Whether it is a list of diagnostics, each of which comes from a process of its own."""
    return not _LISTS.isdisjoint(root)


def recognises(root: Json) -> bool:
    return "callStackTree" in root or "callStacks" in root


class _CallTree(NamedTuple):
    stack: Stack
    rows: list[Json]
    """One for each frame."""
    nests_callees: bool


class Diagnostic:
    """One diagnostic, or its tree of stacks alone."""

    def __init__(self, name: str, source: str, root: Json) -> None:
        self._source = source
        self._root = root
        self._modules: dict[Module, int] = {}
        self._listings: list[_CallTree] = []
        tree = an_object(root.get("callStackTree", root))
        fault, frames = _fault(an_object(root.get("diagnosticMetaData"))), 0
        threads = list(enumerate(objects(tree.get("callStacks"))))
        threads.sort(key=lambda each: each[1].get("threadAttributed") is not True)
        for index, thread in threads:
            crashed = any(fault) and thread.get("threadAttributed") is True
            for rows in _paths(objects(thread.get("callStackRootFrames"))):
                frames += len(rows)
                if frames > limits.STACK_FRAMES:
                    raise DamagedDataError(f"it has more than {limits.STACK_FRAMES:,} frames")
                nests_callees = _is_sampled(tree, rows)
                weight = number(rows[-1], "sampleCount") or 1
                rows = rows[::-1] if nests_callees else rows
                stack = Stack([*map(self._frame, rows)], index, None, crashed, weight=weight)
                stack = stack._replace(has_placed_modules=True)
                self._listings.append(_CallTree(stack, rows, nests_callees))
        stacks = [listing.stack for listing in self._listings]
        self.report = Report(name, stacks, list(self._modules), False, is_remote=True, fault=fault)

    def _frame(self, row: Json) -> ReportedFrame:
        address, offset = number(row, "address"), number(row, _OFFSET)
        name, uuid = text(row, "binaryName"), text(row, "binaryUUID")
        found_by = FoundBy.SYNTHESIS if "synthetic" in row else FoundBy.UNWINDING
        if address is not None and offset is not None and offset >= _LOWEST_LOAD_ADDRESS:
            offset = address - offset
        if uuid is None or offset is None or offset < 0:
            return ReportedFrame(address, found_by=found_by)
        start = address - offset if address is not None and address > offset else None
        module = Module(name or uuid, start, build_id=uuid)
        return ReportedFrame(offset, self._modules.setdefault(module, len(self._modules)), found_by)

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        """An added frame is an object that is put around the more deeply nested of its two."""
        if annotate:
            return annotated(self._source, self._root, (), self.report, additions)
        wrappers: dict[int, list[Json]] = {}
        for listing, added in zip(self._listings, additions, strict=True):
            for depth, frames in added.items():
                inner = listing.rows[depth - 1 if listing.nests_callees else depth]
                rows = [_row(frame, inner) for frame in frames]
                wrappers.setdefault(id(inner), rows[::-1] if listing.nests_callees else rows)
        if not wrappers:
            return self._source
        owners, parts, done = _objects_in(self._root), [], 0
        open_objects: list[list[Json]] = []
        for token in re.finditer(r'"(?:[^"\\]++|\\.)*+"|[{}]', self._source):
            if token[0] == "{":
                open_objects.append(wrappers.get(id(next(owners, None)), []))
                at, new = token.start(), "".join(map(_opening, open_objects[-1]))
            elif token[0] == "}" and open_objects:
                at, new = token.end(), "]}" * len(open_objects.pop())
            else:
                continue
            parts += [self._source[done:at], new]
            done = at
        return "".join([*parts, self._source[done:]])


def _fault(facts: Json) -> Fault:
    signal = _SIGNALS.get(number(facts, "signal") or 0)
    if signal is None:
        return Fault()
    if facts.get("exceptionType") != _EXC_BAD_ACCESS:
        return Fault(f"SIG{signal}")
    region = re.match(r"(0|0x[0-9a-f]{1,16}) is ", text(facts, "virtualMemoryRegionInfo") or "")
    code = _ACCESS_CODES.get(number(facts, "exceptionCode") or 0)
    return Fault(f"SIG{signal}", code, int(region[1], 16) if region else None)


def _paths(roots: list[Json]) -> Iterator[list[Json]]:
    """From each root to each of its leaves."""
    path: list[Json] = []
    pending = [(root, 0) for root in reversed(roots)]
    while pending:
        row, depth = pending.pop()
        path[depth:] = [row]
        nested = objects(row.get("subFrames"))
        pending += [(each, depth + 1) for each in reversed(nested)]
        if not nested:
            yield path.copy()


def _is_sampled(tree: Json, rows: list[Json]) -> bool:
    """A tree of samples has its outermost frame at the root. A thread's stack has its innermost."""
    first, last = (text(row, "binaryName") in _LOADERS for row in (rows[0], rows[-1]))
    if first != last and (last or number(rows[0], "sampleCount") != 1):
        return first
    return tree.get("callStackPerThread") is False or (number(rows[0], "sampleCount") or 1) > 1


def _objects_in(root: Json) -> Iterator[Json]:
    """In the order in which they open."""
    pending: list[object] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += reversed(value.values())
        elif isinstance(value, list):
            pending += reversed(value)


def _row(frame: Addition, inner: Json) -> Json:
    from uuid import UUID

    offset, digits = frame.module_offset + frame.size, frame.module.build_id or ""
    address = offset if frame.address is None else frame.address + frame.size
    if (number(inner, _OFFSET) or 0) >= _LOWEST_LOAD_ADDRESS and frame.address is not None:
        offset = address - offset
    return without_nulls(
        binaryUUID=str(UUID(digits)).upper() if len(digits) == 32 else digits,
        offsetIntoBinaryTextSegment=offset,
        sampleCount=number(inner, "sampleCount"),
        binaryName=frame.module.name,
        address=address,
        synthetic="tail_call",
        evidence=frame.evidence,
    )


def _opening(row: Json) -> str:
    return json.dumps(row).removesuffix("}") + ', "subFrames": ['
