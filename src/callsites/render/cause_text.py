"""The lines that open a backtrace: why the process stopped, and where."""

from collections.abc import Iterator

from callsites.model.crash import Crash, SourceLines
from callsites.model.frames import Backtrace
from callsites.render.headings import wait_text
from callsites.render.palette import Palette
from callsites.render.shortening import shortened
from callsites.render.terminal import printable


def cause_lines(
    backtrace: Backtrace, place: str, palette: Palette, width: int, verbose: bool
) -> list[str]:
    """`place` is where the blamed frame stands. Nothing, or lines that end with an empty one."""
    crash, lines = backtrace.crash, list[str]()
    if crash is not None:
        summary = crash.summary
        if "::" not in summary.partition(" ")[0]:  # A function's name keeps its case.
            summary = summary[0].upper() + summary[1:]
        lines.append(palette.wrong(printable(summary)))
        lines += _facts(crash, place, None if verbose else width)
    if backtrace.command is not None:
        lines.append(_fact("command", backtrace.command))
    waits = {thread.id: thread.waits_for for thread in backtrace.threads}
    for cycle in backtrace.deadlocks:
        for thread in cycle:
            if wait := waits.get(thread):
                lines.append(_fact("deadlock", f"thread {thread} {wait_text(wait)}"))
    lines += [_fact("GIL", f"held by thread {t.id}") for t in backtrace.threads if t.holds_gil]
    if crash is not None and backtrace.signature is not None:
        lines.append(palette.faint(_fact("signature", backtrace.signature)))
    if crash is not None and crash.source is not None and crash.line is not None:
        lines += ["", *_source_lines(crash.source, crash.line, palette, width)]
    return [*lines, ""] if lines else []


def _fact(label: str, text: str) -> str:
    return f"  {label:<12} {printable(text)}"


def _facts(crash: Crash, place: str, width: int | None) -> Iterator[str]:
    if crash.function or place:
        name = crash.function or "??"
        name = name if width is None else shortened(name, max(24, width - len(place) - 19))
        yield _fact("in", f"{name} at {place}" if place else name)
    if crash.signal is not None:
        code = f" ({crash.code})" if crash.code else ""
        address = "" if crash.address is None else f" at address {crash.address:#x}"
        sender = f" from process {crash.sender}" if crash.sender else ""
        yield _fact("signal", f"{crash.signal}{code}{address}{sender}")
    elif crash.address is not None:
        yield _fact("address", hex(crash.address))
    if crash.instruction is not None:
        yield _fact("instruction", crash.instruction)
    if crash.message is not None:
        yield _fact("message", crash.message)


def _source_lines(source: SourceLines, blamed: int, palette: Palette, width: int) -> Iterator[str]:
    texts = [line.expandtabs(4) for line in source.lines]
    margin = min([len(text) - len(text.lstrip()) for text in texts if text], default=0)
    texts = [text[margin:] for text in texts]
    digits = len(str(source.first_line + len(texts) - 1))
    for number, text in enumerate(texts, source.first_line):
        row = printable(
            f"  {'>' if number == blamed else ' '} {number:>{digits}} | {text}"
        ).rstrip()
        row = row if len(row) <= width else f"{row[: width - 3]}..."
        yield palette.strong(row) if number == blamed else palette.faint(row)
    if source.is_newer:
        yield palette.doubtful("  (the file is newer than the binary, so its lines may have moved)")
