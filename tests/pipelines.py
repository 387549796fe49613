"""Inputs of every kind, and the command at the end of a pipe, for the tests of streams."""

import contextlib
import json
import os
import select
import signal
import struct
import subprocess
import sys

from support import FIXTURES, fixture_recording
from truth import reports

ELF, MACH_O = FIXTURES / "elf-arm64-gcc-dwarf4", FIXTURES / "macho-arm64-clang-dwarf5"
SEARCH = ["-d", ELF, "-d", MACH_O]
ERASED = b"alternate3"  # The recorded run's first stack lost this function to a tail call.


def written(write, build=ELF):
    recording = fixture_recording(build.name)
    report = write(recording, recording["landmarks"][0]).encode()
    assert ERASED not in report
    return report


PRETTY_EVENT = written(reports.sentry)
EVENT = json.dumps(json.loads(PRETTY_EVENT)).encode() + b"\n"
TOMBSTONE = b"*** " * 15 + b"***\n" + written(reports.tombstone)
COREDUMPCTL = b"PID: 7 (situations)\n" + written(reports.coredumpctl)
APPLE_CRASH, IPS = written(reports.apple_crash, MACH_O), written(reports.ips, MACH_O)


def envelope(*items):
    """Of (type, payload) pairs."""
    parts = [b'{"event_id":"9ec79c33ec9942ab8353589fcb2e04dc"}\n']
    for kind, payload in items:
        parts.append(b'{"type":"%s","length":%d}\n%s\n' % (kind, len(payload), payload))
    return b"".join(parts)


def in_docker(text):
    records = ({"log": line, "stream": "stderr"} for line in text.decode().splitlines(True))
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def in_json_message(text):
    return json.dumps({"level": "fatal", "msg": text.decode(), "pid": 7}).encode() + b"\n"


def in_syslog(text):
    body = text.rstrip(b"\n").replace(b"\n", b"#012").replace(b"\t", b"#011")
    return b"Jan  2 03:04:05 host systemd-coredump[9]: Process 7 dumped core.#012" + body + b"\n"


def minidump(platform=0x8201):
    """Of an x86-64 process whose thread 7 stands at 0x1234."""
    context = bytes(0xF8) + struct.pack("<Q", 0x1234)
    threads = struct.pack("<II20xQIIII", 1, 7, 0, 0, 0, len(context), 56)
    system = struct.pack("<H18xI32x", 9, platform)
    at = 56 + len(context)
    directory = struct.pack("<6I", 3, len(threads), at, 7, len(system), at + len(threads))
    return struct.pack("<4sIII16x", b"MDMP", 0xA793, 2, 32) + directory + context + threads + system


@contextlib.contextmanager
def piped(*options, setup="", job="backtrace"):
    """`callsites` with pipes on both sides. `setup` is Python that runs first."""
    program = f"{setup}\nfrom callsites.cli.main import run_and_exit\nrun_and_exit()"
    with subprocess.Popen(
        [sys.executable, "-c", program, job, *SEARCH, *options],
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        bufsize=0,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, ending):
    """Fails if it never comes. The wait is long because it is no test of speed."""
    data = b""
    while not data.endswith(ending):
        assert select.select([process.stdout], [], [], 30)[0], data
        chunk = os.read(process.stdout.fileno(), 1 << 16)
        assert chunk, data
        data += chunk
    return data
