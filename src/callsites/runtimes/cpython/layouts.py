"""Where each version keeps what we read, in its usual 64-bit builds."""

from typing import NamedTuple

from callsites.model.errors import DamagedDataError
from callsites.process.memory import Process


class StructOffsets(NamedTuple):
    minor: int
    interpreters: int
    next_interpreter: int
    threads: int
    thread_id: int
    thread_frame: int
    """Before 3.13 it points to a record on the C stack, which has the frame at `record_frame`."""
    record_frame: int | None
    code: int
    previous: int
    owner: int
    locals: int
    first_line: int
    first_traceable: int
    bytecode: int
    ascii_header: int


NEXT_THREAD, INSTRUCTION = 8, 56
LOCAL_NAMES, FILE_NAME, NAME, QUALIFIED_NAME, LINE_TABLE = 96, 112, 120, 128, 136
# In 3.11's runtime, and followed by whether the lock is taken.
GIL_LAST_HOLDER = 368
# From 3.12, a thread's state is marked for as long as it has its interpreter's GIL.
THREAD_STATUS, IS_ATTACHED = {12: 24, 13: 32, 14: 32}, 1 << 4

_LAYOUTS = {
    11: StructOffsets(11, 40, 0, 16, 160, 56, 8, 32, 48, 69, 72, 72, 168, 184, 48),
    12: StructOffsets(12, 40, 0, 72, 144, 56, 0, 0, 8, 70, 72, 68, 176, 192, 40),
    13: StructOffsets(13, 0, 0, 0, 160, 72, None, 0, 8, 70, 72, 68, 184, 200, 40),
    14: StructOffsets(14, 0, 0, 0, 160, 72, None, 0, 8, 74, 80, 68, 192, 208, 40),
}
# From 3.13 the runtime starts with a table of offsets. These are those that differ among builds.
_STATED = {"interpreters": 40, "next_interpreter": 64, "threads": 72}
_FREE_THREADED = 16


def layout_of(process: Process, runtime: int, version: int | None) -> StructOffsets:
    minor = None if version is None else version >> 16 & 0xFF
    if minor not in _LAYOUTS or process.abi.word != 8:
        which = "before 3.11" if minor is None else f"3.{minor}, {8 * process.abi.word}-bit,"
        raise DamagedDataError(f"CPython {which} is not known")
    layout = _LAYOUTS[minor]
    if layout.minor < 13:
        return layout
    if process.word(runtime + _FREE_THREADED):
        raise DamagedDataError("free-threaded CPython is not known")
    return layout._replace(**{name: process.word(runtime + at) for name, at in _STATED.items()})
