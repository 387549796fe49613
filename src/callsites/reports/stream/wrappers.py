"""The records in which loggers wrap a program's lines: a JSON string, or one long line."""

import json
import re
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import count, pairwise
from typing import NamedTuple

from callsites.reports.text.scanning import first_sign

# Most logs need few of these, so none is compiled before its first use.
_STRING = r'"((?:[^"\\]++|\\.)*+)"'
_DOCKER = r'"log": ?"((?:[^"\\]++|\\.)*+)"'
_JOURNAL = r'"MESSAGE": ?"((?:[^"\\]++|\\.)*+)"'
_JSON_ESCAPE = r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u\w{4}|\\."
_ESCAPED_LINE = r"(?=.)((?:[^\\]++|\\[^n])*+)(\\n)?"
_INNER_BREAK = r"(?s)[\r\n](?=.)"
# Android pads the numbers of frames to three digits in a very deep stack.
_SYSLOG_BREAK = r"#012(?! +pc )"
_SYSLOG_CONTROLS = {"#011": "\t", "#015": "\r", "#033": "\x1b"}
_SYSLOG_CONTROL = rf"(?:{'|'.join(_SYSLOG_CONTROLS)})(?! +pc )"
_SEASTAR_HEADING = "Backtrace: "
_SEASTAR_ROW = r" (?:[^\s+]++\+)*+0x[0-9a-f]++(?: \[(?:likely )?tail call\])?(?!\S)"
_MARK = r"(?: \[(?:likely )?tail call\])?"
_APPLE_ROW = rf"0x[0-9a-f]{{5,16}}{_MARK}"
_APPLE_ROWS = rf"(\s*\()({_APPLE_ROW}(?: {_APPLE_ROW}){{2,}}+)(\)\s*)"
WRAPPER_SIGNS = {'"log":': _DOCKER, "#012": _SYSLOG_BREAK, "(0x": r"\(0x\w++ 0x"}
"""The patterns that show a wrapper, by the texts with which they start."""


class WrappedLine(NamedTuple):
    """A line inside a record. Its `original` is `before`, the escaped line, and `after`."""

    text: str
    original: str
    before: str
    after: str
    escape: Callable[[str], str]
    line_break: str | None
    """What parts the lines of its record. None if each line has a record of its own."""

    def changed_to(self, text: str) -> str:
        if text == self.text:
            return self.original
        return self.before + self.escape(text.removesuffix("\n")) + self.after

    def beside(self, text: str) -> str:
        """A new line, to go before this one."""
        if self.line_break is None:
            return self.changed_to(text).removesuffix("\n") + "\n"
        return self.escape(text.removesuffix("\n")) + self.line_break


def may_hold_wrappers(text: str, shown: set[str], has_signs: bool) -> bool:
    """`shown` has the starts of `WRAPPER_SIGNS` that occur. `has_signs` is about stacks."""
    if has_signs and (_SEASTAR_HEADING in text or '{"' in text):
        return True
    return any(re.search(WRAPPER_SIGNS[start], text) for start in shown & WRAPPER_SIGNS.keys())


def unwrap(record: str) -> list[WrappedLine] | None:
    """The lines in one line of a log, or None if it wraps none."""
    if '{"' in record and record.rstrip().endswith("}"):
        return _from_json(record)
    if "#012" in record and re.search(_SYSLOG_BREAK, record):
        return _from_syslog(record)
    if "(0x" in record and (rows := re.fullmatch(_APPLE_ROWS, record)):
        return _from_apple(rows)
    return _from_seastar(record) if _SEASTAR_HEADING in record else None


def _from_json(record: str) -> list[WrappedLine] | None:
    """Docker's `log`, or any string that holds a row, or else the journal's `MESSAGE`."""
    string = re.search(_DOCKER, record)
    if string is None and (sign := first_sign(record)):
        strings = list(re.compile(_STRING).finditer(record, record.index('{"')))
        string = next((s for s in strings if s.start() < sign < s.end()), None)
        if string is not None and "\\n" not in string[1].removesuffix("\\n"):
            members = _array_around(string, strings)
            if len(members) > 1:
                ends = [record[one.end(1) : other.start(1)] for one, other in pairwise(members)]
                escaped = list(zip([each[1] for each in members], [*ends, ""], strict=True))
                return _json_lines(
                    record, members[0].start(1), members[-1].end(1), escaped, ends[0]
                )
    string = string or re.search(_JOURNAL, record)
    if string is None:
        return None
    escaped = re.findall(_ESCAPED_LINE, string[1]) or [("", "")]
    return _json_lines(record, string.start(1), string.end(1), escaped, "\\n")


def _array_around(string: re.Match[str], strings: list[re.Match[str]]) -> list[re.Match[str]]:
    """The members of the array that holds a string. Empty unless all of them are strings."""
    record, run = string.string, [strings[0]]
    for each in strings[1:]:
        if record[run[-1].end() : each.start()].strip() == ",":
            run.append(each)
        elif string in run:
            break
        else:
            run = [each]
    is_opened = record[: run[0].start()].rstrip().endswith("[")
    return run if is_opened and record[run[-1].end() :].lstrip().startswith("]") else []


def _json_lines(
    record: str, start: int, end: int, escaped: list[tuple[str, str]], line_break: str
) -> list[WrappedLine] | None:
    escape = partial(_escape_json, record[start:end])
    try:
        return _lines(record[:start], escaped, record[end:], _unescape_json, escape, line_break)
    except ValueError:
        return None


def _from_syslog(record: str) -> list[WrappedLine]:
    body = record.rstrip("\r\n")
    *inner, last = re.split(_SYSLOG_BREAK, body)
    escaped = [*((line, "#012") for line in inner), (last, "")]
    return _lines("", escaped, record[len(body) :], _unescape_syslog, _escape_syslog, "#012")


def _from_seastar(record: str) -> list[WrappedLine] | None:
    """Its reports of stalls have all the addresses on one line."""
    start = record.index(_SEASTAR_HEADING) + len(_SEASTAR_HEADING) - 1
    rows = re.compile(f"(?:{_SEASTAR_ROW})++").match(record, start)
    if rows is None:
        return None
    parts = [record[:start], *re.findall(_SEASTAR_ROW, rows[0])]
    return _lines("", [(part, "") for part in parts], record[rows.end() :], str, str, "")


def _from_apple(line: re.Match[str]) -> list[WrappedLine]:
    """Before symbolication, a Last Exception Backtrace is a list of addresses on one line."""
    *inner, last = re.findall(_APPLE_ROW, line[2])
    numbers = count()

    def as_row(item: str) -> str:
        address, space, mark = item.partition(" ")
        return f"{next(numbers):<3} ??? {int(address, 16):#018x} {address} + 0{space}{mark}"

    escaped = [*((item, " ") for item in inner), (last, "")]
    return _lines(line[1], escaped, line[3], as_row, _as_apple_item, " ")


def _as_apple_item(row: str) -> str:
    """A row that was there keeps the spelling of its address, and a new one has none."""
    parts = re.search(rf" (0x\w{{16}}) (?:(0x\w+) \+ 0|.*?)({_MARK})$", row)
    assert parts is not None
    return (parts[2] or hex(int(parts[1], 16))) + parts[3]


def _lines(
    before: str,
    escaped: list[tuple[str, str]],
    after: str,
    unescape: Callable[[str], str],
    escape: Callable[[str], str],
    line_break: str,
) -> list[WrappedLine]:
    """`escaped` has each line with what ends it. `before` and `after` are the record's own."""
    lines = []
    for number, (line, end) in enumerate(escaped, 1):
        start, end = before if number == 1 else "", end + after if number == len(escaped) else end
        # A carriage return inside the line would make two lines of it.
        text = re.sub(_INNER_BREAK, " ", unescape(line)).removesuffix("\n") + "\n"
        parting = line_break if len(escaped) > 1 else None
        lines.append(WrappedLine(text, start + line + end, start, end, escape, parting))
    return lines


def _unescape_json(line: str) -> str:
    if "\\" not in line:
        return line
    text: str = json.loads(f'"{line}"')
    return text.encode(errors="replace").decode()


def _escape_json(model: str, line: str) -> str:
    """Loggers differ in what they escape, and how, so each character is written as in the model."""
    spellings = _spellings(model)
    return "".join(spellings.get(c) or json.dumps(c, ensure_ascii=False)[1:-1] for c in line)


@lru_cache(maxsize=1)
def _spellings(model: str) -> dict[str, str]:
    return {json.loads(f'"{each}"'): each for each in set(re.findall(_JSON_ESCAPE, model))}


def _unescape_syslog(line: str) -> str:
    return re.sub(_SYSLOG_CONTROL, lambda code: _SYSLOG_CONTROLS[code[0]], line)


def _escape_syslog(line: str) -> str:
    return line.translate({ord(control): code for code, control in _SYSLOG_CONTROLS.items()})
