"""Edits to JSON text that leave every other byte as it was: order, spacing, escapes and numbers."""

import json
from collections.abc import Iterator, Sequence
from typing import Final, final

from callsites.model.report import Additions, Report
from callsites.reports.json_fields import Json, without_nulls

Path = tuple[str | int, ...]

_DECODER: Final = json.JSONDecoder()
_SPACED: Final = json.JSONEncoder(check_circular=False)
_TIGHT: Final = json.JSONEncoder(check_circular=False, separators=(",", ":"))


@final
class Edits:
    """What to change in one object or array, and in those within it."""

    def __init__(self) -> None:
        self.values: dict[str | int, object] = {}
        """Members to replace. An object gains those that it lacks."""
        self.before: dict[str | int, Sequence[object]] = {}
        self.appended: Sequence[object] = ()
        self._inner: dict[str | int, Edits] = {}

    def at(self, *path: str | int) -> "Edits":
        edits = self
        for key in path:
            edits = edits._inner.setdefault(key, Edits())
        return edits

    def applied_to(self, text: str) -> str:
        changes: list[tuple[int, int, str]] = []
        self._collect(text, text.index("{"), changes)
        parts, done = [], 0
        for start, end, new in changes:
            parts += [text[done:start], new]
            done = end
        return "".join([*parts, text[done:]])

    def _collect(self, text: str, start: int, changes: list[tuple[int, int, str]]) -> int:
        """Notes the changes to the container that opens at `start`, and gives its end."""
        missing, end, index = dict(self.values), start + 1, 0
        space_start = space_end = 0
        while text[at := _skip(text, end)] not in ("]", "}"):
            space_start, space_end = end, at
            key: str | int = index
            if text[start] == "{":
                key, at = _DECODER.raw_decode(text, at)
                at = _skip(text, at)
            if key in self.before:
                space, is_spread = _space(text, space_start, space_end), text[at + 1] in "\r\n"
                for value in self.before[key]:
                    changes.append((at, at, f"{_dumped(value, space, is_spread)},{space}"))
            if key in self._inner and text[at] in "[{":
                end = self._inner[key]._collect(text, at, changes)
            else:
                end = _DECODER.raw_decode(text, at)[1]
                if key in self.values:
                    space = _space(text, space_start, space_end)
                    changes.append((at, end, _dumped(self.values[key], space, True)))
            missing.pop(key, None)
            index += 1
        space = _space(text, space_start, space_end)
        members = [f"{json.dumps(k)}: {_dumped(v, space, True)}" for k, v in missing.items()]
        members += [_dumped(value, space, True) for value in self.appended]
        for count, member in enumerate(members, index):
            changes.append((end, end, ("," if count else "") + space + member))
        return at + 1


def _skip(text: str, position: int) -> int:
    """Where the next token starts. In valid JSON, every control character before it is a space."""
    while ord(text[position]) <= ord(" ") or ord(text[position]) in (ord(","), ord(":")):
        position += 1
    return position


def _space(text: str, start: int, end: int) -> str:
    """What indents a member, given all that stands between it and the one before."""
    return text[start:end].rpartition(",")[2]


def _dumped(value: object, space: str, is_spread: bool) -> str:
    if is_spread and "\n" in space:
        return json.dumps(value, indent=2).replace("\n", space)
    return (_SPACED if space else _TIGHT).encode(value)


def annotated(
    text: str, owner: Json, path: Path, report: Report, additions: Sequence[Additions]
) -> str:
    """The text with the side field of `--annotate` in `owner`, the object at `path`.

    An empty `owner` may also stand for a member that is absent or null.
    """
    note = {"version": 1, "tail_calls": list(_annotated(report, additions))}
    old = owner.get("callsites")
    if isinstance(old, dict) and all(old.get(key) == note[key] for key in note):
        return text
    edits = Edits()
    if owner or not path:
        edits.at(*path).values["callsites"] = note
    else:
        edits.at(*path[:-1]).values[path[-1]] = {"callsites": note}
    return edits.applied_to(text)


def _annotated(report: Report, additions: Sequence[Additions]) -> Iterator[dict[str, object]]:
    for stack, added in zip(report.stacks, additions, strict=True):
        for depth, frames in {} if stack.is_copy else added.items():
            for frame in frames:
                yield without_nulls(
                    thread=stack.id,
                    caller_depth=depth,
                    address=frame.address and hex(frame.address),
                    function=frame.name,
                    file=frame.sources[-1].file,
                    line=frame.sources[-1].line,
                    module=frame.module.name,
                    evidence=frame.evidence,
                )
