"""The JSON of `minidump-stackwalk`, whose callers' addresses lie inside their calls."""

from collections.abc import Sequence

from callsites.model.report import (
    Addition,
    Additions,
    Callers,
    FoundBy,
    Module,
    Report,
    ReportedFrame,
    Source,
    Stack,
)
from callsites.reports.document import names_code_without_id
from callsites.reports.faults import spelled_fault
from callsites.reports.json_edits import Edits, Path, annotated
from callsites.reports.json_fields import TRUST, Json, an_object, identifier, number, objects, text

TITLE = "minidump-stackwalk report"


def recognises(root: Json) -> bool:
    return "threads" in root and any(k in root for k in ("crash_info", "system_info", "status"))


class StackwalkReport:
    """A report of `minidump-stackwalk`."""

    def __init__(self, name: str, source: str, root: Json) -> None:
        self._source = source
        self._root = root
        copy = an_object(root.get("crashing_thread"))
        crashed = number(an_object(root.get("crash_info")), "crashing_thread")
        crashed = number(copy, "threads_index") if crashed is None else crashed
        threads = objects(root.get("threads"))
        found: list[tuple[Stack, Path, Json]] = [
            (_stack(thread, index)._replace(crashed=index == crashed), ("threads", index), thread)
            for index, thread in enumerate(threads)
        ]
        if copy:
            stack = _stack(copy, 0)._replace(crashed=not threads, is_copy=bool(threads))
            found.append((stack, ("crashing_thread",), copy))
        self._threads = sorted(found, key=lambda each: not each[0].crashed)
        arch = text(an_object(root.get("system_info")), "cpu_arch")
        modules = [_module(module, arch) for module in objects(root.get("modules"))]
        stacks = [stack for stack, *_ in self._threads]
        must_check = names_code_without_id(stacks, modules)
        crash = an_object(root.get("crash_info"))
        fault = spelled_fault(f"{text(crash, 'type')} at {text(crash, 'address')}")
        self.report = Report(name, stacks, modules, True, must_check, is_remote=True, fault=fault)

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        if annotate:
            return annotated(self._source, self._root, (), self.report, additions)
        edits = Edits()
        for (_, path, thread), added in zip(self._threads, additions, strict=True):
            listed, count = edits.at(*path, "frames"), 0
            for depth, row in enumerate(objects(thread.get("frames"))):
                digits = len(text(row, "offset") or "") - 2
                new = [_row(f, n, digits) for n, f in enumerate(added.get(depth, []), count)]
                listed.before[depth] = new
                count += len(new)
                if count != depth and "frame" in row:
                    listed.at(depth).values["frame"] = count
                count += 1
            if added and "frame_count" in thread:
                edits.at(*path).values["frame_count"] = count
        return edits.applied_to(self._source)


def _module(module: Json, arch: str | None) -> Module:
    start, end = number(module, "base_addr"), number(module, "end_addr")
    return Module(
        text(module, "filename") or text(module, "debug_file") or "unnamed module",
        start,
        None if start is None or end is None else end - start,
        text(module, "code_id"),
        text(module, "debug_id"),
        arch,
    )


def _stack(thread: Json, index: int) -> Stack:
    frames = [_frame(row) for row in objects(thread.get("frames"))]
    thread_id = identifier(thread, "thread_id")
    name = text(thread, "thread_name")
    own_id = index if thread_id is None else thread_id
    return Stack(frames, own_id, name, callers=Callers.INSIDE_CALLS, has_placed_modules=True)


def _frame(row: Json) -> ReportedFrame:
    rows = [*objects(row.get("inlines")), row]
    sources = tuple(Source(text(r, "function"), text(r, "file"), number(r, "line")) for r in rows)
    found_by = TRUST.get(text(row, "trust") or "", FoundBy.UNWINDING)
    return ReportedFrame(
        number(row, "offset"),
        found_by=FoundBy.SYNTHESIS if "synthetic" in row else found_by,
        sources=sources if any(sources[-1]) else (),
    )


def _row(frame: Addition, position: int, digits: int) -> Json:
    def address(value: int) -> str:
        return f"0x{value:0{max(digits, 1)}x}"

    *inlined, own = (
        {"file": s.file, "function": s.function, "line": s.line} for s in frame.sources
    )
    return {
        **own,
        "frame": position,
        "function_offset": address(frame.symbol_offset),
        "inlines": inlined or None,
        "missing_symbols": own["function"] is None,
        "module": frame.module.name,
        "module_offset": address(frame.module_offset),
        "offset": address(frame.address or 0),
        "trust": "prewalked",  # The nearest of the values that its readers know.
        "unloaded_modules": None,
        "synthetic": "tail_call",
        "evidence": frame.evidence,
    }
