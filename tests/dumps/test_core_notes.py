"""Notes that only some machines write, in a synthetic core."""

import struct

from callsites.dumps.core import read_core


def note(owner, kind, data):
    return struct.pack("<III", len(owner) + 1, len(data), kind) + owner.ljust(8, b"\0") + data


def test_each_thread_has_its_own_sve_vector_length():
    status = note(b"CORE", 1, bytes(392))
    notes = status + note(b"LINUX", 0x405, struct.pack("<IIHHHH", 16, 16, 32, 256, 0, 0)) + status
    header = b"\x7fELF\2\1\1".ljust(16, b"\0")
    header += struct.pack("<HHIQQQIHHHHHH", 4, 183, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 4, 0, 120, 0, 0, len(notes), 0, 4)
    dump = read_core("core", header + segment + notes, lambda paths, arch: None)
    assert [thread.registers.get(46) for thread in dump.threads] == [4, None]
