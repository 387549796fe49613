"""Apple's .ips reports, from iOS 15 and macOS 12 on."""

from collections.abc import Sequence
from typing import NamedTuple

from callsites.model.crash import Fault
from callsites.model.errors import DamagedDataError
from callsites.model.report import (
    LAST_EXCEPTION,
    Addition,
    Additions,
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
from callsites.reports.json_fields import (
    Json,
    an_object,
    identifier,
    number,
    objects,
    text,
    without_nulls,
)

TITLE = "Apple crash report"


def recognises(root: Json) -> bool:
    return "usedImages" in root


def _fault(root: Json) -> Fault:
    exception = root.get("exception")
    if not isinstance(exception, dict):
        return Fault()
    words = " ".join(text(exception, key) or "" for key in ("type", "signal", "subtype"))
    return spelled_fault(words)


class _IpsStack(NamedTuple):
    """One stack, and where its rows stand in the JSON."""

    stack: Stack
    path: Path
    thread: Json
    first_rows: list[int]
    """For each frame, the index of its first row."""
    cuts: list[int | None]
    """For each recursion that is left out, the index of the frame that follows it."""


class IpsReport:
    """An .ips report."""

    def __init__(self, name: str, source: str, root: Json) -> None:
        self._source = source
        self._root = root
        self._modules = [_module(image) for image in objects(root.get("usedImages"))]
        self._listings: list[_IpsStack] = []
        for index, thread in enumerate(objects(root.get("threads"))):
            crashed = thread.get("triggered") is True or root.get("faultingThread") == index
            thread_id = identifier(thread, "id") or index
            stack = Stack([], thread_id, text(thread, "name") or text(thread, "queue"), crashed)
            self._add(stack, ("threads", index, "frames"), thread.get("frames"), thread)
        if isinstance(rows := root.get("lastExceptionBacktrace"), list):
            stack = Stack([], LAST_EXCEPTION, starts_at_pc=False)
            self._add(stack, ("lastExceptionBacktrace",), rows, {})
        self._listings.sort(key=lambda each: not each.stack.crashed)
        stacks = [listing.stack for listing in self._listings]
        self.report = Report(
            name,
            stacks,
            self._modules,
            lists_all_modules=False,  # Only those that hold a frame.
            needs_anchoring=names_code_without_id(stacks, self._modules),
            is_remote=True,
            fault=_fault(root),
        )

    def _add(self, stack: Stack, path: Path, rows: object, thread: Json) -> None:
        first_rows: list[int] = []
        sources: list[Source] = []
        for position, row in enumerate(objects(rows)):
            sources.append(
                Source(text(row, "symbol"), text(row, "sourceFile"), number(row, "sourceLine"))
            )
            if row.get("inline") is not True:
                stack.frames.append(self._frame(row, sources))
                first_rows.append(position + 1 - len(sources))
                sources = []
        cuts = _cuts(thread, stack.frames, first_rows)
        for cut in filter(None, cuts):
            stack.frames[cut] = stack.frames[cut]._replace(follows_omission=True)
        stack = stack._replace(has_placed_modules=True)
        self._listings.append(_IpsStack(stack, path, thread, first_rows, cuts))

    def _frame(self, row: Json, sources: list[Source]) -> ReportedFrame:
        image = number(row, "imageIndex")
        if image is not None and image >= len(self._modules):
            raise DamagedDataError(f"`imageIndex` is {image}, which names no image")
        is_placed = image is not None and bool(self._modules[image].path)
        return ReportedFrame(
            number(row, "imageOffset"),
            image if is_placed else None,
            FoundBy.SYNTHESIS if "synthetic" in row else FoundBy.UNWINDING,
            sources=tuple(sources) if any(sources[-1]) else (),
        )

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        if annotate:
            return annotated(self._source, self._root, (), self.report, additions)
        edits = Edits()
        unlisted: dict[Module, Json] = {}
        for listing, added in zip(self._listings, additions, strict=True):
            for depth, frames in added.items():
                rows = [self._row(frame, unlisted) for frame in frames]
                edits.at(*listing.path).before[listing.first_rows[depth]] = rows
            if added and listing.thread:
                _renumber(edits.at(*listing.path[:-1]), listing, added)
        edits.at("usedImages").appended = list(unlisted.values())
        return edits.applied_to(self._source)

    def _row(self, frame: Addition, unlisted: dict[Module, Json]) -> Json:
        image = frame.module_index
        if image is None:
            unlisted.setdefault(frame.module, _image(frame))
            image = len(self._modules) + list(unlisted).index(frame.module)
        return without_nulls(
            imageOffset=frame.module_offset + frame.size,
            sourceLine=frame.sources[-1].line,
            sourceFile=(frame.sources[-1].file or "").rpartition("/")[2] or None,
            symbol=frame.name,
            symbolLocation=frame.symbol_offset + frame.size,
            imageIndex=image,
            synthetic="tail_call",
            evidence=frame.evidence,
        )


def _cuts(thread: Json, frames: list[ReportedFrame], first_rows: list[int]) -> list[int | None]:
    """For each item of `recursionInfoArray`, the frame that follows those which it leaves out.

    Its indexes count the frames that earlier items left out. Whether they count inlined rows too
    is not documented, but the frame before a cut is the item's `keyFrame`.
    """
    cuts: list[int | None] = []
    left_out = 0
    by_first_row = {row: depth for depth, row in enumerate(first_rows)}
    for recursion in objects(thread.get("recursionInfoArray")):
        first, last = number(recursion, "hottestElided"), number(recursion, "coldestElided")
        if first is None or last is None or last < first:
            cuts.append(None)
            continue
        readings = [first - left_out, by_first_row.get(first - left_out, 0)]
        readings = [depth for depth in readings if 0 < depth < len(frames)]
        key = number(an_object(recursion.get("keyFrame")), "imageOffset")
        keyed = [depth for depth in readings if frames[depth - 1].address == key]
        cuts.append(next(iter(keyed + readings), None))
        left_out += last - first + 1
    return cuts


def _renumber(edits: Edits, listing: _IpsStack, added: Additions) -> None:
    """Keeps true the fields of a thread that count its frames."""
    length = number(listing.thread, "originalLength")
    if length is not None:
        edits.values["originalLength"] = length + sum(map(len, added.values()))
    recursions = objects(listing.thread.get("recursionInfoArray"))
    for index, (recursion, cut) in enumerate(zip(recursions, listing.cuts, strict=True)):
        shift = sum(len(new) for depth, new in added.items() if cut is None or depth < cut)
        for key in ("hottestElided", "coldestElided"):
            if shift and (old := number(recursion, key)) is not None:
                edits.at("recursionInfoArray", index).values[key] = old + shift


def _image(frame: Addition) -> Json:
    """An entry of `usedImages`. The report does not tell its slide, so it is given none."""
    from uuid import UUID

    module, digits = frame.module, frame.module.build_id or ""
    return without_nulls(
        source="P",
        arch=module.arch,
        base=frame.file_address - frame.module_offset,
        size=module.size,
        uuid=str(UUID(digits)) if len(digits) == 32 else module.build_id,
        path=module.path,
        name=module.name,
    )


def _module(image: Json) -> Module:
    path = text(image, "path") or text(image, "name")
    if path is None:  # A placeholder, which may span all memory.
        return Module("").by_name_only()
    base, size = number(image, "base") or None, number(image, "size") or None
    return Module(path, base, size, text(image, "uuid"), arch=text(image, "arch"))
