"""Android's tombstones and ANR traces, also as logcat, the Play Console and Crashlytics give them.

Their addresses are those of each module's file.
"""

import re
from itertools import pairwise

from callsites.model.crash import Fault
from callsites.model.report import Addition, Callers, Module
from callsites.reports.faults import crashlytics_fault
from callsites.reports.text.dialect import (
    FATAL_SIGNAL,
    HEX,
    MARK,
    NUMBER,
    Context,
    Dialect,
    Role,
    Row,
    from_hex,
    mark_of,
    named,
    role_of,
)

NDK_STACK_BANNER = r"\*{10} Crash dump: \*{10}"
MODULE = (
    r"(?P<label>(?P<module>\[anon:[^\]]*\]|\S+?)(?=:? |$)(?: \(deleted\))?"
    rf"(?: \(offset (?:0x)?(?P<within>{HEX}{{1,16}})\)| \+ \d+)?)(?P<rest>.*)"
)
_WHOLE_FILE = 1 << 30
# What ndk-stack added to a row before NDK r20.
_ROUTINE = re.compile(
    r": (?:Routine (?P<function>.+?)(?: (?:at|in) (?P<place>\S+:[\d?]+).*)?|Unable to .*)$"
)
# An app's libraries lie in a folder, or in a split APK, that is named after their ABI.
_ABI = re.compile(r"(?:/lib/|config\.)(arm64|arm|x86_64|x86)(?:eabi)?(?:[-_]v\da)?(?:/|\.apk)")


class Tombstone(Dialect):
    ROW = (
        rf"{NUMBER}(?P<lead> +pc (?:0x|(?={HEX}{{8}})))(?P<offset>{HEX}{{1,16}})"
        rf"(?: +{MODULE}|$)"  # Crashlytics leaves out a module that it does not know.
    )
    NOTE = (
        rf"(?P<begins>(?:\*\*\* ){{15}}\*\*\*|{NDK_STACK_BANNER})|ABI: '(?P<abi>\w+)'"
        r"|tid: (?P<thread>\d+)(?:, name: (?P<name>.*?)  >>>|(?P<console> >>>))"
        r'|"(?P<java_name>[^"]{1,256})"(?: daemon)?(?: prio=\d+)? '
        r"(?:tid|sysTid)=(?P<java_thread>\d{1,9})"
        r"|^[\s>]*+(?P<anr_name>.{1,256}) \([a-z ]+\):tid=(?P<anr_thread>\d{1,9}) systid="
        rf"|(?P<fatal>signal \d+ \({FATAL_SIGNAL}|: {FATAL_SIGNAL} +0x)"
        rf"|(?P<xcrash>Tombstone maker: )|(?<!\S)(?P<path>/\S+) \(BuildId: (?P<id>{HEX}+)\. "
    )
    CALLERS = Callers.INSIDE_CALLS
    IS_REMOTE = True
    MAY_NUMBER_ALL_ZERO = True  # The Play Console did.
    GAP = "  "
    """What stands before the module."""

    def note(self, line: re.Match[str], context: Context) -> None:
        super().note(line, context)
        if line["fatal"] or line["console"]:  # The Play Console shows only the thread that crashed.
            context.crashed = True
        elif line["java_thread"]:
            context.thread, context.thread_name = int(line["java_thread"]), line["java_name"]
        elif line["anr_thread"]:
            context.thread, context.thread_name = int(line["anr_thread"]), line["anr_name"]
        elif line["abi"]:
            context.arch = line["abi"]
        elif line["xcrash"]:  # That library lists the build ids further down.
            context.patience = _WHOLE_FILE
        elif line["path"]:
            context.modules[line["path"]] = Module(line["path"], build_id=line["id"])

    def stated_fault(self, before: str, within: list[str]) -> Fault | None:
        return crashlytics_fault(before.rstrip().rpartition("\n")[2][-200:])

    def read(self, row: re.Match[str]) -> Row:
        if row["module"] is None:
            return Row(None, named(None), module="<unknown>", file_address=int(row["offset"], 16))
        rest = MARK.sub("", row["rest"])
        routine = _ROUTINE.search(rest)
        rest = rest[: routine.start() if routine else None]
        build_id = re.search(rf" \(BuildId: ({HEX}+)\)$", rest)
        rest = rest[: build_id.start() if build_id else None]
        function = re.sub(r" ?\+ ?\d+$", "", rest.strip().removeprefix("(").removesuffix(")"))
        abi, is_unnamed = _ABI.search(row["module"]), row["module"].endswith(".apk")
        return Row(
            None,
            # Its routine may be one that was inlined, so the row's own symbol goes first.
            named(*routine.groups()) if routine and not function else named(function),
            role_of(row),
            module=_file_name(row["module"]),
            file_address=int(row["offset"], 16),
            # A library without a SONAME is known only by its position in its APK.
            module_label=row["label"] if ".apk" in row["module"] else row["module"],
            build_id=build_id[1] if build_id else None,
            arch=abi[1] if abi else None,
            archive_offset=from_hex(row["within"]) if is_unnamed else None,
        )

    def revise(self, rows: list[Row], matches: list[re.Match[str]]) -> list[Row]:
        """One address with two names is no recursion: a symbolizer has added an inlined call."""
        revised = list(rows)
        for index, (row, caller) in enumerate(pairwise(rows)):
            is_same_place = (row.file_address, row.module) == (caller.file_address, caller.module)
            if is_same_place and row.source != caller.source and row.role is Role.FRAME:
                revised[index] = row._replace(role=Role.INLINED)
        return revised

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        address = f"{frame.file_address:0{len(beside['offset'])}x}"
        row = f"#00{beside['lead']}{address}{self.GAP}{frame.module.path}"
        row += f" ({frame.name}+{frame.symbol_offset})"
        if frame.module.build_id and "BuildId" in (beside["rest"] or ""):
            row += f" (BuildId: {frame.module.build_id})"
        return [row + mark_of(frame)]


def _file_name(module: str) -> str:
    """A library in an APK goes by its own name, and a stretch of memory by its first word."""
    return re.sub(" .*", "]", module) if module.startswith("[") else module.rpartition("!")[2]
