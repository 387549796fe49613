"""Function symbols, and the bulk decoding of ELF's symbol and relocation tables."""

from typing import Final, final

from callsites.objects.cursor import Cursor, string_at

STT_NOTYPE: Final = 0
STT_FUNC: Final = 2
_STT_FILE: Final = 4
_STT_GNU_IFUNC: Final = 10
_STB_LOCAL: Final = 0
_STV_DEFAULT: Final = 0
_SHN_UNDEF: Final = 0


@final
class Symbol:
    """A name for some code."""

    def __init__(self, name: str, address: int, size: int, is_global: bool) -> None:
        self.name = name
        self.address = address
        self.size = size
        """Zero if the table does not say."""
        self.is_global = is_global
        self.is_interposable = False
        """Another module's definition may be used in its place."""
        self.is_resolver = False
        self.is_label = False
        """It has no type, so it may as well mark a place inside a function."""
        self.source_file = 0
        """Equal for the local symbols of one object file."""
        self.index = 0
        self.version: str | None = None


def elf_symbol_size(address_size: int) -> int:
    return 24 if address_size == 8 else 16


@final
class ElfSymbolRows:
    """Steps through a table of ELF symbols. Its fields are those of the current row."""

    def __init__(self, table: bytes, names: bytes, address_size: int, big_endian: bool) -> None:
        self._cursor = Cursor(table, 0, big_endian)
        self._names = names
        self._is_wide = address_size == 8
        self._count = len(table) // elf_symbol_size(address_size)
        self._index = -1
        self._source_file = self._name = self._other = self._size = 0
        self.kind = self.section = self.address = 0
        self.is_global = False

    def advance(self) -> bool:
        """False at the table's end."""
        self._index += 1
        if self._index >= self._count:
            return False
        cursor = self._cursor
        self._name = cursor.u32()
        if self._is_wide:
            info, self._other, self.section = cursor.u8(), cursor.u8(), cursor.u16()
            self.address, self._size = cursor.u64(), cursor.u64()
        else:
            self.address, self._size = cursor.u32(), cursor.u32()
            info, self._other, self.section = cursor.u8(), cursor.u8(), cursor.u16()
        self.kind, self.is_global = info & 0xF, info >> 4 != _STB_LOCAL
        if self.kind == _STT_FILE:
            self._source_file = self._index
        return True

    def name(self) -> str:
        return string_at(self._names, self._name)

    def is_named(self, name: bytes) -> bool:
        """`name` ends in its zero."""
        return self._names.startswith(name, self._name)

    def symbol(self, has_thumb_bit: bool) -> Symbol:
        address = self.address & ~1 if has_thumb_bit else self.address
        symbol = Symbol(self.name(), address, self._size, self.is_global)
        symbol.is_interposable = self.is_global and self._other & 3 == _STV_DEFAULT
        symbol.is_resolver = self.kind == _STT_GNU_IFUNC
        symbol.source_file = 0 if self.is_global else self._source_file
        symbol.index = self._index
        return symbol


def read_elf_symbols(
    table: bytes, names: bytes, address_size: int, big_endian: bool, has_thumb_bits: bool
) -> list[Symbol]:
    """The defined symbols of a table that may name code."""
    symbols: list[Symbol] = []
    row = ElfSymbolRows(table, names, address_size, big_endian)
    while row.advance():
        is_label = row.kind == STT_NOTYPE and row.is_global
        # glibc's start-up code for arm64 has this function inside `_start`, and gives it no type.
        is_function = row.kind in (STT_FUNC, _STT_GNU_IFUNC) or (
            row.kind == STT_NOTYPE and row.is_named(b"__wrap_main\0")
        )
        if row.section != _SHN_UNDEF and (is_function or is_label):
            symbol = row.symbol(has_thumb_bits)
            symbol.is_label = is_label
            symbols.append(symbol)
    return symbols


def rows_in_gnu_hash(table: bytes, name: bytes, address_size: int, big_endian: bool) -> list[int]:
    """The indexes of the dynamic symbols that may have a name, as the loader finds them."""
    wanted = 5381
    for byte in name:
        wanted = (wanted * 33 + byte) & 0xFFFFFFFF
    cursor = Cursor(table, 0, big_endian)
    bucket_count, first_row, filter_words = cursor.u32(), cursor.u32(), cursor.u32()
    if not bucket_count:
        return []
    buckets = 16 + filter_words * address_size
    cursor.seek(buckets + 4 * (wanted % bucket_count))
    row = cursor.u32()
    if not row or row < first_row:
        return []
    cursor.seek(buckets + 4 * (bucket_count + row - first_row))
    rows: list[int] = []
    while True:
        found = cursor.u32()
        if found | 1 == wanted | 1:
            rows.append(row)
        if found & 1:  # The chain's last.
            return rows
        row += 1


@final
class RelocationIndex:
    """Finds the entry of a table that relocates an address.

    Linkers sort the relative entries, which come first and are nearly all, so those need no index.
    """

    def __init__(self, table: bytes, entry_size: int, address_size: int, big_endian: bool) -> None:
        self._cursor = Cursor(table, 0, big_endian)
        self._entry_size = entry_size
        self._address_size = address_size
        count, sorted_count, last = len(table) // entry_size, 0, 0
        while sorted_count < count and (place := self._place(sorted_count)) >= last:
            sorted_count, last = sorted_count + 1, place
        self._sorted_count = sorted_count
        self._others = {self._place(number): number for number in range(sorted_count, count)}

    def _place(self, number: int) -> int:
        self._cursor.seek(number * self._entry_size)
        return self._cursor.unsigned(self._address_size)

    def offset_of(self, address: int) -> int | None:
        """That of the last such entry."""
        number = self._others.get(address)
        if number is not None:
            return number * self._entry_size
        low, high = 0, self._sorted_count
        while low < high:
            middle = (low + high) // 2
            if self._place(middle) <= address:
                low = middle + 1
            else:
                high = middle
        return (low - 1) * self._entry_size if low and self._place(low - 1) == address else None


def by_name(symbols: list[Symbol]) -> dict[str, list[Symbol]]:
    named: dict[str, list[Symbol]] = {}
    for symbol in symbols:
        named.setdefault(symbol.name, []).append(symbol)
    return named
