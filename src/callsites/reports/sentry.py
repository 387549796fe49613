"""Sentry native events. Their frames run outermost first, and almost any field may be absent."""

import re
from itertools import groupby
from typing import Any

from callsites.model.addresses import ADDRESS_SPACE_END
from callsites.model.errors import DamagedDataError, InputError
from callsites.model.report import Callers, FoundBy, Module, Report, ReportedFrame, Source, Stack

Json = dict[str, Any]

_TRUST = {
    "fp": FoundBy.FRAME_POINTER,
    "frame_pointer": FoundBy.FRAME_POINTER,
    "scan": FoundBy.SCANNING,
    "cfi_scan": FoundBy.SCANNING,
    "cfiscan": FoundBy.SCANNING,
    "cfi-scan": FoundBy.SCANNING,
}


def read_event(name: str, event: object) -> Report:
    remedy = "give a native event with a stack trace under `exception` or `threads`"
    try:
        images = _objects(_object(_object(event).get("debug_meta")).get("images"))
        modules = [_module(image) for image in images]
        stacks = _stacks(_object(event), modules)
    except DamagedDataError as error:
        raise InputError(name, f"not a valid Sentry event: {error}", remedy) from error
    if not stacks:
        raise InputError(name, "it is JSON, but not a Sentry event with a stack trace", remedy)
    return Report(name, stacks, modules, lists_all_modules=True)


def _object(value: object) -> Json:
    if value is not None and not isinstance(value, dict):
        raise DamagedDataError(f"{value!r:.40} stands where an object belongs")
    return value or {}


def _objects(value: object) -> list[Json]:
    """A list of objects, which may be wrapped as `{"values": [...]}`."""
    items = value.get("values") if isinstance(value, dict) else value
    if items is not None and not isinstance(items, list):
        raise DamagedDataError(f"{items!r:.40} stands where a list belongs")
    return [_object(item) for item in items or []]


def _text(owner: Json, *keys: str) -> str | None:
    values = (owner.get(key) for key in keys)
    return next((value for value in values if value and isinstance(value, str)), None)


def _number(owner: Json, key: str) -> int | None:
    value = owner.get(key)
    if isinstance(value, str) and re.fullmatch(r"0[xX][0-9a-fA-F]{1,32}|[0-9]{1,20}", value):
        value = int(value, 16 if value[1:2] in ("x", "X") else 10)
    elif isinstance(value, float) and value.is_integer() and value < 2**53:
        value = int(value)
    if value is not None and not (isinstance(value, int) and 0 <= value < ADDRESS_SPACE_END):
        raise DamagedDataError(f"`{key}` is {owner[key]!r:.40}, which is not a 64-bit number")
    return value


def _module(image: Json) -> Module:
    if image.get("image_addr") is None and image.get("type") not in ("elf", "macho"):
        return Module("", load_address=0, size=0)  # A source map, say. It only keeps the numbering.
    return Module(
        path=_text(image, "code_file", "name", "debug_file") or "unnamed module",
        load_address=_number(image, "image_addr"),
        size=_number(image, "image_size") or None,
        build_id=_text(image, "code_id"),
        debug_id=_text(image, "debug_id", "uuid", "id"),
        arch=_text(image, "arch"),
    )


def _trace(owner: Json) -> Json:
    """The stack as the client sent it, if the server has kept that beside its own."""
    return _object(owner.get("raw_stacktrace") or owner.get("stacktrace"))


def _thread_id(owner: Json, key: str) -> int | str | None:
    value = owner.get(key)
    return value if isinstance(value, int | str) else None


def _stacks(event: Json, modules: list[Module]) -> list[Stack]:
    threads = _objects(event.get("threads"))
    by_id = {str(_thread_id(thread, "id")): thread for thread in threads}
    exceptions = _objects(event.get("exception"))[::-1]  # The last of a chain is the fatal one.
    crashed_id = _thread_id(exceptions[0], "thread_id") if exceptions else None
    stacks: list[Stack] = []
    shown: list[Json] = []
    for exception in [*exceptions, event]:
        if _trace(exception).get("frames"):
            thread_id = _thread_id(exception, "thread_id")
            thread = {} if thread_id is None else by_id.get(str(thread_id), {})
            shown.append(thread)
            stack = _stack(_trace(exception), modules)
            stacks.append(
                stack._replace(id=thread_id or 0, name=_text(thread, "name"), crashed=not stacks)
            )
    has_crashed_stack = bool(stacks)
    for index, thread in enumerate(threads):
        if _trace(thread).get("frames") and not any(thread is other for other in shown):
            thread_id = _thread_id(thread, "id")
            is_named = crashed_id is not None and str(crashed_id) == str(thread_id)
            stacks.append(
                _stack(_trace(thread), modules)._replace(
                    id=index if thread_id is None else thread_id,
                    name=_text(thread, "name"),
                    crashed=not has_crashed_stack and (is_named or thread.get("crashed") is True),
                )
            )
    return sorted(stacks, key=lambda stack: not stack.crashed)


def _stack(trace: Json, modules: list[Module]) -> Stack:
    rows = _objects(trace.get("frames"))
    omitted = trace.get("frames_omitted")
    # The row at the index where the omission starts is the first one inside it.
    inner_of_omission = omitted[0] if isinstance(omitted, list) and omitted else None
    frames = [
        _frame(row, modules)._replace(follows_omission=index + 1 == inner_of_omission)
        for index, row in enumerate(rows)
    ][::-1]
    adjustment = trace.get("instruction_addr_adjustment")
    callers = Callers.RETURN_ADDRESSES
    if adjustment == "none":
        callers = Callers.INSIDE_CALLS
    elif any("symbolicator_status" in _object(row.get("data")) for row in rows):
        callers = Callers.EITHER
    return Stack(_join_inlined(frames), callers=callers, starts_at_pc=adjustment != "all")


def _frame(row: Json, modules: list[Module]) -> ReportedFrame:
    source = Source(
        function=_text(row, "function"),
        file=_text(row, "abs_path", "filename"),
        line=_number(row, "lineno"),
        column=_number(row, "colno"),
    )
    return ReportedFrame(
        address=_number(row, "instruction_addr"),
        relative_to=_base_module(_text(row, "addr_mode") or "abs", modules),
        found_by=_TRUST.get(_text(row, "trust") or "", FoundBy.UNWINDING),
        sources=(source,) if any(source) else (),
    )


def _base_module(mode: str, modules: list[Module]) -> int | None:
    if mode == "abs":
        return None
    for index, module in enumerate(modules):
        if mode in (f"rel:{index}", f"rel:{module.debug_id}"):
            return index
    raise DamagedDataError(f"`addr_mode` is {mode!r:.40}, which names no image")


def _join_inlined(frames: list[ReportedFrame]) -> list[ReportedFrame]:
    """Symbolicated rows repeat an address for each inlined call; recursion repeats all of them."""
    joined = []
    for (address, _), group in groupby(frames, lambda frame: (frame.address, frame.relative_to)):
        rows = list(group)
        if address is None or not all(row.sources for row in rows):
            joined += rows
            continue
        sources = [row.sources[0] for row in rows]
        period = sources.index(sources[0], 1) if sources[0] in sources[1:] else len(rows)
        for start in range(0, len(rows), period):
            physical = rows[start : start + period]
            joined.append(
                physical[-1]._replace(
                    sources=tuple(sources[start : start + period]),
                    follows_omission=any(row.follows_omission for row in physical),
                )
            )
    return joined
