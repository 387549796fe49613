"""From the bytes of an input to a report, whatever its format."""

import json
from typing import BinaryIO

from callsites.model import limits
from callsites.model.errors import InputError
from callsites.model.report import Module, Report
from callsites.objects.opening import is_binary
from callsites.reports import addresses, sentry

FORMATS = "give a core, a minidump, a Sentry native event or addresses one a line"


def read_report(name: str, start: bytes, stream: BinaryIO, executable: Module | None) -> Report:
    """`start` has been read from the stream already. Bare addresses belong to `executable`."""
    if is_binary(start):
        raise InputError(name, "it is a binary, not a report", f"{FORMATS}, and binaries with -d")
    data = start + stream.read(limits.REPORT_BYTES)
    if len(data) > limits.REPORT_BYTES:
        raise InputError(name, f"it is over the limit of {limits.REPORT_BYTES:,} bytes", "split it")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(name, "it is UTF-16 text", "save it as UTF-8")
    text = data.decode("utf-8-sig", "replace")
    if text.lstrip().startswith("{"):
        return sentry.read_event(name, _parse_json(name, text))
    return addresses.read_addresses(name, text, executable)


def _parse_json(name: str, text: str) -> object:
    remedy = "give one whole event, as it was sent"
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        is_cut = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        fault = "is cut short" if is_cut else f"is not valid ({error.msg.lower()})"
        raise InputError(name, f"its JSON {fault} at line {error.lineno}", remedy) from error
    except (RecursionError, ValueError) as error:
        raise InputError(name, "its JSON is too deep, or a number too long", remedy) from error
