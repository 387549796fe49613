"""Method names. dnfile finds the metadata's tables, and only the rows asked for are read."""

from bisect import bisect_right
from functools import cached_property
from importlib.util import find_spec

from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.readytorun.tables import MEMBER_REF

NO_NAMES = "methods go by their tokens; install callsites with its extra `dotnet` for names"
_TABLES = ("TypeDef", "TypeRef", "MethodDef", "MemberRef", "NestedClass")


def has_names() -> bool:
    return find_spec("dnfile") is not None


class Names:
    def __init__(self, image: bytes) -> None:
        self._image = image
        self._tables: dict[str, tuple[int, int, int]] = {}
        self._types: dict[int, str] = {}
        self._methods: dict[int, str] = {}
        if has_names():
            self._find_tables()

    def _find_tables(self) -> None:
        import logging

        import dnfile

        logging.getLogger("dnfile").setLevel(logging.CRITICAL)
        try:
            file = dnfile.dnPE(data=self._image, fast_load=True, clr_lazy_load=True)
            file.parse_data_directories(directories=[14])
            tables, strings = file.net.mdtables, file.net.strings
            self._strings: int = strings.file_offset
            self._string_size: int = tables.strings_offset_size
            self._blob_size: int = tables.blobs_offset_size
            found = {name: getattr(tables, name) for name in _TABLES}
        except Exception as error:  # It raises whatever damage happens to cause.
            raise DamagedDataError("its metadata cannot be read") from error
        self._tables = {n: (t.file_offset, t.row_size, t.num_rows) for n, t in found.items() if t}

    def _row(self, table: str, number: int) -> bytes:
        start, size, count = self._tables.get(table, (0, 0, 0))
        return (
            self._image[start + (number - 1) * size : start + number * size]
            if 0 < number <= count
            else b""
        )

    def _rows(self, table: str) -> list[bytes]:
        start, size, count = self._tables.get(table, (0, 1, 0))
        return [
            self._row(table, n + 1) for n in range(min(count, (len(self._image) - start) // size))
        ]

    def _text(self, row: bytes, at: int) -> str:
        start = self._strings + int.from_bytes(row[at : at + self._string_size], "little")
        end = self._image.find(b"\0", start, start + 1024)
        return self._image[start : max(start, end)].decode("utf-8", "replace")

    def _full_name(self, row: bytes, at: int) -> str:
        return ".".join(
            filter(None, (self._text(row, at + self._string_size), self._text(row, at)))
        )

    @cached_property
    def _first_methods(self) -> list[int]:
        width = 2 if self._tables["MethodDef"][2] < 1 << 16 else 4
        return [_number(row[-width:]) for row in self._rows("TypeDef")]

    @cached_property
    def _outer_types(self) -> dict[int, int]:
        rows = self._rows("NestedClass")
        return {_number(row[: len(row) // 2]): _number(row[len(row) // 2 :]) for row in rows}

    def _type(self, number: int, depth: int = 0) -> str:
        if number not in self._types:
            outer = self._outer_types.get(number) if depth < limits.REFERENCE_DEPTH else None
            name = self._full_name(self._row("TypeDef", number), 4)
            self._types[number] = f"{self._type(outer, depth + 1)}+{name}" if outer else name
        return self._types[number]

    def method(self, token: int) -> str:
        """The instances of a generic method share a token."""
        if token not in self._methods:
            self._methods[token] = self._method(token)
        return self._methods[token]

    def _method(self, token: int) -> str:
        number = token & 0xFFFFFF
        row = self._row("MemberRef" if token >= MEMBER_REF else "MethodDef", number)
        if not row:
            return f"method {token:#010x}"
        if token < MEMBER_REF:
            return f"{self._type(bisect_right(self._first_methods, number))}.{self._text(row, 8)}"
        name_at = len(row) - self._blob_size - self._string_size
        parent = _number(row[:name_at])
        owner = self._row("TypeRef", parent >> 3) if parent & 7 == 1 else b""
        prefix = f"{self._full_name(owner, len(owner) - 2 * self._string_size)}." if owner else ""
        return prefix + self._text(row, name_at)


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")
