"""Writes a small x86-64 executable whose DWARF says exactly what a test wants.

An attribute's form follows from its value, unless the value is a `(form, bytes)` pair.
"""

import struct

from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_FORM, ENUM_DW_TAG

TEXT = 0x1000
ADDRESSES = {"low_pc", "call_pc", "call_return_pc"}


class Die:
    def __init__(self, tag, *children, **attributes):
        self.tag, self.children, self.attributes = tag, children, attributes
        self.offset = 0


def uleb(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + uleb(number >> 7)


def _stored(name, value):
    if isinstance(value, tuple):
        return value
    if isinstance(value, Die):
        return "ref4", struct.pack("<I", value.offset)
    if isinstance(value, bytes):
        return "exprloc", uleb(len(value)) + value
    if isinstance(value, str):
        return "string", value.encode() + b"\0"
    if value is True:
        return "flag_present", b""
    return "addr" if name in ADDRESSES else "data8", struct.pack("<Q", value)


def _dwarf(root):
    info, abbreviations = bytearray(12), []

    def write(die):
        die.offset = len(info)
        info.extend(uleb(len(abbreviations) + 1))
        shape = uleb(len(abbreviations) + 1) + uleb(ENUM_DW_TAG[f"DW_TAG_{die.tag}"])
        shape += bytes([bool(die.children)])
        for name, value in die.attributes.items():
            if value is not None:
                form, data = _stored(name, value)
                shape += uleb(ENUM_DW_AT[f"DW_AT_{name}"]) + uleb(ENUM_DW_FORM[f"DW_FORM_{form}"])
                info.extend(data)
        abbreviations.append(shape + b"\0\0")
        for child in die.children:
            write(child)
        info.extend(b"\0" * bool(die.children))

    write(root)
    struct.pack_into("<IHBBI", info, 0, len(info) - 4, 5, 1, 8, 0)
    return bytes(info), b"".join(abbreviations) + b"\0"


def write_elf(path, code, functions, root):
    """`functions` gives each symbol's address and size."""
    _dwarf(root)  # Settles the offsets, for references that point forwards.
    info, abbreviations = _dwarf(root)
    names, symbols = b"\0", bytes(24)
    for name, (address, size) in functions.items():
        symbols += struct.pack("<IBBHQQ", len(names), 0x12, 0, 1, address, size)
        names += name.encode() + b"\0"
    # name: type, flags, address, link, contents
    sections = {
        ".text": (1, 6, TEXT, 0, code),
        ".symtab": (2, 0, 0, 3, symbols),
        ".strtab": (3, 0, 0, 0, names),
        ".debug_info": (1, 0, 0, 0, info),
        ".debug_abbrev": (1, 0, 0, 0, abbreviations),
    }
    titles = "\0".join(["", *sections, ".shstrtab", ""]).encode()
    sections[".shstrtab"] = (3, 0, 0, 0, titles)
    body, headers = b"", bytes(64)
    for name, (kind, flags, address, link, data) in sections.items():
        title = titles.index(f"\0{name}\0".encode()) + 1
        place = (64 + len(body), len(data))
        headers += struct.pack("<IIQQQQIIQQ", title, kind, flags, address, *place, link, 0, 1, 0)
        body += data
    counts = (64, 0, 0, 64, len(sections) + 1, len(sections))
    header = struct.pack("<HHIQQQI6H", 2, 62, 1, TEXT, 0, 64 + len(body), 0, *counts)
    path.write_bytes(b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + header + body + headers)
    return path
