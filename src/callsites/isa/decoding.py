"""Capstone's C library, called directly.

Importing its Python package, with the constants of every architecture, takes a third of a whole
backtrace's time. The layouts here are those of capstone 5's `capstone.h`; tests compare the two.
"""

import ctypes
import os
import struct
import threading
from functools import cache
from importlib.util import find_spec

from callsites.model.errors import InputError

# cs_arch and cs_mode.
_MODES = {
    "arm": (0, 0),
    "thumb": (0, 1 << 4),
    "arm64": (1, 0),
    "x86": (3, 1 << 2),
    "x86_64": (3, 1 << 3),
    "riscv64": (15, 1 << 1 | 1 << 2),
}
_MAJOR_VERSION = 5
_REMEDY = "install capstone 5 from PyPI"
ROW_BYTES = struct.calcsize("@8xQH24x32s160sP")


@cache
def _library() -> ctypes.CDLL:
    package = find_spec("capstone")
    folder = os.path.join(os.path.dirname((package and package.origin) or ""), "lib")
    names = [n for n in os.listdir(folder) if not n.endswith(".a")] if os.path.isdir(folder) else []
    # A distribution's package uses the system's library.
    library = ctypes.CDLL(os.path.join(folder, names[0]) if names else "libcapstone.so.5")
    major = library.cs_version(None, None) >> 8
    if major != _MAJOR_VERSION:
        raise InputError("capstone", f"its library is of version {major}", _REMEDY)
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    library.cs_disasm.argtypes = [size, ctypes.c_char_p, size, ctypes.c_uint64, size, pointer]
    library.cs_disasm.restype = size
    library.cs_free.argtypes = [pointer, size]
    return library


class _Handles(threading.local):
    """Capstone keeps the state of a disassembly in its handle, so no two threads share one."""

    def __init__(self) -> None:
        self._by_arch: dict[str, int] = {}

    def of(self, arch: str) -> int:
        if arch not in self._by_arch:
            handle = ctypes.c_size_t()
            if _library().cs_open(*_MODES[arch], ctypes.byref(handle)):
                raise InputError("capstone", f"its library cannot decode {arch}", _REMEDY)
            self._by_arch[arch] = handle.value
        return self._by_arch[arch]


_HANDLES = _Handles()


def decoded_rows(arch: str, code: bytes, address: int) -> bytes:
    """An array of `cs_insn`, for the instructions up to an unknown one."""
    library, rows = _library(), ctypes.c_void_p()
    count = library.cs_disasm(_HANDLES.of(arch), code, len(code), address, 0, ctypes.byref(rows))
    if not count:
        return b""
    data = ctypes.string_at(rows, count * ROW_BYTES)
    library.cs_free(rows, count)
    return data
