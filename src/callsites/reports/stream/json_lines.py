"""What can be told about JSON from its lines, without parsing it. No string spans two lines."""

import json
import re
from typing import Final, final

from mypy_extensions import i64

# Every JSON format keeps its stacks under such a key. Inside a string its quotes would be escaped.
FRAMES: Final = re.compile(rb'"(?:frames|callStackRootFrames)"\s*:\s*[\[{]')
# Seldom needed, and slow to compile.
_REPORT_KEY: Final = (
    rb'"(?:stacktrace|debug_meta|usedImages|crash_info|crashing_thread|exception)"\s*:\s*[\[{]'
    rb'|"event_id"\s*:\s*"[-0-9a-f]{32}|"platform"\s*:\s*"(?:native|cocoa)"|"procName"\s*:'
)
_OPENING: Final = re.compile(rb'\{\s*(?:"|$)')
_STRING: Final = re.compile(rb'"(?:[^"\\\n]++|\\.)*+(?:"|\\?$)', re.M)
_BETWEEN_STRINGS: Final = re.compile(rb"(?:[-+.,:\[\]{}\s\deE]++|true|false|null)*+")


def mentions_report(data: bytes) -> bool:
    """Whether JSON that cannot be read was meant as a crash report."""
    return FRAMES.search(data) is not None or re.search(_REPORT_KEY, data) is not None


def is_broken(line: bytes) -> bool:
    """Whether a line is only the start or only the end of a JSON object."""
    if line.startswith(b"{"):
        try:
            json.JSONDecoder().raw_decode(line.decode(errors="replace"))
        except (RecursionError, ValueError):
            return True
        return False
    return b'":' in line and line.rstrip().endswith(b"}") and line.count(b"}") > line.count(b"{")


def telling_brace(data: bytes, start: int, end: int) -> int:
    """Where a brace first starts a line, or may open more than a flat object. Else -1."""
    brace = data.find(b"{", start, end)
    while brace > 0 and data[brace - 1] != ord("\n") and _is_flat(data, brace + 1, end):
        brace = data.find(b"{", brace + 1, end)
    return brace


def _is_flat(data: bytes, start: i64, end: i64) -> bool:
    """Whether an object is closed on its line, before another brace or any frames come."""
    is_in_string = is_escaped = False
    for at in range(start, end):
        byte = data[at]
        if byte == ord("\n"):
            break
        if is_escaped or (is_in_string and byte == ord("\\")):
            is_escaped = not is_escaped
        elif byte == ord('"'):
            is_in_string = not is_in_string
            if is_in_string and data[at + 1 : at + 8] == b'frames"':
                break
        elif not is_in_string and byte in (ord("{"), ord("}")):
            return byte == ord("}")
    return False


def open_braces(line: bytes) -> int:
    """How many objects a line leaves open, counting from its first that looks like JSON."""
    opening = _OPENING.search(line)
    return 0 if opening is None else _balance(_STRING.sub(b"", line[opening.start() :]))


def _balance(outside_strings: bytes) -> int:
    return outside_strings.count(b"{") - outside_strings.count(b"}")


@final
class OpenValue:
    """The lines so far of a JSON object that is spread over several."""

    def __init__(self, line: bytes, depth: int) -> None:
        self.lines = [line]
        self.size = len(line)
        self.depth = depth

    def take(self, line: bytes) -> bool:
        """Adds the next line, unless it shows that the object was cut short or is no JSON."""
        is_indented = line.startswith((b" ", b"\t", b"\xc2\xa0"))
        if line.startswith((b"{", b"[")) and not self._expects_value(line):
            return False
        # Once two lines have looked like JSON, a fault in an indented one is left to the parser.
        is_trusted = is_indented and len(self.lines) > 1
        if not is_trusted or b"{" in line or b"}" in line:
            rest = _STRING.sub(b"", line.replace(b"\xc2\xa0", b" "))
            depth = self.depth + _balance(rest)
            if not is_trusted and depth > 0 and _BETWEEN_STRINGS.fullmatch(rest) is None:
                return False
            self.depth = depth
        self.lines.append(line)
        self.size += len(line)
        return True

    def _expects_value(self, line: bytes) -> bool:
        """Whether an unindented value is a member of this one, and not what follows a cut."""
        follows_separator = self.lines[-1].rstrip().endswith((b"[", b",", b":"))
        return follows_separator and len(self.lines) > 1 and FRAMES.search(line) is None
