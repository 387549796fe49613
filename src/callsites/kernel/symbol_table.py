"""Bulk decoding of a kernel's ELF symbols and of its exports."""

import re
from array import array
from typing import Final, final

from librt.strings import BytesWriter
from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.objects.cursor import Cursor, string_at
from callsites.objects.symbols import STT_FUNC, STT_NOTYPE, ElfSymbolRows, Symbol

# The symbols that the kernel leaves out of its own table, so that they end no function's size.
_UNLISTED_STARTS: Final = (
    "$",
    ".L",
    "__efistub_",
    "__pi_$",
    "__pi_.L",
    "__kvm_nvhe_$",
    "__kvm_nvhe_.L",
)
_UNLISTED_ENDS: Final = ("_veneer", "_from_arm", "_from_thumb")
_MARKER: Final = r"text(?:_start|_end)?$|^__(?:start|stop|end)_"

LANDMARKS: Final = [
    "linux_banner",
    "__start___jump_table",
    "__stop___jump_table",
    "__start_mcount_loc",
    "__stop_mcount_loc",
]
"""The symbols of data that we need."""


@final
class SymbolTable:
    """The symbols that a kernel's traces may name, and the addresses of the `LANDMARKS`."""

    def __init__(self, symbols: list[Symbol], landmarks: list[int]) -> None:
        self.symbols = symbols
        self.landmarks = landmarks

    def functions(self) -> list[Symbol]:
        """Without the padding before functions, which would seem to run into them."""
        bounds = {each.name: each.address for each in self.symbols if each.is_label}
        start, end = bounds.get("__entry_text_start", 0), bounds.get("__entry_text_end", 0)
        functions: list[Symbol] = []
        for symbol in self.symbols:
            if not symbol.is_label:
                if not (symbol.name.startswith("__pfx_") or symbol.name.startswith("__cfi_")):
                    functions.append(symbol)
            elif re.search(_MARKER, symbol.name):
                continue
            elif start <= symbol.address < end:
                # Traces name the labels of the code that enters the kernel, and nothing calls that.
                functions.append(Symbol(symbol.name, symbol.address, 0, symbol.is_global))
            elif symbol.is_global:
                functions.append(symbol)
        return functions

    def flattened(self) -> list[bytes]:
        """By address: the addresses, where each name starts, and the names. Then the landmarks."""
        symbols = sorted(self.symbols, key=_address_of)
        names, name_starts = BytesWriter(), vec[i64]([0])
        for symbol in symbols:
            names.append(0)
            names.write(symbol.name.encode())
            name_starts = append(name_starts, len(names))
        names.append(0)
        return [
            array("Q", [symbol.address for symbol in symbols]).tobytes(),
            bytes(memoryview(name_starts)),
            names.getvalue(),
            array("Q", self.landmarks).tobytes(),
        ]


def _address_of(symbol: Symbol) -> int:
    return symbol.address


def read_symbol_table(row: ElfSymbolRows, code: set[int], has_thumb_bits: bool) -> SymbolTable:
    """`code` has the numbers of the sections that hold code."""
    symbols: list[Symbol] = []
    landmarks = [0] * len(LANDMARKS)
    while row.advance():
        if row.section in code:
            symbol = row.symbol(has_thumb_bits)
            symbol.is_interposable = False
            # Assembly that is not called as C is has a size, but no type.
            symbol.is_label = row.kind != STT_FUNC and not (row.kind == STT_NOTYPE and symbol.size)
            if _is_listed(symbol.name):
                symbols.append(symbol)
        elif row.is_global and (name := row.name()) in LANDMARKS:
            landmarks[LANDMARKS.index(name)] = row.address
    return SymbolTable(symbols, landmarks)


def _is_listed(name: str) -> bool:
    if name in ("", "L0") or name.startswith(_UNLISTED_STARTS) or name.endswith(_UNLISTED_ENDS):
        return False
    return not (name.startswith("__A") and "Thunk_" in name)


def read_exports(
    rows: Cursor, table: range, word: int, names: bytes, names_start: int
) -> list[Symbol] | None:
    """Those of one table. None if no layout makes every entry point to a name."""
    start, size = table.start, len(table)
    # Newer kernels give the address and the name as distances, and some a namespace after them.
    for stride, is_relative in [(12, True), (8, True), (2 * word, False)]:
        exports: list[Symbol] = []
        for at in range(0, size - size % stride, stride):
            rows.seek(at)
            if is_relative:
                address = start + at + _signed(rows.u32())
                name_at = start + at + 4 + _signed(rows.u32()) - names_start
            else:
                address, name_at = rows.unsigned(word), rows.unsigned(word) - names_start
            if not 0 <= name_at < len(names):
                break
            exports.append(Symbol(string_at(names, name_at), address, 0, True))
        if len(exports) * stride == size:
            return exports
    return None


def _signed(word: int) -> int:
    return (word ^ 1 << 31) - (1 << 31)
