"""What .NET itself says about a dump: its DAC library, driven through its COM interfaces.

python -m truth.dotnet RUNTIME_FOLDER CORE      prints each thread's live references as JSON
"""

import ctypes
import json
import struct
import sys
import uuid
from ctypes import CFUNCTYPE, POINTER, byref, c_int32, c_uint32, c_uint64, c_void_p

from elftools.elf.elffile import ELFFile

_SOS = uuid.UUID("436f00f2-b42a-4b9f-870c-e73db66ae930").bytes_le
_ACCEPTED = [
    uuid.UUID(t).bytes_le
    for t in ("3e11ccee-d08b-43e5-af01-32717a64da03", "00000000-0000-0000-c000-000000000046")
]
_FAILED, _NO_INTERFACE, _NOT_IMPLEMENTED = (
    code - 2**32 for code in (0x80004005, 0x80004002, 0x80004001)
)
# Where the kernel's registers go in a Windows CONTEXT, from rax to rip.
_CONTEXT_ORDER = (10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0, 16)


class Core:
    def __init__(self, file):
        self.file, elf = file, ELFFile(file)
        self.loads = [s.header for s in elf.iter_segments("PT_LOAD")]
        self.threads, self.files = {}, []
        for note in (n for segment in elf.iter_segments("PT_NOTE") for n in segment.iter_notes()):
            if note["n_type"] == "NT_PRSTATUS":
                data = note["n_descdata"]
                self.threads[struct.unpack_from("<I", data, 32)[0]] = struct.unpack_from(
                    "<27Q", data, 112
                )
            elif note["n_type"] == "NT_FILE":
                self.files = list(
                    zip(
                        note["n_desc"]["Elf_Nt_File_Entry"], note["n_desc"]["filename"], strict=True
                    )
                )

    def read(self, address, size):
        size = min(size, 4096 - address % 4096)
        for load in self.loads:
            if 0 <= address - load.p_vaddr < load.p_filesz:
                self.file.seek(load.p_offset + address - load.p_vaddr)
                return self.file.read(size)
        for entry, name in self.files:
            if entry.vm_start <= address < entry.vm_end and not name.endswith(b"(deleted)"):
                with open(name, "rb") as file:
                    file.seek(4096 * entry.page_offset + address - entry.vm_start)
                    return file.read(size)
        return b""


def _data_target(core):
    def store(pointer, value):
        pointer[0] = value
        return 0

    def query(this, interface, out):
        return store(out, this) if ctypes.string_at(interface, 16) in _ACCEPTED else _NO_INTERFACE

    def read(_, address, buffer, size, done):
        data = b""
        while len(data) < size and (part := core.read(address + len(data), size - len(data))):
            data += part
        ctypes.memmove(buffer, data, len(data))
        return store(done, len(data)) if data else _FAILED

    def context(_, thread, flags, size, buffer):
        registers = struct.pack("<17Q", *(core.threads[thread][n] for n in _CONTEXT_ORDER))
        data = (bytes(0x30) + struct.pack("<I68x", 0x100003) + registers).ljust(size, b"\0")
        ctypes.memmove(buffer, data, size)
        return 0

    def method(function, *types):
        return CFUNCTYPE(c_int32, c_void_p, *types)(function)

    base = min(entry.vm_start for entry, name in core.files if name.endswith(b"/libcoreclr.so"))
    methods = dict.fromkeys(range(14), method(lambda _: _NOT_IMPLEMENTED)) | {
        0: method(query, c_void_p, POINTER(c_void_p)),
        1: method(lambda _: 1),
        2: method(lambda _: 1),
        3: method(lambda _, out: store(out, 0x8664), POINTER(c_uint32)),
        4: method(lambda _, out: store(out, 8), POINTER(c_uint32)),
        5: method(lambda _, name, out: store(out, base), c_void_p, POINTER(c_uint64)),
        6: method(read, c_uint64, c_void_p, c_uint32, POINTER(c_uint32)),
        11: method(context, c_uint32, c_uint32, c_uint32, c_void_p),
    }
    table = (c_void_p * 14)(*(ctypes.cast(each, c_void_p) for each in methods.values()))
    return ctypes.pointer(table), methods


def _call(instance, number, *arguments):
    table = ctypes.cast(instance, POINTER(POINTER(c_void_p)))[0]
    return CFUNCTYPE(c_int32, *[c_void_p] * (1 + len(arguments)))(table[number])(
        instance, *arguments
    )


def live_references(runtime, core):
    """By thread: for each reference its frame's pc, its address and its value."""
    library = ctypes.CDLL(f"{runtime}/libmscordaccore.so")
    library.DllMain(c_void_p(library._handle), 1, None)
    target, _alive = _data_target(core)
    sos, found = c_void_p(), {}
    assert library.CLRDataCreateInstance(_SOS, byref(target), byref(sos)) == 0
    for thread in core.threads:
        listing, count, records = c_void_p(), c_uint32(), ctypes.create_string_buffer(56 * 4096)
        if _call(sos, 79, thread, byref(listing)) == 0:
            _call(listing, 6, 4096, records, byref(count))
            rows = struct.iter_unpack("<16xQQ4xIQ8x", records[: 56 * count.value])
            found[thread] = [(pc, at, value) for at, value, source, pc in rows if source == 0]
    return found


if __name__ == "__main__":
    with open(sys.argv[2], "rb") as dump:
        print(json.dumps(live_references(sys.argv[1], Core(dump))))
