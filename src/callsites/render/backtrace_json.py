"""A backtrace for programs, as docs/backtrace.schema.json describes it."""

from callsites.model.errors import InputError
from callsites.model.frames import Backtrace, Frame, Gap, Thread

VERSION = 1


def backtrace_to_json(backtrace: Backtrace) -> dict[str, object]:
    """The object that `callsites backtrace --format json` prints, ready for `json.dumps`."""
    return {
        "version": VERSION,
        "input": backtrace.input,
        "notices": backtrace.notices,
        "threads": [_thread(thread) for thread in backtrace.threads],
    }


def failure_to_json(name: str, error: InputError) -> dict[str, object]:
    """Stands in for an input that could not be read, so that lines and inputs stay paired."""
    return backtrace_to_json(Backtrace(name, [], [])) | {"error": str(error)}


def _thread(thread: Thread) -> dict[str, object]:
    name = {} if thread.name is None else {"name": thread.name}
    frames = [_gap(item) if isinstance(item, Gap) else _frame(item) for item in thread.frames]
    return {"id": thread.id, **name, "crashed": thread.crashed, "frames": frames}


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
    known: dict[str, object] = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in zip(frame._fields, frame, strict=True)
        if value is not None and value != ()
    }
    if frame.address is not None:
        known["address"] = hex(frame.address)
    if frame.module_offset is not None:
        known["module_offset"] = hex(frame.module_offset)
    return known
