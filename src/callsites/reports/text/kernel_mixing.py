"""The signs that several CPUs have written their traces into a kernel's log at once.

Their rows then alternate, and nothing in a row says whose it is.
"""

import re

from callsites.reports.text.kernel_fault import ANNOUNCEMENT
from callsites.reports.text.report import plain

_MOST_CHARACTERS = 32_768
_MARKS = (
    r"(?P<opens><TASK>)|(?P<closes></TASK>)|(?<!\w)CPU: (?P<cpu>\d+) (?:UID: \d+ )?PID: \d+ Comm"
    r"|(?:0010:|WARNING: |BUG: ).*"  # The symbols in these lines are no rows.
    r"|(?P<stale>(?<![^\s;=\]:])\? [\w.$]++\+0x[0-9a-f]++/0x)|(?P<row>\+0x[0-9a-f]++/0x)"
    r"|(?P<heading>Call [Tt]race:|<IRQ>|<NMI>)|(?P<traceless>RIP: 00[23]3:|---\[ end |={20})"
)
_HEADER = r"CPU: \d+ (?:UID: \d+ )?PID: \d+ Comm|task:.{1,20} state:"
_IN_TRACE = r"(?:<TASK>| \? \S+/0x\w+).*\n.*\Z"
_PAGE_FAULT = "BUG: (?:kernel NULL|unable to handle)"
_LONGEST_LINES = 512
_UNFINISHED = rf"{_HEADER}|Call Trace:|RSP: 0018:|Code: "


def is_mixed(before: str, report: str) -> bool:
    """`before` is the text since the last row of the report before.

    A trace is a header that names its CPU, and then rows. On x86 since Linux 5.16, marks enclose
    those. The signs are a header within a header, rows outside a trace, and marks out of turn.
    """
    before, report = plain(before[-_MOST_CHARACTERS:]) + "\n", plain(report)
    starts = [each.start() for each in re.finditer(ANNOUNCEMENT, before)]
    earlier_end = before.rfind("</TASK>", 0, starts[-1] if starts else None)
    has_start = bool(starts)  # A paste may start within a trace.
    has_marks = "<TASK>" in report
    if starts and _cuts_in(before[earlier_end + 1 : starts[-1]], before[starts[-1] :], report):
        return True
    is_in_marks = is_headed = False
    in_header_of: str | None = None
    for mark in re.finditer(_MARKS, before[earlier_end + 1 :] + report):
        kind = mark.lastgroup
        if kind == "opens":
            if is_in_marks:
                return True
            is_in_marks, is_headed, has_start, in_header_of = True, True, True, None
        elif kind == "closes":
            if has_start and not is_in_marks:
                return True
            is_in_marks, is_headed, has_start = False, False, True
        elif kind == "heading":
            is_headed, in_header_of = True, None
        # Other architectures name symbols in a header, and some have no heading to end it.
        elif kind == "traceless" or (kind == "row" and not has_marks):
            in_header_of = None
        elif kind == "stale" and has_marks and has_start and not is_headed:
            return True
        elif kind is not None:
            if in_header_of not in (None, mark["cpu"]):
                return True
            in_header_of = mark["cpu"]
    return False


def _cuts_in(earlier: str, announced: str, report: str) -> bool:
    """Whether the rows after an announcement are those of a trace that began `earlier`.

    That they lack a header is not enough, since people cut those lines out.
    """
    if re.search(_IN_TRACE, earlier[-_LONGEST_LINES:]) and not re.search(_HEADER, announced):
        return True
    up_to_row = announced + report.partition("\n")[0]
    if re.match(_PAGE_FAULT, announced) and not re.search(r"Oops|IP: |Call [Tt]race", up_to_row):
        return True
    header, mark, _ = (announced + report).partition("<TASK>")
    if not mark or re.search(_HEADER, header):
        return False
    lacks_pc = "RSP: 0018:" in header and "0010:" not in header
    return lacks_pc or re.search(_UNFINISHED, earlier) is not None
