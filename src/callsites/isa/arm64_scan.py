"""A64 branches and address computations, from the encodings in the Arm manual."""

from typing import Final

from librt.strings import read_u32_le
from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.isa.scan import CALLS, RUNS_ON, STOPS, Branch, Scan

_NOP: Final = 0xD503201F
_LINK_REGISTER: Final = 30
_LONGEST_STUB: Final = 32


def _signed(word: i64, low_bit: i64, width: i64) -> i64:
    sign = i64(1) << (width - 1)
    return ((word >> low_bit & (2 * sign - 1)) ^ sign) - sign


def _adr_immediate(word: i64) -> i64:
    return _signed(word, 5, 19) * 4 + (word >> 29 & 3)


def _page(address: int, word: i64) -> int:
    return (address & ~0xFFF) + int(_adr_immediate(word)) * 0x1000


def scan(code: bytes, address: int, with_imm32: bool = False) -> Scan:
    result = Scan()
    size: i64 = len(code) & ~3
    starts = vec[i64](capacity=size // 4)
    pages: set[int] = set()
    page_offsets = {0}
    moved = [0] * 32
    position: i64 = 0
    while position < size:
        start = position
        word = i64(read_u32_le(code, position))
        position += 4
        starts = append(starts, start)
        if word == _NOP:
            continue
        result.ending = RUNS_ON
        distance: i64 = 4
        is_call = False
        if word & 0x7C000000 == 0x14000000:  # b, bl
            distance, is_call = _signed(word, 0, 26) * 4, word >> 31 == 1
            result.ending = CALLS if is_call else STOPS
        elif word & 0xFF000000 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond, cbz
            distance = _signed(word, 5, 19) * 4
        elif word & 0x7E000000 == 0x36000000:  # tbz
            distance = _signed(word, 5, 14) * 4
        elif word & 0x7E000000 == 0x74000000:  # cb<cond>, of FEAT_CMPBR
            distance = _signed(word, 5, 9) * 4
        else:
            if word & 0xFE000000 == 0xD6000000:
                _add_register_branch(result, address + int(start), word)
            elif _stops(word):
                result.ending = STOPS
            elif word & 0x9F000000 == 0x10000000:  # adr
                result.references.append(address + int(start + _adr_immediate(word)))
            elif word & 0x9F000000 == 0x90000000:  # adrp
                pages.add(_page(address + int(start), word))
            elif word & 0xFFC00000 == 0x91000000:  # add
                page_offsets.add(word >> 10 & 0xFFF)
            elif word & 0x5F800000 == 0x52800000 and with_imm32:  # movz, movk
                kept = moved[word & 31] if word >> 29 & 1 else 0
                moved[word & 31] = kept | int(word >> 5 & 0xFFFF) << int((word >> 21 & 3) * 16)
                result.constants.append(moved[word & 31])
            continue
        if is_call or not 0 < start + distance < size:
            here = address + int(start)
            result.branches.append(Branch(here, here + 4, is_call, here + int(distance)))
    # An adrp may be far from its add, and its result may be copied or spilled on the way.
    # Pairing each with each misses nothing.
    result.references += [page + offset for page in pages for offset in page_offsets]
    result.starts = starts
    return result


def _stops(word: i64) -> bool:
    is_trap = word >> 16 == 0 or (word & 0xFF80001F == 0xD4000000)  # udf; brk, hlt
    return is_trap or word & 0xFFC0001F == 0x5500001F  # retaasppc, retabsppc


def _add_register_branch(result: Scan, address: int, word: i64) -> None:
    """br, blr and ret, with or without pointer authentication."""
    operation = word >> 21 & 7
    is_call = operation == 1
    returns_elsewhere = operation == 2 and not word >> 11 & 1 and word >> 5 & 31 != _LINK_REGISTER
    result.ending = CALLS if is_call else STOPS
    if operation <= 1 or returns_elsewhere:
        branch = Branch(address, address + 4, is_call, None)
        branch.is_disguised_as_return = returns_elsewhere
        result.branches.append(branch)


def stub_jump(code: bytes, address: int) -> Branch | None:
    """The jump that ends a stub or a veneer, if the instructions before it only find its target."""
    addresses: dict[int, int] = {}
    slots: dict[int, int] = {}
    for position in range(0, min(len(code) & ~3, _LONGEST_STUB), 4):
        word, here = i64(read_u32_le(code, position)), address + position
        register, source = int(word & 31), int(word >> 5 & 31)
        if word & 0xFC000000 == 0x14000000:  # b
            return Branch(here, here + 4, False, here + int(_signed(word, 0, 26)) * 4)
        if word & 0xFEFF0000 == 0xD61F0000:  # br, braa
            branch = Branch(here, here + 4, False, None)
            if source in slots:
                branch.slot = slots[source]
            else:
                branch.target = addresses.get(source)
            return branch
        if word & 0x9F000000 == 0x90000000:  # adrp
            addresses[register] = _page(here, word)
        elif word & 0x9F000000 == 0x10000000:  # adr
            addresses[register] = here + int(_adr_immediate(word))
        elif word & 0xFFC00000 == 0x91000000 and source in addresses:  # add
            addresses[register] = addresses[source] + int(word >> 10 & 0xFFF)
        elif word & 0xFFC00000 == 0xF9400000 and source in addresses:  # ldr
            slots[register] = addresses[source] + int(word >> 10 & 0xFFF) * 8
        elif word & 0xFF000000 == 0x58000000:  # ldr, from a literal
            slots[register] = here + int(_signed(word, 5, 19)) * 4
        elif word & 0xFFFFF01F != _NOP & 0xFFFFF01F:  # Hints: nop, bti, autia1716.
            return None
    return None
