"""Strings in a process's memory, and the names of the places to which its pointers lead."""

import struct
from functools import partial

from callsites.index.names import function_name
from callsites.model import limits
from callsites.model.addresses import RuntimeAddress
from callsites.objects.base import ObjectFile
from callsites.objects.cursor import string_at
from callsites.process.address_space import LoadedModule
from callsites.process.memory import Process

_STT_OBJECT = 1


def text_at(process: Process, address: int) -> str | None:
    """The C string there, which may be the process's private data."""
    return _decoded(process.read(address, limits.STRING_BYTES))


def constant_text(process: Process, address: int) -> str | None:
    """The C string there, read from a module's file, so that it cannot be the process's data."""
    module = process.space.module_at(address)
    if module is None or module.index is None:
        return None
    in_file = module.to_file(RuntimeAddress(address))
    if not module.index.is_constant(in_file):
        return None
    return _decoded(module.index.binary.read(in_file, limits.STRING_BYTES))


def _decoded(data: bytes) -> str | None:
    text, end, _ = data.partition(b"\0")
    return text.decode(errors="backslashreplace") + ("" if end else "...") if data else None


def is_in_constants(module: LoadedModule, text: str) -> bool:
    """Whether a string of the module's file ends with this text."""
    if module.index is None:
        return False
    file, wanted = module.index.binary.main, text.encode() + b"\0"
    sections = (s for s in file.sections if s.name.startswith((".rodata", "__cstring")))
    return any(wanted in file.read(section.address, section.size) for section in sections)


def name_at(process: Process, address: int) -> str | None:
    """The function that starts at an address, or the global variable that holds it."""
    module = process.space.module_at(address)
    if module is None or module.index is None:
        return None
    index, in_file = module.index, module.to_file(RuntimeAddress(address))
    if process.is_code(address):
        function = index.functions.at(in_file)
        is_entry = function is not None and function.entry == in_file
        return index.describe(in_file)[-1].function if is_entry else None
    if name_at not in index.memos:
        index.memos[name_at] = {}
    names: dict[int, str | None] = index.memos[name_at]
    if in_file not in names:
        files = filter(None, [index.binary.files.debug, index.binary.main])
        reads = (partial(_variable_at, file, in_file) for file in files)
        found = (index.binary.unless_damaged("its symbols", read, None) for read in reads)
        names[in_file] = next(filter(None, found), None)
    return names[in_file]


def _variable_at(file: ObjectFile, address: int) -> str | None:
    if file.format != "elf" or file.big_endian:
        return None
    is_wide = file.address_size == 8
    row = struct.Struct("<IB3xQQ" if is_wide else "<IIIB3x")
    table, names = (".symtab", ".strtab") if file.has_section(".symtab") else (".dynsym", ".dynstr")
    data = file.section_data(table)
    for name, *fields in row.iter_unpack(data[: len(data) - len(data) % row.size]):
        info, start, size = fields if is_wide else (fields[2], fields[0], fields[1])
        if start <= address < start + size and info & 0xF == _STT_OBJECT:
            variable = function_name(string_at(file.section_data(names), name).partition("@")[0])
            return variable if address == start else f"{variable}+{address - start}"
    return None
