"""Notes that only some machines write, in a synthetic core."""

import struct

from callsites.dumps.core import read_core


def note(owner, kind, data):
    return struct.pack("<III", len(owner) + 1, len(data), kind) + owner.ljust(8, b"\0") + data


def core_with(notes, lost=0):
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIQQQIHHHHHH", 4, 183, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 4, 0, 120, 0, 0, len(notes), 0, 4)
    data = header + segment + notes
    return read_core("core", data[: len(data) - lost], lambda paths, arch: None)


def test_a_note_that_is_cut_short_names_no_program():
    notes = note(b"CORE", 1, bytes(392)) + note(b"CORE", 3, b"?" * 56 + b"prog".ljust(80, b"\0"))
    assert "the program, prog, was not found" in core_with(notes).notices[-1]
    assert "the program was not found" in core_with(notes, lost=40).notices[-1]


def test_each_thread_has_its_own_sve_vector_length():
    status = note(b"CORE", 1, bytes(392))
    notes = status + note(b"LINUX", 0x405, struct.pack("<IIHHHH", 16, 16, 32, 256, 0, 0)) + status
    dump = core_with(notes)
    assert [thread.registers.get(46) for thread in dump.threads] == [4, None]
