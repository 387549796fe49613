"""A backtrace for programs, as docs/backtrace.schema.json describes it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Final

from librt.strings import StringWriter

from callsites.model.crash import Crash, ModuleStatus
from callsites.model.errors import InputError
from callsites.model.frames import Argument, Backtrace, Frame, Gap, Slot, Thread

VERSION: Final = 1
# The fields of a frame that are the same wherever its module was loaded.
_PLACE: Final = slice(Frame._fields.index("function"), Frame._fields.index("evidence") + 1)
_MOST_REMEMBERED: Final = 30_000
_LONGEST_REMEMBERED: Final = 2_000
_quoted_texts: Final[dict[str, str]] = {}
_module_texts: Final[dict[object, str]] = {}
_place_texts: Final[dict[object, str]] = {}


def backtrace_to_json(backtrace: Backtrace) -> dict[str, object]:
    """The object that `callsites backtrace --format json` prints, ready for `json.dumps`."""
    fields: dict[str, object] = json.loads(backtrace_line(backtrace))
    return fields


def failure_to_json(name: str, error: InputError) -> dict[str, object]:
    """Stands in for an input that could not be read, so that lines and inputs stay paired."""
    return backtrace_to_json(Backtrace(name, [], [])) | {"error": str(error)}


def backtrace_line(backtrace: Backtrace) -> str:
    """Written field by field: to build objects and dump them would take most of a batch's time."""
    out = StringWriter()
    out.write(f'{{"version": {VERSION}, "input": {json.dumps(backtrace.input)}, "notices": ')
    out.write(_quoted_list(backtrace.notices))
    _write_text(out, ', "signature": ', backtrace.signature)
    if backtrace.crash is not None:
        _write_crash(out, backtrace.crash)
    if backtrace.command is not None:
        out.write(f', "command": {json.dumps(backtrace.command)}')
    if backtrace.deadlocks:
        out.write(f', "deadlocks": {json.dumps(backtrace.deadlocks)}')
    out.write(', "modules": [')
    out.write(_modules_text(backtrace.modules))
    out.write('], "threads": [')
    for number, thread in enumerate(backtrace.threads):
        out.write(", " if number else "")
        _write_thread(out, thread)
    out.write("]}")
    return out.getvalue()


def _remembered(memo: dict[Any, str], key: object, text: str) -> str:
    if len(memo) > _MOST_REMEMBERED:
        memo.clear()
    if len(text) < _LONGEST_REMEMBERED:
        memo[key] = text
    return text


def _quoted(text: str) -> str:
    quoted = _quoted_texts.get(text)
    return _remembered(_quoted_texts, text, json.dumps(text)) if quoted is None else quoted


def _quoted_list(texts: Sequence[str]) -> str:
    return f"[{', '.join([_quoted(text) for text in texts])}]"


def _write_text(out: StringWriter, opening: str, text: str | None) -> None:
    if text is not None:
        out.write(opening)
        out.write(_quoted(text))


def _modules_text(modules: tuple[ModuleStatus, ...]) -> str:
    texts: list[str] = []
    for module in modules:
        text = _module_texts.get(module)
        if text is None:
            text = _remembered(_module_texts, module, json.dumps(_known(module._asdict())))
        texts.append(text)
    return ", ".join(texts)


def _write_crash(out: StringWriter, crash: Crash) -> None:
    _write_text(out, ', "crash": {"summary": ', crash.summary)
    _write_text(out, ', "kind": ', crash.kind)
    _write_text(out, ', "signal": ', crash.signal)
    _write_text(out, ', "code": ', crash.code)
    if crash.address is not None:
        out.write(f', "address": "{hex(crash.address)}"')
    _write_number(out, ', "sender": ', crash.sender)
    _write_text(out, ', "instruction": ', crash.instruction)
    if crash.message is not None:
        out.write(f', "message": {json.dumps(crash.message)}')
    thread = crash.thread
    if isinstance(thread, str):
        _write_text(out, ', "thread": ', thread)
    else:
        _write_number(out, ', "thread": ', thread)
    _write_number(out, ', "frame": ', crash.frame)
    _write_text(out, ', "function": ', crash.function)
    _write_text(out, ', "file": ', crash.file)
    _write_number(out, ', "line": ', crash.line)
    if crash.source is not None:
        out.write(f', "source": {json.dumps(crash.source._asdict())}')
    out.write("}")


def _write_number(out: StringWriter, opening: str, number: int | None) -> None:
    if number is not None:
        out.write(opening)
        out.write(str(int(number)))


def _write_thread(out: StringWriter, thread: Thread) -> None:
    out.write('{"id": ')
    out.write(_quoted(thread.id) if isinstance(thread.id, str) else str(int(thread.id)))
    out.write(', "crashed": true' if thread.crashed else ', "crashed": false')
    _write_text(out, ', "name": ', thread.name)
    _write_text(out, ', "signal": ', thread.signal)
    _write_text(out, ', "end": ', thread.end)
    if thread.check is not None:
        check = {"passed": not thread.check.reason, **_known(thread.check._asdict())}
        out.write(f', "check": {json.dumps(check)}')
    if thread.waits_for is not None:
        mutex = thread.waits_for.mutex
        wait = thread.waits_for._asdict() | {"mutex": None if mutex is None else hex(mutex)}
        out.write(f', "waits_for": {json.dumps(_known(wait))}')
    if thread.holds_gil:
        out.write(', "holds_gil": true')
    if thread.omitted_frames:
        _write_number(out, ', "omitted_frames": ', thread.omitted_frames)
    out.write(', "frames": [')
    for number, item in enumerate(thread.frames):
        out.write(', {"kind": ' if number else '{"kind": ')
        if isinstance(item, Frame):
            _write_frame(out, item)
        else:
            _write_gap(out, item)
        out.write("}")
    out.write("]}")


def _write_gap(out: StringWriter, gap: Gap) -> None:
    _write_text(out, '"gap", "missing": ', gap.missing)
    _write_text(out, ', "reason": ', gap.reason)
    out.write(f', "candidates": {_quoted_list(gap.candidates)}')
    if gap.likely:
        out.write(f', "likely": {_quoted_list(gap.likely)}')


def _write_frame(out: StringWriter, frame: Frame) -> None:
    out.write(_quoted(frame.kind))
    if frame.address is not None:
        out.write(', "address": "')
        out.write(hex(frame.address))
        out.write('"')
    fields: tuple[object, ...] = frame
    place = fields[_PLACE]
    text = _place_texts.get(place)
    out.write(_remembered(_place_texts, place, _place_text(frame)) if text is None else text)
    if frame.folded_with:
        out.write(f', "folded_with": {_quoted_list(frame.folded_with)}')
    if frame.explanation:
        out.write(f', "explanation": {_quoted_list(frame.explanation)}')
    _write_text(out, ', "found_by": ', frame.found_by)
    _write_text(out, ', "runtime": ', frame.runtime)
    _write_text(out, ', "role": ', frame.role)
    if frame.locals is not None:
        variables = [{"name": name, "value": value} for name, value in frame.locals]
        out.write(f', "locals": {json.dumps(variables)}')
    if frame.args is not None:
        out.write(f', "args": {json.dumps([_argument(each) for each in frame.args])}')
    if frame.slots is not None:
        out.write(f', "slots": {json.dumps([_slot(each) for each in frame.slots])}')


def _place_text(frame: Frame) -> str:
    fields = dict(list(frame._asdict().items())[_PLACE])
    fields["module_offset"] = None if frame.module_offset is None else hex(frame.module_offset)
    known = _known(fields)
    return f", {json.dumps(known)[1:-1]}" if known else ""


def _known(values: Mapping[str, object]) -> dict[str, object]:
    return {key: value for key, value in values.items() if value is not None}


def _argument(argument: Argument) -> dict[str, object]:
    """As text, since JSON's readers round 64-bit numbers."""
    value = argument.value
    text = None if value is None else hex(value) if argument.is_pointer else str(value)
    more = _known({"label": argument.label, "text": argument.text})
    return {"name": argument.name, "value": text, **more}


def _slot(slot: Slot) -> dict[str, object]:
    value = None if slot.value is None else hex(slot.value)
    return _known(slot._asdict() | {"address": slot.address and hex(slot.address), "value": value})
