"""Sentry native events. Their frames run outermost first, and almost any field may be absent."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from callsites.model.crash import Fault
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
from callsites.reports.document import join_inlined, names_code_without_id
from callsites.reports.faults import spelled_fault
from callsites.reports.json_edits import Edits, Path, annotated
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
_NO_FAULT: Final = Fault()
_NATIVE_IMAGES: Final = ("elf", "macho", "apple", "symbolic", "pe", "pe_dotnet", "wasm")
_NATIVE_PLATFORMS: Final = ("native", "cocoa", "objc", "swift", "c")
# Of a stack that is too long, Relay keeps these frames.
_OUTER_KEPT: Final = 50
_KEPT: Final = 250
_UNKNOWN_CUT: Final = "Relay left frames out of this stack, and does not say where"
# Relay drops `data`, and in the middle of a deep stack also `vars`. It keeps `trust`, but for
# symbolication that must be a word that Sentry knows.
_OUR_TRUST: Final = "prewalked"
_SHOWN_MARK: Final = "tail call"  # Sentry shows it as a variable of the frame.


class _SentryStack(NamedTuple):
    """One stack, and where its rows stand in the JSON."""

    stack: Stack
    path: Path
    fields: Json
    rows: list[Json]
    """Outermost first."""
    first_rows: list[int]
    """For each frame, counting from the innermost row."""


def recognises(root: Json) -> bool:
    return any(key in root for key in ("exception", "threads", "stacktrace", "debug_meta"))


class SentryEvent:
    """A Sentry event."""

    def __init__(self, name: str, source: str, root: Json) -> None:
        self._source = source
        self._event = root
        images = objects(an_object(root.get("debug_meta")).get("images"))
        # Sentry's `rel:N` counts only these, and not source maps or ProGuard files.
        self._modules = [_module(image) for image in images if _is_native(image)]
        self._has_places = all(module.load_address is not None for module in self._modules)
        self._fault = _NO_FAULT
        self._listings = sorted(self._read_listings(), key=lambda each: not each.stack.crashed)
        stacks = [listing.stack for listing in self._listings]
        must_check = names_code_without_id(stacks, self._modules)
        self.report = Report(name, stacks, self._modules, True, must_check, fault=self._fault)

    def _owners(self, key: str) -> list[tuple[Path, Json]]:
        value = self._event.get(key)
        path = (key, "values") if isinstance(value, dict) else (key,)
        return [((*path, index), owner) for index, owner in enumerate(objects(value))]

    def _read_listings(self) -> list[_SentryStack]:
        threads = self._owners("threads")
        by_id = {str(identifier(thread, "id")): thread for _, thread in threads}
        exceptions = self._owners("exception")[::-1]  # The last of a chain is the fatal one.
        last = exceptions[0][1] if exceptions else {}
        crashed_id = identifier(last, "thread_id")
        is_fatal = bool(exceptions) and _is_fatal(last, by_id.get(str(crashed_id), {}))
        if is_fatal:
            self._fault = _fault(last)
        listings: list[_SentryStack] = []
        shown: set[int] = set()
        if "stacktrace" in self._event or "raw_stacktrace" in self._event:
            exceptions.append(((), self._event))
        for path, exception in exceptions:
            thread_id = identifier(exception, "thread_id")
            thread = {} if thread_id is None else by_id.get(str(thread_id), {})
            stack = Stack([], thread_id or 0, text(thread, "name"), is_fatal and not listings)
            found = self._listings_of(path, exception, stack)
            if found and thread:
                shown.add(id(thread))
            listings += found
        has_crashed_stack = is_fatal and bool(listings)
        for index, (path, thread) in enumerate(threads):
            thread_id = identifier(thread, "id")
            is_named = is_fatal and crashed_id is not None and str(crashed_id) == str(thread_id)
            stack = Stack(
                [],
                index if thread_id is None else thread_id,
                text(thread, "name"),
                crashed=not has_crashed_stack and (is_named or thread.get("crashed") is True),
                is_copy=id(thread) in shown,
            )
            listings += self._listings_of(path, thread, stack)
        return listings

    def _listings_of(self, path: Path, owner: Json, stack: Stack) -> list[_SentryStack]:
        """First the stack as the client sent it, if the server has kept that beside its own."""
        listings: list[_SentryStack] = []
        for key in ("raw_stacktrace", "stacktrace"):
            fields = an_object(owner.get(key))
            rows = objects(fields.get("frames"))
            if not rows:
                continue
            # The server's copy of the client's stack lacks this field, but it holds there too.
            adjustment = fields.get("instruction_addr_adjustment")
            if adjustment is None and key == "raw_stacktrace":
                adjustment = an_object(owner.get("stacktrace")).get("instruction_addr_adjustment")
            frames = [_frame(row, self._modules) for row in reversed(rows)]
            _mark_client_cut(frames, fields.get("frames_omitted"))
            first_rows, frames = join_inlined(frames)
            if "_meta" in self._event and self._was_trimmed(path, key, len(rows)):
                frames = _with_relay_cut(frames, first_rows, len(rows))
            callers = Callers.RETURN_ADDRESSES
            if adjustment == "none":
                callers = Callers.INSIDE_CALLS
            elif listings and not _has_statuses(rows):
                callers = Callers.EITHER  # It was processed, and Relay has dropped the statuses.
            elif key == "raw_stacktrace" and _has_statuses(rows):
                # They may be those of an earlier pass, or have leaked from the processed frames.
                callers = Callers.EITHER
                frames = [frame._replace(is_moved_back=False) for frame in frames]
            is_copy = stack.is_copy or bool(listings)
            # fmt: off
            values = (
                frames, stack.id, stack.name, stack.crashed, callers, adjustment != "all", None,
                False, is_copy, self._has_places, False, False, 1, None, False,
            )
            # fmt: on
            own: Stack = make_record(Stack, values)
            listings.append(
                make_record(_SentryStack, (own, (*path, key), fields, rows, first_rows))
            )
        return listings

    def _notes_on_frames(self, path: Path) -> tuple[Path, Json]:
        """What Relay has noted about a stack's frames, and where. `_meta` mirrors the event."""
        keys = [str(key) for key in path] + ["frames"]
        if keys[0] in ("exception", "threads") and keys[1] != "values":
            keys.insert(1, "values")
        notes: object = self._event.get("_meta")
        for key in keys:
            notes = notes.get(key) if isinstance(notes, dict) else None
        return ("_meta", *keys), notes if isinstance(notes, dict) else {}

    def _was_trimmed(self, path: Path, key: str, rows: int) -> bool:
        # The server copies the client's stack after Relay has trimmed it.
        lengths = [_length(self._notes_on_frames((*path, k))[1]) for k in (key, "stacktrace")]
        return max(lengths) > min(rows, _KEPT)

    def rewrite(self, additions: Sequence[Additions], annotate: bool) -> str:
        if annotate:  # Sentry drops the fields that it does not know, but keeps contexts.
            contexts = self._event.get("contexts")
            if contexts is None or isinstance(contexts, dict):
                return annotated(
                    self._source, contexts or {}, ("contexts",), self.report, additions
                )
            return annotated(self._source, self._event, (), self.report, additions)
        edits = Edits()
        for listing, added in zip(self._listings, additions, strict=True):
            if added:
                self._insert(edits, listing, added)
        return edits.applied_to(self._source)

    def _insert(self, edits: Edits, listing: _SentryStack, added: Additions) -> None:
        wrapped = ("values",) if isinstance(listing.fields["frames"], dict) else ()
        inserted = edits.at(*listing.path, "frames", *wrapped).before
        is_processed = _has_statuses(listing.rows)
        counts: dict[int, int] = {}
        for depth, frames in added.items():
            index = len(listing.rows) - listing.first_rows[depth]
            inserted[index] = [self._row(each, listing, is_processed) for each in reversed(frames)]
            counts[index] = len(frames)
        omitted = listing.fields.get("frames_omitted")
        if isinstance(omitted, list) and omitted and all(isinstance(n, int) for n in omitted):
            shift = _added_before(omitted[0], counts)
            edits.at(*listing.path).values["frames_omitted"] = [n + shift for n in omitted]
        if "_meta" in self._event:
            path, notes = self._notes_on_frames(listing.path)
            if notes:
                edits.at(*path[:-1]).values["frames"] = _renumbered(notes, counts)

    def _row(self, frame: Addition, listing: _SentryStack, is_processed: bool) -> Json:
        # Sentry steps back from an address as from a return address, unless it is told not to, or
        # the image has no address.
        is_relative = frame.address is None or frame.module.load_address is None
        address = frame.module_offset if is_relative else frame.address or 0
        if not is_relative and listing.stack.callers is not Callers.INSIDE_CALLS:
            address += frame.size
        mark = {"synthetic": "tail_call", "evidence": frame.evidence}
        sibling: Json = {}
        if frame.nearest_in_module is not None:
            outer = frame.nearest_in_module + 1
            end = (
                listing.first_rows[outer] if outer < len(listing.first_rows) else len(listing.rows)
            )
            sibling = listing.rows[len(listing.rows) - end]
        return without_nulls(
            instruction_addr=hex(address),
            addr_mode=f"rel:{frame.module_index}" if is_relative else None,
            function=frame.name,
            abs_path=frame.sources[-1].file,
            lineno=frame.sources[-1].line,
            package=frame.module.path,
            platform=self._platform(sibling, listing.rows),
            in_app=sibling.get("in_app"),
            trust=_OUR_TRUST,
            vars={"synthetic": _SHOWN_MARK, "evidence": frame.evidence},
            # Sentry symbolicates only the frames without a status, and takes the first for a pc.
            data={**mark, "symbolicator_status": "synthetic"} if is_processed else mark,
        )

    def _platform(self, sibling: Json, rows: list[Json]) -> str | None:
        """In a Java or Dart event, Sentry takes for native only the frames that say so."""
        if sibling.get("platform") is not None:
            return text(sibling, "platform")
        if (self._event.get("platform") or "native") in _NATIVE_PLATFORMS:
            return None
        named = [row["platform"] for row in rows if row.get("platform") in _NATIVE_PLATFORMS]
        return str(named[0]) if named else "native"


def _fault(exception: Json) -> Fault:
    """Clients state it in the mechanism, and the server in the type and value of a minidump's."""
    words, message = text(exception, "type") or "", text(exception, "value")
    if message is not None and message.startswith("Fatal Error: "):
        words, message = message, None
    mechanism = exception.get("mechanism")
    if isinstance(mechanism, dict):
        meta, data = mechanism.get("meta"), mechanism.get("data")
        signal = meta.get("signal") if isinstance(meta, dict) else None
        if isinstance(signal, dict):
            words += f" {text(signal, 'name') or ''} {text(signal, 'code_name') or ''}"
        if isinstance(data, dict):
            words += f" at {text(data, 'relevant_address') or ''}"
    return spelled_fault(words, message)


def _is_fatal(exception: Json, thread: Json) -> bool:
    """Whether an exception ended its thread, and was not merely caught and sent."""
    if isinstance(thread.get("crashed"), bool):
        return thread["crashed"] is True
    mechanism = exception.get("mechanism")
    return not (isinstance(mechanism, dict) and mechanism.get("handled") is True)


def _mark_client_cut(frames: list[ReportedFrame], omitted: object) -> None:
    """`frames_omitted` starts with the index, from the outermost, of the first frame left out."""
    if isinstance(omitted, list) and omitted and omitted[0] in range(1, len(frames) + 1):
        outer = len(frames) - int(omitted[0])
        frames[outer] = frames[outer]._replace(follows_omission=True)


def _with_relay_cut(
    frames: list[ReportedFrame], first_rows: list[int], rows: int
) -> list[ReportedFrame]:
    """The frames, with a mark where Relay cut.

    Since then a symboliser may have added inlined rows, and we tail calls, so the count that tells
    the place is the one that comes to as many as Relay keeps.
    """
    sizes = [end - start for start, end in zip(first_rows, [*first_rows[1:], rows], strict=True)]
    is_own = [int(frame.found_by is not FoundBy.SYNTHESIS) for frame in frames]
    own_sizes = [size if own else 0 for size, own in zip(sizes, is_own, strict=True)]
    for counts in (sizes, [1 for _ in frames], own_sizes, is_own):
        if sum(counts) == _KEPT:
            depth, outer = len(frames), 0
            while outer < _OUTER_KEPT:
                depth -= 1
                outer += counts[depth]
            cut = frames[depth]._replace(follows_omission=True)
            return [*frames[:depth], cut, *frames[depth + 1 :]]
    return [frame._replace(doubt=_UNKNOWN_CUT) for frame in frames]


def _length(notes: Json) -> int:
    """How long a list was before Relay trimmed it, or 0."""
    own = notes.get("")
    length = own.get("len") if isinstance(own, dict) else None
    return length if isinstance(length, int) else 0


def _added_before(index: int, counts: dict[int, int]) -> int:
    return sum([count for position, count in counts.items() if position < index])


def _renumbered(notes: Json, counts: dict[int, int]) -> Json:
    """Relay's notes on a list of frames, once so many rows stand before each of some indexes."""
    moved: Json = {}
    for key, note in notes.items():
        if key.isascii() and key.isdigit() and len(key) < 10:
            key = str(int(key) + _added_before(int(key) + 1, counts))
        moved[key] = note
    if _length(notes):
        moved[""] = {**notes[""], "len": _length(notes) + sum(counts.values())}
    return moved


def _is_native(image: Json) -> bool:
    kind = image.get("type")
    return kind in _NATIVE_IMAGES or (kind is None and image.get("image_addr") is not None)


def _module(image: Json) -> Module:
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
        None,
        None,
    )
    module: Module = make_record(Module, fields)
    return module


def _status(row: Json) -> object:
    """What Sentry's symboliser made of a frame, if it has seen it."""
    return an_object(row["data"]).get("symbolicator_status") if "data" in row else None


def _has_statuses(rows: list[Json]) -> bool:
    return any(_status(row) is not None for row in rows)


def _found_by(row: Json) -> FoundBy:
    variables = row.get("vars")
    if isinstance(variables, dict) and variables.get("synthetic") == _SHOWN_MARK:
        return FoundBy.SYNTHESIS
    if "data" in row and "synthetic" in an_object(row["data"]):
        return FoundBy.SYNTHESIS
    trust = text(row, "trust") or ""
    return FoundBy.UNWINDING_OR_SYNTHESIS if trust == _OUR_TRUST else TRUST.get(trust, _UNWINDING)


def _frame(row: Json, modules: list[Module]) -> ReportedFrame:
    address = number(row, "instruction_addr")
    module, found_by, is_moved = None, _UNWINDING, False
    sources: tuple[Source, ...] = ()
    is_bare = len(row) == 1 and address is not None
    if not is_bare:
        module = _base_module(text(row, "addr_mode") or "abs", modules)
        found_by, is_moved = _found_by(row), _status(row) == "symbolicated"
        if module is not None and not modules[module].load_address:
            is_moved = False  # Sentry steps back only from an absolute address.
        function, file = text(row, "function"), text(row, "abs_path") or text(row, "filename")
        line, column = number(row, "lineno"), number(row, "colno")
        if function or file or line or column:
            sources = (make_record(Source, (function, file, line, column, None, None)),)
    # fmt: off
    fields = (
        address, module, found_by, False, sources, None, (), None, False, None, is_moved, None,
        None, None,
    )
    # fmt: on
    frame: ReportedFrame = make_record(ReportedFrame, fields)
    return frame


def _base_module(mode: str, modules: list[Module]) -> int | None:
    if mode == "abs":
        return None
    if mode.startswith("rel:"):
        name = mode[4:]
        for index, module in enumerate(modules):
            if name == str(index) or (
                module.debug_id and _normal(name) == _normal(module.debug_id)
            ):
                return index
    raise DamagedDataError(f"`addr_mode` is {mode!r:.40}, which names no image")


def _normal(debug_id: str) -> str:
    """A debug id may be written with or without dashes, capitals and an age of zero."""
    digits = debug_id.replace("-", "").lower()
    return digits[:32] + digits[32:].lstrip("0")
