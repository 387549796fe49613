"""Python objects in a dump: code, and the values that are simple enough to print."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.process.memory import Process
from callsites.runtimes.cpython import layouts
from callsites.runtimes.cpython.layouts import StructOffsets

_TYPE, _SIZE, _TYPE_NAME, _DIGITS, _BYTES, _STRING_STATE = 8, 16, 24, 24, 32, 32
_LONGEST_NAME, _LONGEST_VALUE, _MOST_DIGITS = 4096, 60, 8
_LONGEST_TABLE, _MOST_LOCALS = 1 << 24, 1024
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class CodeObject(NamedTuple):
    name: str
    qualified_name: str
    file: str
    first_line: int
    first_traceable: int
    line_table: bytes


class Objects:
    def __init__(self, process: Process, layout: StructOffsets) -> None:
        self._process = process
        self._word = process.word
        self._layout = layout
        self._types: dict[int, str] = {}
        self._codes: dict[int, CodeObject] = {}

    def _type_name(self, address: int) -> str:
        kind = self._word(address + _TYPE)
        if kind not in self._types:
            name = self._process.read(self._word(kind + _TYPE_NAME), 100).partition(b"\0")[0]
            self._types[kind] = name.decode("utf-8", "replace")
        return self._types[kind]

    def code(self, address: int) -> CodeObject:
        if address not in self._codes:
            if self._type_name(address) != "code":
                raise DamagedDataError(f"no code object is at {address:#x}")
            texts = (layouts.NAME, layouts.QUALIFIED_NAME, layouts.FILE_NAME)
            name, qualified, file = (self._string(self._word(address + at)) for at in texts)
            self._codes[address] = CodeObject(
                name,
                qualified,
                file,
                self._word(address + self._layout.first_line, 4),
                self._word(address + self._layout.first_traceable, 4),
                self._bytes(self._word(address + layouts.LINE_TABLE), _LONGEST_TABLE),
            )
        return self._codes[address]

    def _bytes(self, address: int, most: int) -> bytes:
        return self._process.read(address + _BYTES, min(self._word(address + _SIZE), most))

    def _string(self, address: int, most: int = _LONGEST_NAME) -> str:
        state, length = self._word(address + _STRING_STATE, 1), self._word(address + _SIZE)
        width, is_compact, is_ascii = state >> 2 & 7, state >> 5 & 1, state >> 6 & 1
        if width not in _ENCODINGS or not is_compact:
            raise DamagedDataError(f"no plain string is at {address:#x}")
        header = self._layout.ascii_header + (
            0 if is_ascii else 24 if self._layout.minor == 11 else 16
        )
        data = self._process.read(address + header, min(length, most) * width)
        return data.decode(_ENCODINGS[width], "replace")

    def locals_of(self, frame: int, code: int) -> Iterator[tuple[str, str]]:
        """Those that are bound."""
        names = self._word(code + layouts.LOCAL_NAMES)
        items = names + (
            32 if self._layout.minor >= 14 else 24
        )  # A tuple keeps its hash from then.
        for n in range(min(self._word(names + _SIZE), _MOST_LOCALS)):
            value = self._word(frame + self._layout.locals + 8 * n) & ~1
            try:
                value = (
                    self._word(value + _SIZE)
                    if value and self._type_name(value) == "cell"
                    else value
                )
                text = value and self._text(value)
            except DamagedDataError:
                text = "<unavailable>"
            if text:
                yield self._string(self._word(items + 8 * n)), text

    def _text(self, address: int) -> str:
        kind = self._type_name(address)
        if kind == "NoneType":
            return "None"
        if kind == "float":
            return repr(struct.unpack("<d", self._word(address + _SIZE).to_bytes(8, "little"))[0])
        if kind in ("str", "bytes"):
            read = self._string if kind == "str" else self._bytes
            is_cut = self._word(address + _SIZE) > _LONGEST_VALUE
            return repr(read(address, _LONGEST_VALUE)) + "..." * is_cut
        number = self._integer(address) if kind in ("int", "bool") else None
        if number is not None:
            return repr(bool(number) if kind == "bool" else number)
        return f"<{kind} at {address:#x}>"

    def _integer(self, address: int) -> int | None:
        size = self._word(address + _SIZE)
        if self._layout.minor == 11:
            is_negative = size >= 1 << 63
            count = (1 << 64) - size if is_negative else size
        else:
            is_negative, count = size & 3 == 2, size >> 3
        if count > _MOST_DIGITS:
            return None
        value = sum(self._word(address + _DIGITS + 4 * n, 4) << 30 * n for n in range(count))
        return -value if is_negative else value


def line_at(code: CodeObject, instruction: int) -> int | None:
    """Each entry of the table starts with a byte that has its top bit set."""
    line, table = code.first_line, code.line_table
    for at, first in enumerate(table):
        if first & 0x80:
            form = first >> 3 & 15
            if form in (13, 14):
                line += _signed(table[at + 1 : at + 7])
            elif 10 <= form <= 12:
                line += form - 10
            instruction -= (first & 7) + 1
            if instruction < 0:
                return None if form == 15 else line
    return None


def _signed(data: bytes) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 63) << 6 * position
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
