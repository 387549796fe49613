"""The functions and instructions of the binaries in a process, from symbol tables and bytes."""

import bisect
import re
import struct
from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import capstone
from elftools.elf.elffile import ELFFile
from truth.images import THUNK_MARKS, elf_build_id, system_debug_file
from truth.recording import DECODERS, USUAL_KINDS

_STT_OBJECT, _STT_FUNC = 1, 2
_COLD = re.compile(r"\.cold(\.\d+)?$")
_STUB_MARKS = (*THUNK_MARKS, "_dl_runtime_resolve")
_INSTRUCTION_KINDS = dict(zip(("call", "return"), USUAL_KINDS, strict=True))
_INSTRUCTION_KINDS["system call"] = "syscall|svc .*"


class Piece(NamedTuple):
    """A stretch of code, at the addresses of its file."""

    start: int
    end: int
    symbols: tuple[str, ...]
    kind: str = "function"
    """Or `cold` for the cold part of one, or `stub` for code that only passes a call on."""


@cache
def _decoder(arch):
    return capstone.Cs(*DECODERS[arch])


@lru_cache(maxsize=1 << 16)
def _decode(arch, code):
    for _, size, mnemonic, operands in _decoder(arch).disasm_lite(code, 0, 1):
        text = f"{mnemonic} {operands}".strip()
        kinds = (kind for kind, form in _INSTRUCTION_KINDS.items() if re.fullmatch(form, text))
        return size, next(kinds, "")
    return 0, ""


class Binary:
    """An ELF file. `whole` is the same file before it was stripped."""

    def __init__(self, path, arch, whole=None):
        self.path, self.arch = Path(path), arch
        self._data = self.path.read_bytes()
        with open(path, "rb") as file:
            elf = ELFFile(file)
            self.build_id = elf_build_id(elf)
            self._segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
            pieces = {piece.start: piece for piece in _unwound_functions(elf)}
            stubs = [s.header for s in elf.iter_sections("SHT_PROGBITS") if "plt" in s.name]
        self.base = self._segments[0].p_vaddr & ~0xFFF
        self.size = max(s.p_vaddr + s.p_memsz for s in self._segments) - self.base

        debug = system_debug_file(path)
        symbols = list(_symbols(whole or (debug if debug.exists() else path)))
        self.addresses = {name: value for name, value, _, _ in symbols}
        pieces |= _named_functions(symbols)
        for stub in stubs:
            end = stub.sh_addr + stub.sh_size
            pieces = {at: piece for at, piece in pieces.items() if not stub.sh_addr <= at < end}
            pieces[stub.sh_addr] = Piece(stub.sh_addr, end, (), "stub")
        self._pieces = sorted(pieces.values())

    def piece_at(self, address):
        index = bisect.bisect(self._pieces, address, key=lambda piece: piece.start) - 1
        return self._pieces[index] if index >= 0 and address < self._pieces[index].end else None

    def instruction_at(self, address):
        """Its size, and whether it is a `call`, a `return` or a `system call`."""
        for segment in self._segments:
            if 0 <= address - segment.p_vaddr < segment.p_filesz:
                offset = address - segment.p_vaddr + segment.p_offset
                longest = 4 if self.arch == "arm64" else 15
                return _decode(self.arch, self._data[offset : offset + longest])
        return 0, ""


def _symbols(path):
    """Name, value, size and whether it is defined code. pyelftools is too slow for libc's."""
    with open(path, "rb") as file:
        elf = ELFFile(file)
        for table in (*elf.iter_sections("SHT_SYMTAB"), *elf.iter_sections("SHT_DYNSYM")):
            names = elf.get_section(table["sh_link"]).data()
            for at, info, _, section, value, size in struct.iter_unpack("<IBBHQQ", table.data()):
                if value and info & 15 in (_STT_OBJECT, _STT_FUNC):
                    name = names[at : names.index(0, at)].decode().partition("@")[0]
                    yield name, value, size, bool(section) and info & 15 == _STT_FUNC


def _named_functions(symbols):
    names, sizes = defaultdict(set), defaultdict(int)
    for name, value, size, is_code in symbols:
        if is_code:
            names[value].add(name)
            sizes[value] = max(sizes[value], size)
    pieces = {}
    for start, aliases in names.items():
        size, kind = sizes[start], "function"
        if any(mark in name for name in aliases for mark in _STUB_MARKS):
            size, kind = size or 32, "stub"
        elif all(_COLD.search(name) for name in aliases):
            kind = "cold"
        if size:
            pieces[start] = Piece(start, start + size, tuple(sorted(aliases)), kind)
    return pieces


def _unwound_functions(elf):
    """The functions that the unwind index lists, which is all that a stripped libc tells."""
    index = elf.get_section_by_name(".eh_frame_hdr")
    if index is None or elf.get_section_by_name(".symtab"):
        return []
    starts = [index["sh_addr"] + at for at, _ in struct.iter_unpack("<ii", index.data()[12:])]
    ends = [*starts[1:], index["sh_addr"]]
    return [
        Piece(start, end, ()) for start, end in zip(starts, ends, strict=False)
    ]  # It may be empty.


system_binary = cache(Binary)


class Process:
    """The binaries of one run, where its memory map has them. `own` are the program's."""

    def __init__(self, memory_map, own, arch):
        self.own, self.arch = own, arch
        starts = {}
        for start, path in re.findall(r"^(\w+)-\w+ \S+ \S+ \S+ \d+ +(/.*)$", memory_map, re.M):
            starts.setdefault(path, int(start, 16))
        by_path = {str(binary.path): binary for binary in own}
        self.starts = {
            by_path.get(path) or system_binary(path, arch): start for path, start in starts.items()
        }

    def bias(self, binary):
        return self.starts[binary] - binary.base

    def binary_at(self, address):
        return next((b for b, start in self.starts.items() if 0 <= address - start < b.size), None)

    def address_of(self, name):
        """What the program gets as the address of one of its functions or objects, if that shows.

        The program comes first: its copy of a library's object, or its stub, is the one address.
        """
        for binary in self.own:
            for symbol, value in binary.addresses.items():
                if symbol == name or re.fullmatch(rf"_ZL?{len(name)}{name}\w*", symbol):
                    return value + self.bias(binary)
        return None

    def images(self):
        """The binaries, as a Sentry event lists them."""
        return [
            {"code_file": str(b.path), "code_id": b.build_id, "image_addr": hex(start)}
            | {"image_size": b.size, "arch": self.arch}
            for b, start in self.starts.items()
        ]
