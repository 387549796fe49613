"""Sentry native events. Their frames run outermost first, and almost any field may be absent."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.model.records import make_record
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
from callsites.reports.document import join_inlined
from callsites.reports.json_edits import Edits, Path, annotation
from callsites.reports.json_fields import (
    TRUST,
    Json,
    an_object,
    identifier,
    number,
    objects,
    text,
    without_nulls,
)

TITLE = "Sentry event"
_UNWINDING: Final = FoundBy.UNWINDING


class _Trace(NamedTuple):
    stack: Stack
    path: Path
    fields: Json
    first_rows: list[int]
    """For each frame, counting from the innermost row."""


def recognises(root: Json) -> bool:
    return any(key in root for key in ("exception", "threads", "stacktrace", "debug_meta"))


class Reader:
    def __init__(self, name: str, source: str, root: Json) -> None:
        self._source = source
        self._event = root
        images = objects(an_object(root.get("debug_meta")).get("images"))
        self._modules = [_module(image) for image in images]
        self._traces = sorted(self._read_traces(), key=lambda trace: not trace.stack.crashed)
        self.report = Report(
            name, [trace.stack for trace in self._traces], self._modules, True, is_remote=True
        )

    def _owners(self, key: str) -> list[tuple[Path, Json]]:
        value = self._event.get(key)
        path = (key, "values") if isinstance(value, dict) else (key,)
        return [((*path, index), owner) for index, owner in enumerate(objects(value))]

    def _read_traces(self) -> list[_Trace]:
        threads = self._owners("threads")
        by_id = {str(identifier(thread, "id")): thread for _, thread in threads}
        exceptions = self._owners("exception")[::-1]  # The last of a chain is the fatal one.
        crashed_id = identifier(exceptions[0][1], "thread_id") if exceptions else None
        traces: list[_Trace] = []
        shown: set[int] = set()
        for path, exception in [*exceptions, ((), self._event)]:
            thread_id = identifier(exception, "thread_id")
            thread = {} if thread_id is None else by_id.get(str(thread_id), {})
            stack = Stack([], thread_id or 0, text(thread, "name"), crashed=not traces)
            found = self._traces_of(path, exception, stack)
            shown |= {id(thread)} if found and thread else set()
            traces += found
        has_crashed_stack = bool(traces)
        for index, (path, thread) in enumerate(threads):
            thread_id = identifier(thread, "id")
            is_named = crashed_id is not None and str(crashed_id) == str(thread_id)
            stack = Stack(
                [],
                index if thread_id is None else thread_id,
                text(thread, "name"),
                crashed=not has_crashed_stack and (is_named or thread.get("crashed") is True),
                is_copy=id(thread) in shown,
            )
            traces += self._traces_of(path, thread, stack)
        return traces

    def _traces_of(self, path: Path, owner: Json, stack: Stack) -> list[_Trace]:
        """First the stack as the client sent it, if the server has kept that beside its own."""
        traces: list[_Trace] = []
        for key in ("raw_stacktrace", "stacktrace"):
            fields = an_object(owner.get(key))
            if rows := objects(fields.get("frames")):
                frames = [_frame(row, self._modules) for row in reversed(rows)]
                omitted = fields.get("frames_omitted")
                # The row at the index where the omission starts is the first one inside it.
                if isinstance(omitted, list) and omitted and omitted[0] in range(1, len(rows) + 1):
                    outer = len(rows) - int(omitted[0])
                    frames[outer] = frames[outer]._replace(follows_omission=True)
                joined = join_inlined(frames)
                adjustment = fields.get("instruction_addr_adjustment")
                own = Stack(
                    [frame for _, frame in joined],
                    stack.id,
                    stack.name,
                    stack.crashed,
                    _convention(adjustment, rows),
                    starts_at_pc=adjustment != "all",
                    is_copy=stack.is_copy or bool(traces),
                )
                traces.append(_Trace(own, (*path, key), fields, [row for row, _ in joined]))
        return traces

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        edits = Edits()
        if annotate:  # Sentry drops the fields that it does not know, but keeps contexts.
            note = annotation(self.report, additions)
            if isinstance(self._event.get("contexts"), dict):
                edits.at("contexts").values["callsites"] = note
            else:
                edits.values["contexts"] = {"callsites": note}
            return edits.applied_to(self._source)
        for trace, added in zip(self._traces, additions, strict=True):
            rows = trace.fields["frames"]
            wrapped = ("values",) if isinstance(rows, dict) else ()
            inserted = edits.at(*trace.path, "frames", *wrapped).before
            for depth, frames in added.items():
                index = len(objects(rows)) - trace.first_rows[depth]
                inserted[index] = [self._row(frame, trace.stack) for frame in reversed(frames)]
            omitted = trace.fields.get("frames_omitted")
            if added and isinstance(omitted, list) and all(isinstance(n, int) for n in omitted):
                shift = sum(len(new) for at, new in inserted.items() if [int(at)] < omitted[:1])
                edits.at(*trace.path).values["frames_omitted"] = [n + shift for n in omitted]
        return edits.applied_to(self._source)

    def _row(self, frame: Addition, stack: Stack) -> Json:
        # Sentry steps back from the address that it is given, as it does for a return address.
        step = frame.size if stack.callers is Callers.RETURN_ADDRESSES else 0
        is_relative = frame.address is None
        return without_nulls(
            instruction_addr=hex((frame.address or frame.module_offset) + step),
            addr_mode=f"rel:{self._modules.index(frame.module)}" if is_relative else None,
            function=frame.name,
            abs_path=frame.sources[-1].file,
            lineno=frame.sources[-1].line,
            package=frame.module.path,
            data={"synthetic": "tail_call", "evidence": frame.evidence},
        )


def _module(image: Json) -> Module:
    if image.get("image_addr") is None and image.get("type") not in ("elf", "macho"):
        return Module("", load_address=0, size=0)  # A source map, say. It only keeps the numbering.
    fields = (
        text(image, "code_file")
        or text(image, "name")
        or text(image, "debug_file")
        or "unnamed module",
        number(image, "image_addr"),
        number(image, "image_size") or None,
        text(image, "code_id"),
        text(image, "debug_id") or text(image, "uuid") or text(image, "id"),
        text(image, "arch"),
        False,
    )
    module: Module = make_record(Module, fields)
    return module


def _convention(adjustment: object, rows: list[Json]) -> Callers:
    if adjustment == "none":
        return Callers.INSIDE_CALLS
    is_processed = any(
        "data" in row and "symbolicator_status" in an_object(row["data"]) for row in rows
    )
    return Callers.EITHER if is_processed else Callers.RETURN_ADDRESSES


def _frame(row: Json, modules: list[Module]) -> ReportedFrame:
    address = number(row, "instruction_addr")
    module, found_by = None, _UNWINDING
    sources: tuple[Source, ...] = ()
    is_bare = len(row) == 1 and address is not None
    if not is_bare:
        module = _base_module(text(row, "addr_mode") or "abs", modules)
        found_by = TRUST.get(text(row, "trust") or "", found_by)
        found_by = FoundBy.SYNTHESIS if "synthetic" in an_object(row.get("data")) else found_by
        function, file = text(row, "function"), text(row, "abs_path") or text(row, "filename")
        line, column = number(row, "lineno"), number(row, "colno")
        if function or file or line or column:
            sources = (make_record(Source, (function, file, line, column, None)),)
    fields = (address, module, found_by, False, sources, None, (), None, False)
    frame: ReportedFrame = make_record(ReportedFrame, fields)
    return frame


def _base_module(mode: str, modules: list[Module]) -> int | None:
    if mode == "abs":
        return None
    for index, module in enumerate(modules):
        if mode in (f"rel:{index}", f"rel:{module.debug_id}"):
            return index
    raise DamagedDataError(f"`addr_mode` is {mode!r:.40}, which names no image")
