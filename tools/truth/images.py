"""A loaded binary's code and functions, read with pyelftools or lief."""

import bisect
import re
from dataclasses import dataclass, field
from pathlib import Path

from elftools.elf.elffile import ELFFile

THUNK_MARKS = ("__x86_indirect_thunk", "__x86_return_thunk", "retpoline", "_veneer", "Thunk_")


@dataclass(frozen=True)
class Function:
    name: str
    entry: int


PART = r"(/\d+)?\.(cold(\.0)?|__part\.\d+|eh)$"
STUB = Function("(stub)", 0)


@dataclass
class Image:
    """All addresses are run-time addresses."""

    path: Path
    start: int
    size: int
    build_id: str
    code: list[tuple[int, bytes]] = field(default_factory=list)
    pieces: list[tuple[int, int, Function]] = field(default_factory=list)

    thumb: list[tuple[int, bool]] = field(default_factory=list)

    def is_thumb(self, address):
        index = bisect.bisect(self.thumb, (address, True))
        return bool(index) and self.thumb[index - 1][1]

    def read(self, address):
        for start, data in self.code:
            if start <= address < start + len(data):
                return data[address - start : address - start + 15]
        return b""

    def function_at(self, address):
        index = bisect.bisect(self.pieces, address, key=lambda piece: piece[0]) - 1
        return self.pieces[index][2] if index >= 0 and address < self.pieces[index][1] else None


def elf_build_id(elf):
    notes = (note for s in elf.iter_sections("SHT_NOTE") for note in s.iter_notes())
    ids = (n["n_desc"] for n in notes if (n["n_name"], n["n_type"]) == ("GNU", "NT_GNU_BUILD_ID"))
    return next(ids, "")


def system_debug_file(path):
    with open(path, "rb") as file:
        build_id = elf_build_id(ELFFile(file))
    return Path(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")


def load_elf(path, start=None):
    with open(path, "rb") as file:
        elf = ELFFile(file)
        segments = list(elf.iter_segments("PT_LOAD"))
        base = segments[0]["p_vaddr"] & ~0xFFF
        bias = 0 if start is None else start - base
        end = max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments)
        image = Image(Path(path), base + bias, end - base, elf_build_id(elf))
        for section in elf.iter_sections("SHT_PROGBITS"):
            if section["sh_flags"] & 4:
                low = section["sh_addr"] + bias
                image.code.append((low, section.data()))
                if "plt" in section.name:
                    image.pieces.append((low, low + section["sh_size"], STUB))
        if elf["e_machine"] == "EM_ARM":
            image.thumb = _thumb_marks(elf, bias)
    debug = system_debug_file(path)
    image.pieces += _elf_functions(debug if debug.exists() else path, bias)
    image.pieces.sort(key=lambda piece: piece[0])
    return image


def _thumb_marks(elf, bias):
    table = elf.get_section_by_name(".symtab")
    marks = [s for s in (table.iter_symbols() if table else ()) if s.name[:2] in ("$a", "$t")]
    return sorted((symbol["st_value"] + bias, symbol.name[1] == "t") for symbol in marks)


def _elf_functions(path, bias):
    with open(path, "rb") as file:
        elf = ELFFile(file)
        table, mask = elf.get_section_by_name(".symtab"), ~int(elf["e_machine"] == "EM_ARM")
        symbols = [
            (symbol.name, (symbol["st_value"] & mask) + bias, symbol["st_size"])
            for symbol in (table.iter_symbols() if table else ())
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_value"]
        ]
    pieces, named = {}, {}
    for name, start, size in sorted(symbols, key=lambda symbol: bool(re.search(PART, symbol[0]))):
        if any(mark in name for mark in THUNK_MARKS):
            pieces[start] = (start, start + (size or 32), STUB)
        elif size:
            function = named.get(re.sub(PART, "", name)) if re.search(PART, name) else None
            piece = (start, start + size, function or Function(name, start))
            named[name] = pieces.setdefault(start, piece)[2]
    return list(pieces.values())


def load_mach_o(path, binary, slide):
    base = binary.imagebase
    end = max(s.virtual_address + s.virtual_size for s in binary.segments)
    image = Image(Path(path), base + slide, end - base, bytes(binary.uuid.uuid).hex())
    for section in binary.sections:
        low = section.virtual_address + slide
        if section.name in ("__text", "__stubs"):
            image.code.append((low, bytes(section.content)))
        if section.name == "__stubs":
            image.pieces.append((low, low + section.size, STUB))
        if section.name == "__text":
            defined = (s for s in binary.symbols if s.raw_type in (0x0E, 0x0F, 0x1E))
            starts = {s.value + slide: s.name[1:] for s in defined}
            inside = sorted(start for start in starts if low <= start < low + section.size)
            for start, stop in zip(inside, [*inside[1:], low + section.size], strict=True):
                image.pieces.append((start, stop, Function(starts[start], start)))
    image.pieces.sort(key=lambda piece: piece[0])
    return image
