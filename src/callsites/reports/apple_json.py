"""Apple's .ips reports, from iOS 15 and macOS 12 on."""

from collections.abc import Sequence

from callsites.model.errors import DamagedDataError
from callsites.model.report import (
    Addition,
    Additions,
    FoundBy,
    Module,
    Report,
    ReportedFrame,
    Source,
    Stack,
)
from callsites.reports.json_edits import Edits, Path, annotation
from callsites.reports.json_fields import Json, identifier, number, objects, text, without_nulls

TITLE = "Apple crash report"


def recognises(root: Json) -> bool:
    return "usedImages" in root


class Reader:
    def __init__(self, name: str, source: str, root: Json) -> None:
        self._source = source
        self._modules = [_module(image) for image in objects(root.get("usedImages"))]
        self._stacks: list[tuple[Stack, Path, list[int]]] = []
        for index, thread in enumerate(objects(root.get("threads"))):
            crashed = thread.get("triggered") is True or root.get("faultingThread") == index
            thread_id = identifier(thread, "id") or index
            stack = Stack([], thread_id, text(thread, "name") or text(thread, "queue"), crashed)
            self._add(stack, ("threads", index, "frames"), thread.get("frames"))
        if isinstance(rows := root.get("lastExceptionBacktrace"), list):
            stack = Stack([], "last exception", crashed=False, starts_at_pc=False)
            self._add(stack, ("lastExceptionBacktrace",), rows)
        self._stacks.sort(key=lambda each: not each[0].crashed)
        # It lists only the images that hold a frame.
        self.report = Report(
            name, [stack for stack, *_ in self._stacks], self._modules, False, is_remote=True
        )

    def _add(self, stack: Stack, path: Path, rows: object) -> None:
        first_rows: list[int] = []
        sources: list[Source] = []
        for position, row in enumerate(objects(rows)):
            sources.append(
                Source(text(row, "symbol"), text(row, "sourceFile"), number(row, "sourceLine"))
            )
            if row.get("inline") is not True:
                image = number(row, "imageIndex")
                if image is not None and image >= len(self._modules):
                    raise DamagedDataError(f"`imageIndex` is {image}, which names no image")
                is_placed = image is not None and bool(self._modules[image].path)
                frame = ReportedFrame(
                    number(row, "imageOffset"),
                    image if is_placed else None,
                    FoundBy.SYNTHESIS if "synthetic" in row else FoundBy.UNWINDING,
                    sources=tuple(sources) if any(sources[-1]) else (),
                )
                stack.frames.append(frame)
                first_rows.append(position + 1 - len(sources))
                sources = []
        self._stacks.append((stack, path, first_rows))

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        edits = Edits()
        if annotate:
            edits.values["callsites"] = annotation(self.report, additions)
            return edits.applied_to(self._source)
        unlisted: list[Module] = []
        for (_, path, first_rows), added in zip(self._stacks, additions, strict=True):
            for depth, frames in added.items():
                rows = [self._row(frame, unlisted) for frame in frames]
                edits.at(*path).before[first_rows[depth]] = rows
        edits.at("usedImages").appended = [
            without_nulls(name=module.name, path=module.path, uuid=module.build_id)
            for module in unlisted
        ]
        return edits.applied_to(self._source)

    def _row(self, frame: Addition, unlisted: list[Module]) -> Json:
        if frame.module not in self._modules + unlisted:
            unlisted.append(frame.module)
        return without_nulls(
            imageOffset=frame.module_offset + frame.size,
            sourceLine=frame.sources[-1].line,
            sourceFile=(frame.sources[-1].file or "").rpartition("/")[2] or None,
            symbol=frame.name,
            symbolLocation=frame.symbol_offset + frame.size,
            imageIndex=(self._modules + unlisted).index(frame.module),
            synthetic="tail_call",
            evidence=frame.evidence,
        )


def _module(image: Json) -> Module:
    """A placeholder has no name, and may span all memory."""
    path = text(image, "path") or text(image, "name")
    if path is None:
        return Module("", 0, 0)
    size = number(image, "size") or None
    return Module(path, number(image, "base"), size, text(image, "uuid"), arch=text(image, "arch"))
