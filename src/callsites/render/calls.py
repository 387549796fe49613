"""Call sites, and the two reports about tail calls, as text and JSON."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import groupby

from callsites.model.calls import Call, Listing, Unsettled, Vanishing
from callsites.render.palette import Palette
from callsites.render.terminal import counted, printable, table

VERSION = 1
_MOST_EXAMPLES = 3
_ADDRESSES = ("address", "return_address", "die_offset")


def known_fields(fields: dict[str, object]) -> dict[str, object]:
    return {
        key: hex(value) if key in _ADDRESSES and isinstance(value, int) else value
        for key, value in fields.items()
        if value is not None
    }


def _calls(calls: Sequence[Call]) -> list[dict[str, object]]:
    return [known_fields(call._asdict()) for call in calls]


def listing_to_json(listing: Listing) -> dict[str, object]:
    heading = {"version": VERSION, "input": listing.input, "arch": listing.arch}
    return heading | {"notices": listing.notices, "call_sites": _calls(listing.calls)}


def _place(call: Call) -> str:
    return f"{call.file.rpartition('/')[2]}:{call.line}" if call.file and call.line else ""


def _address(call: Call) -> str:
    section = f"{call.section}+" if call.section else ""
    if call.address is not None:
        return section + hex(call.address)
    return "?" if call.return_address is None else f"before {section}{call.return_address:#x}"


def listing_lines(listing: Listing, palette: Palette) -> Iterator[str]:
    for caller, group in groupby(listing.calls, lambda call: call.caller):
        calls = list(group)
        yield palette.strong(printable(caller))
        rows = [
            [
                f"  {_address(call)}",
                call.kind.replace("_", " "),
                call.label,
                _place(call),
                "" if call.described_by == "both" else f"[{call.described_by} only]",
                call.instruction or "",
            ]
            for call in calls
        ]
        for call, row in zip(calls, table(rows, "<<<<<<"), strict=True):
            yield palette.added(row) if call.kind == "tail_call" else row
            if call.targets:
                listed = _some(call.targets) if call.selector else ", ".join(call.targets)
                yield palette.faint(printable(f"      {call.evidence}: {listed}"))
            yield from (palette.faint(f"      {each}") for each in call.parameters or ())
    tail_calls = counted(sum(call.kind == "tail_call" for call in listing.calls), "tail call")
    total = counted(len(listing.calls), "call site")
    yield printable(f"{listing.input} ({listing.arch}): {total}, among them {tail_calls}")


def vanishing_to_json(found: Sequence[Vanishing]) -> dict[str, object]:
    rows = [known_fields(f._asdict() | {"tail_calls": _calls(f.tail_calls)}) for f in found]
    return {"version": VERSION, "vanishing": rows}


def _some(items: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(items))
    rest = len(distinct) - _MOST_EXAMPLES
    return ", ".join(distinct[:_MOST_EXAMPLES]) + f" and {rest:,} more" * (rest > 0)


def vanishing_lines(found: Sequence[Vanishing]) -> Iterator[str]:
    rows = [
        [
            each.function,
            posixpath.basename(each.file or ""),
            f"{each.callers:,}",
            _some([call.label for call in each.tail_calls]),
        ]
        for each in found
    ]
    yield from table(
        [["function", "file", "call sites", "jumps to"], *rows] if rows else [], "<<><"
    )
    yield f"{counted(len(found), 'function')} can vanish from a backtrace"


def unsettled_to_json(found: Sequence[Unsettled]) -> dict[str, object]:
    rows = [known_fields(each._asdict() | {"calls": _calls(each.calls)}) for each in found]
    return {"version": VERSION, "gaps": rows}


def unsettled_lines(found: Sequence[Unsettled], palette: Palette) -> Iterator[str]:
    for each in found:
        yield palette.strong(
            printable(f"{each.function}: {each.cause}" if each.function else each.cause)
        )
        callers = _some(
            [f"{call.caller} ({_place(call) or _address(call)})" for call in each.calls]
        )
        yield printable(f"    below {counted(len(each.calls), 'call site')}: {callers}")
    yield f"{counted(sum(len(each.calls) for each in found), 'call site')} can leave a gap open"
