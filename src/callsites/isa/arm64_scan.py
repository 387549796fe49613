"""A64 branches and address computations, from the encodings in the Arm manual."""

from typing import Final

from librt.strings import read_u32_le
from librt.vecs import append, vec
from mypy_extensions import i64

from callsites.isa.scan import CALLS, RUNS_ON, STOPS, Branch, Mentions, Operand, Scan

_NOP: Final = 0xD503201F
_B: Final = 0b000101
_BL: Final = 0b100101
_NO_BRANCH: Final = 1
_LINK_REGISTER: Final = 30
_STACK_POINTER: Final = 31
_LONGEST_STUB: Final = 32


def _signed(word: i64, low_bit: i64, width: i64) -> i64:
    sign = i64(1) << (width - 1)
    return ((word >> low_bit & (2 * sign - 1)) ^ sign) - sign


def _adr_immediate(word: i64) -> i64:
    return _signed(word, 5, 19) * 4 + (word >> 29 & 3)


def _page(address: int, word: i64) -> int:
    return (address & ~0xFFF) + int(_adr_immediate(word)) * 0x1000


def _branch_distance(word: i64) -> i64:
    """How far a direct branch goes. For any other instruction, 1."""
    if word & 0x7C000000 == 0x14000000:  # b, bl
        return _signed(word, 0, 26) * 4
    if word & 0xFF000000 == 0x54000000 or word & 0x7E000000 == 0x34000000:  # b.cond, cbz
        return _signed(word, 5, 19) * 4
    if word & 0x7E000000 == 0x36000000:  # tbz
        return _signed(word, 5, 14) * 4
    if word & 0x7E000000 == 0x74000000:  # cb<cond>, of FEAT_CMPBR
        return _signed(word, 5, 9) * 4
    return _NO_BRANCH


def scan(code: bytes, address: int) -> Scan:
    result = Scan()
    size: i64 = len(code) & ~3
    starts = vec[i64](capacity=size // 4)
    for start in range(i64(0), size, 4):
        word = i64(read_u32_le(code, start))
        starts = append(starts, start)
        if result.ending == STOPS and word != _NOP and not _stops(word):
            result.resumptions = append(result.resumptions, start)
        distance = _branch_distance(word)
        if distance != _NO_BRANCH:
            is_call = word >> 26 == _BL
            result.ending = CALLS if is_call else STOPS if word >> 26 == _B else RUNS_ON
            if is_call or not 0 < start + distance < size:
                here = address + int(start)
                result.branches.append(Branch(here, here + 4, is_call, here + int(distance)))
                result.branches[-1].is_conditional = result.ending == RUNS_ON
            else:
                result.labels = append(result.labels, start + distance)
                result.label_sources = append(result.label_sources, start)
        elif word & 0xFE000000 == 0xD6000000:
            _add_register_branch(result, address + int(start), word)
        elif word != _NOP:
            result.ending = STOPS if _stops(word) else RUNS_ON
    result.starts = starts
    return result


def find_mentions(found: Mentions, code: bytes, base: int, start: int, end: int) -> None:
    """Note what `code[start:end]` names. `base` counts from `found.low`."""
    origin: i64 = base
    first: i64 = start
    last: i64 = min(end, len(code) - 3)
    pages: dict[int, int] = {}
    page_offsets = {0}
    paged: dict[int, int] = {}
    unused: set[int] = set()
    moved: dict[int, int] = {}
    for at in range(first, last, 4):
        word, source = i64(read_u32_le(code, at)), origin + at
        distance = _branch_distance(word)
        if distance != _NO_BRANCH:
            if word >> 26 == _BL:
                found.add_call(source, source + distance)
            elif not first <= at + distance < last:
                found.add_jump(source, source + distance)
        elif word & 0x9F000000 == 0x10000000:  # adr
            found.add_pointer(source, source + _adr_immediate(word))
        elif word & 0x9F000000 == 0x90000000:  # adrp
            paged[word & 31] = source
            page = pages[source] = _page(found.low + int(source), word)
            if -0x1000 < page - found.low < int(found.size):
                unused.add(source)
        elif word & 0x3B000000 == 0x39000000 and word >> 5 & 31 in paged:  # ldr, str
            adrp = paged[word >> 5 & 31]
            unused.discard(adrp)
            if word >> 30 == 3:
                place = pages[adrp] + int(word >> 10 & 0xFFF) * 8 - found.low
                found.add_access(source, place % (1 << 62), word >> 22 & 1 == 1)
        elif word & 0xFFC00000 == 0x91000000 and word >> 5 & 31 != _STACK_POINTER:  # add
            page_offsets.add(word >> 10 & 0xFFF)
            if word >> 5 & 31 in paged:
                adrp = paged[word >> 5 & 31]
                target = found.offset_of(pages[adrp] + int(word >> 10 & 0xFFF))
                found.add_guess(source, target)
                found.add_data_address(
                    (pages[adrp] + int(word >> 10 & 0xFFF) - found.low) % (1 << 62)
                )
                if target < 0 or found.is_start(target) or first <= target - origin < last:
                    unused.discard(adrp)
                elif adrp == source - 4:
                    found.add_pointer(source, target)
        elif word & 0x5F800000 == 0x52800000 and found.is_fixed:  # movz, movk
            register = int(word & 31)
            kept = moved.get(register, 0) if word >> 29 & 1 else 0
            moved[register] = kept | int(word >> 5 & 0xFFFF) << int((word >> 21 & 3) * 16)
            found.add_guess(source, found.offset_of(moved[register]))
    # An adrp may be far from its add, and its result may be copied or spilled on the way.
    # Pairing each with each misses nothing.
    for adrp, page in pages.items():
        if -0x1000 < page - found.low < int(found.size):
            # If this code never uses the page, the add is in a split-off part or outlined code.
            for offset in range(0, 0x1000, 4) if adrp in unused else page_offsets:
                found.add_guess(adrp, found.offset_of(page + offset))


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
        branch.operand = Operand(int(word >> 5 & 31), False)
        result.branches.append(branch)


def stub_jump(code: bytes, address: int) -> Branch | None:
    """The jump that ends a stub or a veneer, if the instructions before it only find its target."""
    addresses: dict[int, int] = {}
    slots: dict[int, int] = {}
    for position in range(0, min(len(code) & ~3, _LONGEST_STUB), 4):
        word, here = i64(read_u32_le(code, position)), address + position
        register, source = int(word & 31), int(word >> 5 & 31)
        if word >> 26 == _B:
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
