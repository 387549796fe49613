"""A backtrace for programs, as docs/backtrace.schema.json describes it."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache

from callsites.model.errors import InputError
from callsites.model.frames import Argument, Backtrace, Frame, Gap, Slot, Thread

VERSION = 1
_KEYS = Frame._fields[: Frame._fields.index("folded_with")]


def backtrace_to_json(backtrace: Backtrace) -> dict[str, object]:
    """The object that `callsites backtrace --format json` prints, ready for `json.dumps`."""
    return {
        "version": VERSION,
        "input": backtrace.input,
        "notices": backtrace.notices,
        "threads": [_thread(thread) for thread in backtrace.threads],
    }


def backtrace_line(backtrace: Backtrace) -> str:
    """The same as text. Most frames have been written before."""
    threads = (
        _filled(_thread(thread._replace(frames=[])), map(_text, thread.frames))
        for thread in backtrace.threads
    )
    return _filled(backtrace_to_json(backtrace._replace(threads=[])), threads)


def _filled(fields: dict[str, object], items: Iterable[str]) -> str:
    """The last field is an empty list, which gets the items."""
    return f"{json.dumps(fields)[:-2]}{', '.join(items)}]}}"


@lru_cache(maxsize=32768)
def _text(item: Frame | Gap) -> str:
    return json.dumps(_gap(item) if isinstance(item, Gap) else _frame(item))


def failure_to_json(name: str, error: InputError) -> dict[str, object]:
    """Stands in for an input that could not be read, so that lines and inputs stay paired."""
    return backtrace_to_json(Backtrace(name, [], [])) | {"error": str(error)}


def _thread(thread: Thread) -> dict[str, object]:
    known = {"name": thread.name, "signal": thread.signal, "end": thread.end}
    frames = [_gap(item) if isinstance(item, Gap) else _frame(item) for item in thread.frames]
    check = (
        {}
        if thread.check is None
        else {"check": {"passed": not thread.check.reason, **_known(thread.check._asdict())}}
    )
    return {"id": thread.id, "crashed": thread.crashed, **_known(known), **check, "frames": frames}


def _known(values: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _argument(argument: Argument) -> dict[str, object]:
    """As text, since JSON's readers round 64-bit numbers."""
    value = argument.value
    text = None if value is None else hex(value) if argument.is_pointer else str(value)
    return {"name": argument.name, "value": text}


def _slot(slot: Slot) -> dict[str, object]:
    value = None if slot.value is None else hex(slot.value)
    return _known(slot._asdict() | {"address": slot.address and hex(slot.address), "value": value})


def _gap(gap: Gap) -> dict[str, object]:
    likely = {"likely": list(gap.likely)} if gap.likely else {}
    return {
        "kind": "gap",
        "missing": gap.missing,
        "reason": gap.reason,
        "candidates": list(gap.candidates),
        **likely,
    }


def _frame(frame: Frame) -> dict[str, object]:
    known: dict[str, object] = {k: v for k, v in zip(_KEYS, frame, strict=False) if v is not None}
    for key, names in (("folded_with", frame.folded_with), ("explanation", frame.explanation)):
        if names:
            known[key] = list(names)
    for key, text in (
        ("found_by", frame.found_by),
        ("runtime", frame.runtime),
        ("role", frame.role),
    ):
        if text is not None:
            known[key] = text
    if frame.locals is not None:
        known["locals"] = [{"name": name, "value": value} for name, value in frame.locals]
    if frame.address is not None:
        known["address"] = hex(frame.address)
    if frame.module_offset is not None:
        known["module_offset"] = hex(frame.module_offset)
    if frame.args is not None:
        known["args"] = [_argument(argument) for argument in frame.args]
    if frame.slots is not None:
        known["slots"] = [_slot(slot) for slot in frame.slots]
    return known
