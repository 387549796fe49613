"""Function symbols, and the bulk decoding of ELF's symbol and relocation tables."""

from typing import Final, final

from callsites.objects.cursor import Cursor, string_at

_STT_NOTYPE: Final = 0
_STT_FUNC: Final = 2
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


def read_elf_symbols(
    table: bytes, names: bytes, address_size: int, big_endian: bool, has_thumb_bits: bool
) -> list[Symbol]:
    """The defined symbols of a table that may name code."""
    symbols: list[Symbol] = []
    cursor = Cursor(table, 0, big_endian)
    source_file = 0
    for index in range(len(table) // elf_symbol_size(address_size)):
        name = cursor.u32()
        if address_size == 8:
            info, other, section = cursor.u8(), cursor.u8(), cursor.u16()
            address, size = cursor.u64(), cursor.u64()
        else:
            address, size = cursor.u32(), cursor.u32()
            info, other, section = cursor.u8(), cursor.u8(), cursor.u16()
        kind, binding = info & 0xF, info >> 4
        is_global = binding != _STB_LOCAL
        is_label = kind == _STT_NOTYPE and is_global
        # glibc's start-up code for arm64 has this function inside `_start`, and gives it no type.
        if kind == _STT_NOTYPE and names.startswith(b"__wrap_main\0", name):
            kind = _STT_FUNC
        if kind == _STT_FILE:
            source_file = index
        elif section != _SHN_UNDEF and (kind in (_STT_FUNC, _STT_GNU_IFUNC) or is_label):
            symbol = Symbol(string_at(names, name), address & ~int(has_thumb_bits), size, is_global)
            symbol.is_interposable = is_global and other & 3 == _STV_DEFAULT
            symbol.is_resolver = kind == _STT_GNU_IFUNC
            symbol.is_label = is_label
            symbol.source_file = 0 if is_global else source_file
            symbol.index = index
            symbols.append(symbol)
    return symbols


def index_elf_relocations(
    table: bytes, entry_size: int, address_size: int, big_endian: bool
) -> dict[int, int]:
    """For each address that a table relocates, the offset of its entry."""
    cursor = Cursor(table, 0, big_endian)
    offsets: dict[int, int] = {}
    for index in range(len(table) // entry_size):
        cursor.seek(index * entry_size)
        offsets[cursor.unsigned(address_size)] = index * entry_size
    return offsets


def by_name(symbols: list[Symbol]) -> dict[str, list[Symbol]]:
    named: dict[str, list[Symbol]] = {}
    for symbol in symbols:
        named.setdefault(symbol.name, []).append(symbol)
    return named
