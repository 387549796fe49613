"""The Linux kernel's traces: `vfs_write+0xf8/0x450`, a symbol with an offset and its size.

Rows with `?` are stale words on the stack. Like the marks between stacks, they are only text here.
"""

import re
from collections.abc import Sequence

from callsites.model.crash import Fault
from callsites.model.report import Addition, FoundBy, Module, Source
from callsites.reports.text.dialect import (
    MARK,
    Context,
    Dialect,
    Role,
    Row,
    Sign,
    from_hex,
    mark_of,
    named,
)
from callsites.reports.text.kernel_fault import ANNOUNCEMENT, SEQUEL, kernel_fault
from callsites.reports.text.kernel_mixing import is_mixed
from callsites.reports.text.report import plain

KERNEL_PLACER = "callsites.kernel.placing"
IMAGE = "vmlinux"
"""The module of the rows that name none."""
LIVE_PATCHED = "a live patch has replaced functions of the kernel"
_BROKEN = "another line stands between the rows, where one may have been lost"
_MIXED = "the lines of several stacks may be mixed"
_NAMELESS = "code that the kernel has no name for"

_NAME = r"[A-Za-z_.$][\w.$]*+"
_HEX = "[0-9a-f]{1,16}"
_LONGEST_ROW = 2048
_LONGEST_PREFIX_END = 96
_MOST_STRAY_LINES = 3
_NEXT_TASK = "the next task that is named"
# How a log's own prefix ends. After other text, a symbol is only mentioned: `lr : f+0x4/0x10`.
_PREFIX_END = (
    r"(?:^|[\]>;|*#]|kernel:|/stack:|[\]\d]:|MESSAGE="
    r"|\d\d:\d\d:\d\d\S{0,16}(?: (?!RIP)[\w.-]+)?)\s*$"
    r"|(?<!RIP)(?<![\s?])\s\s+$"
)
_MODULE = r"\[(?P<module>[\w-]{1,64})(?: (?P<id>[0-9a-f]{40}))?\]"
# `CONFIG_PRINTK_CALLER` tags each line, and so does `grep . /proc/*/stack`.
_WRITER = r"\[ *([TC]\d+)\]|/(\d+)/stack:"
_STALE_OR_MARK = (
    r"(?<![^\s;=\]:])\? \S|\[inline\]|^(?!.*(?:\.\.|…))(?:\W*|\W*[\d.]+\]\s*)$"
    r"|</?(?:TASK|(?:SOFT)?IRQ|NMI|EO[IE]|#[\w\[\]]+|ENTRY_TRAMPOLINE|SYSENTER)>"
    r"|^(?!MESSAGE=)[A-Z_]+="  # The other fields of `journalctl -o export`.
)
_BORDER = r"</[A-Z#]|<EO[IE]>"
_HEADING = r"Call [Tt]race:"
_ANY_HEADING = r":$|<[A-Z#]|<stack trace>|^\n|\d\]$"
_TASK = (
    r"(?<!\w)(?:CPU: \d+ (?:UID: \d+ )?PID: (?P<pid>\d{1,9}) Comm: (?P<comm>.{1,20}?) "
    r"(?=Kdump|Not tainted|Tainted)"
    r"|task:(?P<task>.{1,20}?) +state:.{1,60}? pid: *(?P<listed>\d{1,9})"
    r"|(?P<title>(?:[Aa]llocated|[Ff]reed|bytes) by) task (?P<owner>\d{1,9})(?: on cpu .{1,40})?:"
    r"|(?P<work>potentially related work creation|page last (?:allocated|free)|bytes by interrupt"
    r"|Uninit was \w+)"
    # What a report shows ahead of its own stack: where a lock was taken, or preemption disabled.
    r"|(?P<aside>-> #\d+ \(|at:[ \t]*(?![^\r\n])))"
)
# Red Hat's kernels have more taints, with dashes and small letters.
_RELEASE = (
    r"(?:Not tainted|Tainted: (?P<taint>[A-Za-z -]{1,64}+)|Linux version) ?"
    r"(?P<release>\d+\.\d+[\w.+~-]{0,64}) (?:#.* (?P<build>[0-9a-f]{40})$)?"
)
_END = r"</TASK>|RIP: 00[23]3:|---\[ |Modules linked in|[a-z]:\s*$"
_OUTERMOST = r"entry_SYS\w+|ret_from_fork_asm|el0t_\d+_[a-z]+"


class Kernel(Dialect):
    ROW = (
        r"(?<![\w.$])(?:(?P<pc>RIP: (?:0010|e030):|pc : |PC is at )"
        rf"|(?:\[<{_HEX}>\] \()?{_NAME}(?: \[\w+\])?\)? from )?"
        rf"(?:\[<(?P<address>{_HEX})>\] +){{0,2}}"
        rf"(?:\(?(?P<function>{_NAME})\+0x(?P<offset>{_HEX})/0x(?P<size>{_HEX})"
        rf"(?: {_MODULE})?\)?(?: <(?P<late_address>{_HEX})>)?"
        rf"|0x(?P<raw>(?(pc){_HEX}|ffff[0-9a-f]{{12}})))"
        r"(?: \((?P<flags>[A-Z]{1,4})\))?"
        r"(?: (?P<place>\S+:\d+)(?: \[(?P<late_module>[\w-]{1,64})\])?)?"  # syzbot adds these.
        r"(?: \[(?:likely )?tail call\])?(?:\^M|#015)?$"  # A spelled-out carriage return.
    )
    NOTE = rf"(?P<sequel>{SEQUEL})|(?P<begins>{ANNOUNCEMENT})|{_TASK}|{_RELEASE}"
    SIGNS = (Sign("/0x", r"(?<=[0-9a-f]/0x)"), Sign("RIP: 0010:0x"), Sign("pc : 0x"))
    STARTS_AT_PC = False
    PATIENCE = 400
    LINES_UNDER_ROWS = 1
    SHOWS_SINGLE_FRAMES = True  # An oops repeats its registers at its end.
    PLACER = KERNEL_PLACER

    def find_row(self, text: str) -> re.Match[str] | None:
        row = self._row.search(text) if "0x" in text and len(text) <= _LONGEST_ROW else None
        if row is None or row["pc"]:
            return row
        prefix = text[: row.start()][-_LONGEST_PREFIX_END:]
        return row if re.search(_PREFIX_END, prefix) else None

    def note(self, line: re.Match[str], context: Context) -> None:
        if line["begins"] or line["sequel"]:
            context.crashed = not line["faultless"]
            if line["hung"]:
                context.thread, context.thread_name = int(line["hung_id"]), line["hung"]
        elif line["aside"]:
            context.thread = context.thread_name = None
            if context.crashed:
                context.crashed, context.crashed_thread = False, _NEXT_TASK
        elif number := line["pid"] or line["listed"] or line["owner"]:
            context.thread = int(number)
            context.thread_name = line["comm"] or line["task"] or line["title"].lower()
            if line["title"] == "bytes by":  # KCSAN's two accesses.
                context.thread_name = None
            if context.crashed_thread == _NEXT_TASK:
                context.crashed, context.crashed_thread = True, None
        elif line["work"]:
            context.thread, context.thread_name = None, line["work"]
        if version := re.search(_RELEASE, line.string):
            context.release = version["release"]
            context.modules[IMAGE] = Module(IMAGE, build_id=version["build"])
            context.doubt = LIVE_PATCHED if "K" in (version["taint"] or "") else None

    def read(self, row: re.Match[str]) -> Row:
        is_pc = bool(row["pc"]) or "P" in (row["flags"] or "")
        if row["raw"]:
            return Row(from_hex(row["raw"]), Source(), Role.KERNEL, is_pc=is_pc, doubt=_NAMELESS)
        role = Role.SYNTHETIC if MARK.search(row.string) else Role.KERNEL
        if "L" in (row["flags"] or ""):  # arm64's link register, which may be stale.
            role = Role.IGNORED
        writer = re.search(_WRITER, row.string[: row.start()])
        return Row(
            from_hex(row["address"] or row["late_address"]) or None,
            named(row["function"], row["place"]),
            role,
            row["module"] or row["late_module"] or IMAGE,
            build_id=row["id"],
            symbol_offset=int(row["offset"], 16),
            symbol_size=int(row["size"], 16),
            is_pc=is_pc,
            writer=writer and (writer[1] or writer[2]),
        )

    def follow(
        self, row: Row, match: re.Match[str], earlier: re.Match[str], between: Sequence[str]
    ) -> Row:
        between = [plain(line) + "\n" for line in between]
        text = "".join(between)
        if re.search(r"\s\?\n\Z", text):  # A mail has wrapped a stale row.
            return row._replace(role=Role.IGNORED)
        # After every oops, the kernel repeats the registers of the first one since it booted.
        if match["pc"] and "---[ end trace" in text and not re.search(_TASK, text):
            return row._replace(role=Role.IGNORED)
        if _opens_stack(match, earlier, between):
            is_unclosed = "<TASK>" in text and not earlier["pc"] and not re.search(_END, text, re.M)
            return row._replace(
                opens_stack=True,
                is_left_over=_is_left_over(match, earlier, text),
                doubt=_MIXED if is_unclosed else row.doubt,
            )
        if earlier["pc"] and _is_same_place(match, earlier):
            return row._replace(role=Role.IGNORED)
        if row.is_pc:
            return row._replace(is_pc=None, found_by=FoundBy.INTERRUPT)
        if re.search(_BORDER, text + match.string[: match.start()]):
            return row._replace(found_by=FoundBy.OTHER_STACK)
        if not earlier["pc"] and _stray_lines(between):
            return row._replace(doubt=_BROKEN)
        return row

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        if rows[0].doubt == _MIXED:
            return [row._replace(doubt=_MIXED) for row in rows]
        # Without this, the pc that an oops repeats at its end would not equal the first.
        return [rows[0]._replace(opens_stack=False), *rows[1:]]

    def with_lines_under(self, row: Row, lines: Sequence[str]) -> Row:
        """A mail may wrap a row's module onto a line of its own."""
        wrapped = re.fullmatch(rf"[>\s]*{_MODULE}", lines[0]) if lines else None
        if wrapped is None or row.module != IMAGE:
            return row
        return row._replace(module=wrapped["module"], build_id=wrapped["id"])

    def is_mixed(self, before: str, lines: list[str]) -> bool:
        """Rows with tags need no such test."""
        return not re.search(_WRITER, lines[0]) and is_mixed(before, "".join(lines))

    def stated_fault(self, before: str, within: list[str]) -> Fault:
        return kernel_fault(before)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        row = f"{frame.symbol}+{frame.symbol_offset:#x}/{frame.symbol_size:#x}"
        if frame.module.path != IMAGE:
            has_id = beside["id"] and frame.module.build_id
            row += f" [{frame.module.path}{f' {frame.module.build_id}' if has_id else ''}]"
        if beside["late_address"]:
            row += f" <{frame.address or 0:016x}>"
        if model := beside["address"]:  # It is zero where the kernel hides its addresses.
            address = frame.address if int(model, 16) else 0
            row = f"[<{address or 0:0{len(model)}x}>] {row}"
        return [row + mark_of(frame)]


def _opens_stack(row: re.Match[str], earlier: re.Match[str], between: Sequence[str]) -> bool:
    text = "".join(between)
    if re.search(_TASK, text) or re.fullmatch(_OUTERMOST, earlier["function"] or ""):
        return True
    if row.string[: row.start()].endswith("/stack:"):
        return row.string[: row.start()] != earlier.string[: earlier.start()]
    if row["pc"]:  # Within a trace, the registers of an interrupt follow its row at once.
        return bool(earlier["pc"] or _stray_lines(between)) or "</TASK>" in text
    if not earlier["pc"]:
        is_ended = re.search(f"{_HEADING}|{_END}", text, re.M) is not None
        return is_ended or _stray_lines(between) > _MOST_STRAY_LINES
    # A trace goes on from the registers above it. That of arm64 first repeats their pc.
    if earlier["pc"] == "pc : " and earlier["function"]:
        return not _is_same_place(row, earlier)
    return "</TASK>" in text or "---[ " in text


def _is_left_over(row: re.Match[str], earlier: re.Match[str], between: str) -> bool:
    """Whether a row follows the end of a stack, with nothing to show that it starts another."""
    if row["pc"] or row["address"]:  # The stacks in /proc have addresses, and no headings.
        return False
    has_ended = re.fullmatch(_OUTERMOST, earlier["function"] or "") or "</TASK>" in between
    return bool(has_ended) and not re.search(rf"{_TASK}|{_ANY_HEADING}", between, re.M)


def _is_same_place(row: re.Match[str], other: re.Match[str]) -> bool:
    groups = ("function", "offset", "raw")
    return not other["pc"].startswith("RIP") and row.group(*groups) == other.group(*groups)


def _stray_lines(lines: Sequence[str]) -> int:
    return sum(re.search(_STALE_OR_MARK, line[:_LONGEST_ROW]) is None for line in lines)
