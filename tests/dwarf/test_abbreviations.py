"""A table of abbreviations does not state its size, and is read whole wherever it ends."""

import pytest

from callsites.dwarf.forms import Encoding
from callsites.dwarf.units import DwarfFile
from callsites.objects.views import View

VARIABLE, NAME, STRING = 0x34, 0x03, 0x08


def abbreviation(code):
    """Eight bytes long, since the code is padded to two."""
    return bytes([code & 0x7F | 0x80, code >> 7, VARIABLE, 0, NAME, STRING, 0, 0])


@pytest.mark.parametrize("count", [1, 2047, 2048, 2049, 9000])
@pytest.mark.parametrize("first", [b"", b"\xff\x7f\x34\x00\x00\x00"], ids=["aligned", "shifted"])
def test_last_abbreviation_is_read(count, first):
    earlier = abbreviation(1) + b"\0"
    table = first + b"".join(abbreviation(code + 1) for code in range(count)) + b"\0"
    file = DwarfFile(lambda name: View(earlier + table + earlier), False)
    last = file.abbreviations(len(earlier), Encoding(5, 8, 4)).shape(count)
    assert (last.tag, last.names, last.forms) == (VARIABLE, [NAME], [STRING])
