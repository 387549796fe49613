"""What glibc's `backtrace_symbols` gives: `program(symbol+0x1a) [0x55d0c3a01190]`."""

import re
from collections import Counter, defaultdict

from callsites.model.report import Addition
from callsites.reports.text.dialect import (
    ADDRESS,
    HEX,
    SPACE,
    Dialect,
    Role,
    Row,
    Sign,
    from_hex,
    mark_of,
    named,
    returning,
    role_of,
)

_AFTER_MODULE = rf"(?:\((?:(?P<symbol>[^\s()+]*)\+(?P<offset>{ADDRESS}|0))?\)(?P<space> ?))?"
_ADDRESS = rf"\[(?P<address>{ADDRESS})\](?: .* \[(?:likely )?tail call\])?$"
_WORD = re.compile(r"\S+")
_ROW_WITH_SPACES = rf"(?P<module>.+?){_AFTER_MODULE}{_ADDRESS}"
# The end of a tag or a quote, or a heading's punctuation before a path.
_TOUCHING_TEXT = r"""[^/]*[:=,;|\[\]](?=\.{0,2}/)|.*[>"'](?=.)"""
_MOST_CANDIDATES = 64


class Glibc(Dialect):
    # A process's title may end in a bracket, or in a space.
    ROW = (
        rf"(?<!\S)(?:(?P<module>(?:\S{{0,80}}?[\[\]])??[^\s()\[\]]++|\S{{0,80}}?[)\]]|(?=\(\+))"
        rf"{_AFTER_MODULE}|^){_ADDRESS}"
    )
    START = r"(?<!\S)\S"
    STARTS_AT_PC = False
    PATIENCE = 0
    MAY_NAME_PROGRAM_BY_TITLE = True
    LOOSENESS = 4
    # In a JSON log, a backslash or a quote ends the row.
    SIGNS = (Sign("[0x", rf"(?<![^)\r\n] \[0x){HEX}++\]{SPACE}*+(?![^\r\n\\\x22])"),)

    def reconsider(self, rows: list[re.Match[str]]) -> list[re.Match[str]]:
        return _without_touching_text(self._with_whole_names(rows))

    def _with_whole_names(self, rows: list[re.Match[str]]) -> list[re.Match[str]]:
        """A title or a path may have spaces. A log's prefix is as many words as all rows have."""
        words = [[*_WORD.finditer(row.string, 0, row.start())] for row in rows]
        shared = min(map(len, words))
        with_spaces = re.compile(_ROW_WITH_SPACES)
        longer = [
            with_spaces.match(row.string, own[shared].start()) if own[shared:] else row
            for row, own in zip(rows, words, strict=True)
        ]
        # Words that only some of a module's rows have, such as a heading, are no part of its name.
        names: defaultdict[str, set[str | None]] = defaultdict(set)
        for row, long in zip(rows, longer, strict=True):
            names[row["module"]].add(long and long["module"])
        return [
            long if long and len(names[row["module"]]) == 1 and not _is_heading(long) else row
            for row, long in zip(rows, longer, strict=True)
        ]

    def read(self, row: re.Match[str]) -> Row:
        address, offset = int(row["address"], 16), from_hex(row["offset"])
        role = role_of(row)
        name = row.string[row.end("address") + 1 :] if role is Role.SYNTHETIC else row["symbol"]
        module = row["module"] or ("?" if row["offset"] else None)
        found = Row(address, named(name), role, module, module_label=row["module"])
        if row["symbol"]:
            return found._replace(symbol_offset=offset)
        # Without an offset, the program ran at the addresses in its file.
        return found._replace(file_address=address if offset is None else offset)

    def write(self, frame: Addition, beside: re.Match[str]) -> list[str]:
        place = f"{frame.module.path}(+{frame.file_address + frame.size:#x}){beside['space'] or ''}"
        return [f"{place}[{returning(frame):#x}] {frame.name}{mark_of(frame)}"]


def _without_touching_text(rows: list[re.Match[str]]) -> list[re.Match[str]]:
    """Text such as `<system-err>` or `1,"` may touch a row, and is no part of its module's name."""
    with_spaces = re.compile(_ROW_WITH_SPACES)
    counts = Counter(row["module"] for row in rows if row["module"])
    modules = [module for module, _ in counts.most_common(_MOST_CANDIDATES)]
    found = []
    for row in rows:
        whole = with_spaces.match(row.string, row.start()) if counts[row["module"]] == 1 else None
        size = _touching_size(whole["module"], modules) if whole else 0
        found.append((size and with_spaces.match(row.string, row.start() + size)) or row)
    return found


def _touching_size(name: str, modules: list[str]) -> int:
    """How much of a name that only one row has is other text. The other rows' names tell best."""
    for module in modules:
        text = name.removesuffix(module)
        if text != name and re.search(r"[^\w/.+@ -]$", text):
            return len(text)
    touching = re.match(_TOUCHING_TEXT, name)
    return touching.end() if touching else 0


def _is_heading(row: re.Match[str]) -> bool:
    """Whether the words before a library's whole path were taken for part of it."""
    return re.search(r" /\S+\.so[.\d]*$", row["module"] or "") is not None
