"""What stands in for the symbols of 32-bit Arm code that was stripped."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING

from callsites.debugfiles.cache import Table
from callsites.index.boundaries import call_targets, function_starts, jump_targets
from callsites.isa.arm_mode_scan import infer_modes
from callsites.isa.arm_scan import is_one_function
from callsites.isa.scan import Scan
from callsites.model.addresses import AddressRange
from callsites.objects.exidx import ExidxEntry

if TYPE_CHECKING:
    from callsites.index.binary import Binary

_LONGEST_VENEER = 5  # Instructions.
_SHORTEST_REACH = 1 << 20  # That of a conditional jump.
_BX_PC = b"\x78\x47"


def inferred_modes(binary: Binary) -> list[tuple[int, str]]:
    """Where Arm code, Thumb code and data start, as mapping symbols would say."""
    addresses, modes = binary.tables("modes", partial(_infer, binary))
    return list(zip(memoryview(addresses).cast("Q"), bytes(modes).decode(), strict=True))


def _infer(binary: Binary) -> Sequence[Table]:
    starts = [entry.start for entry in binary.unwind.exception_index.entries()]
    starts += [start for start, _ in binary.unwind.extents()]
    none: list[int] = []
    files = filter(None, (binary.main, binary.files.debug))
    symbols = [v for f in files for v in binary.unless_damaged("its symbols", f.entry_values, none)]
    modes = [
        mode
        for section in sorted(binary.main.sections, key=lambda each: each.address)
        if section.executable
        for mode in infer_modes(
            binary.read(section.address, section.size), section.address, starts, symbols
        )
    ]
    return [array("Q", [at for at, _ in modes]).tobytes(), "".join(m for _, m in modes).encode()]


def indexed_extents(binary: Binary) -> list[AddressRange]:
    """The functions that `.ARM.exidx` can unwind, and whose bounds a proof may rest on.

    One function taken for two would invent a tail call, and two taken for one would hide it. So a
    merged entry is parted only where its code leaves no doubt, and the doubtful parts are left out.
    """
    entries = binary.unwind.exception_index.entries()
    known = {
        at for symbol in binary.symbols for at in (symbol.address, symbol.address + symbol.size)
    }
    for entry in entries:
        scan = binary.scan(entry.start, entry.end)
        known.update(call_targets(scan), jump_targets(scan))
    starts = sorted(known)
    extents: list[AddressRange] = []
    for entry in (each for each in entries if each.can_unwind):
        inside = starts[bisect_right(starts, entry.start) : bisect_left(starts, entry.end)]
        parts = list(pairwise([entry.start, *_at_breaks(binary, entry, inside), entry.end]))
        # After the one function of an entry that is not merged, there may still be veneers.
        extents += _single_functions(binary, entry, parts) if entry.may_be_merged else parts[:1]
    return extents


def _at_breaks(binary: Binary, entry: ExidxEntry, targets: list[int]) -> list[int]:
    """Those of the targets into which no code runs on. The others are labels."""
    if not targets:
        return []
    scan = binary.scan(entry.start, entry.end)
    breaks = {entry.start + at for at in scan.resumptions}
    breaks.update(branch.end for branch in scan.branches if branch.is_call)
    return [address for address in targets if address in breaks]


def _single_functions(
    binary: Binary, entry: ExidxEntry, parts: list[AddressRange]
) -> list[AddressRange]:
    starts = [
        address
        for start, end in parts
        for address in function_starts(binary.scan(start, end), start, is_strict=True)
    ]
    found = []
    for start, end in pairwise([*starts, entry.end]):
        code, scan = binary.read(start, end - start), binary.scan(start, end)
        is_first = start == entry.start
        if is_one_function(code, scan, needs_prologue=entry.has_frame and not is_first) and (
            is_first or not _may_be_veneer(binary, code, scan)
        ):
            found.append((start, end))
    return found


def _may_be_veneer(binary: Binary, code: bytes, scan: Scan) -> bool:
    """Linkers put these after any function, to change the mode or reach far. None is a frame."""
    if len(scan.starts) > _LONGEST_VENEER or len(scan.branches) != 1 or scan.branches[0].is_call:
        return False
    is_large = any(end - start > _SHORTEST_REACH for start, end in binary.code_ranges)
    is_lone_jump = len(scan.starts) == 1
    return scan.branches[0].target is None or code.startswith(_BX_PC) or (is_large and is_lone_jump)
