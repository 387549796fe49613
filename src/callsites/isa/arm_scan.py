"""The branches and literals of Arm and Thumb code, from the encodings in the Arm manual."""

from typing import Final, final

from librt.strings import read_u16_le, read_u32_le
from librt.vecs import append
from mypy_extensions import i64

from callsites.isa.scan import CALLS, RUNS_ON, STOPS, Branch, Operand, Scan

# What an instruction does.
PLAIN: Final = 0
NOP: Final = 1
CALL: Final = 2
JUMP: Final = 3
STOP: Final = 4  # A return or a trap.
SWITCH: Final = 5  # A jump through the table that follows, whose entries have `width` bytes.
LOAD: Final = 6  # Of `width` bytes at `target`.
ADDRESS: Final = 7  # It puts the address of `target` into a register.

_SP: Final = 13
_LR: Final = 14
_PC: Final = 15
_ALWAYS: Final = 14
_NO_REGISTER: Final = -1
_LONGEST_CHECK: Final = 9  # cmp.w and bhi.w


def _signed(value: i64, width: i64) -> i64:
    sign = i64(1) << (width - 1)
    return ((value & (2 * sign - 1)) ^ sign) - sign


@final
class Decoder:
    """Holds what the latest instruction does. Places are offsets in the code."""

    def __init__(self, code: bytes, address: int) -> None:
        self._code = code
        self._skew: i64 = address & 3
        self._guarded: i64 = 0
        """How many more instructions an IT makes conditional."""
        self._compared_at: i64 = -_LONGEST_CHECK
        self._compared_with: i64 = 0
        """The latest comparison with a constant, which bounds a switch that follows at once."""
        self.size: i64 = 0
        self.kind: i64 = PLAIN
        self.is_conditional = False
        self.is_direct = False
        self.changes_mode = False
        self.target: i64 = 0
        self.width: i64 = 0
        self.register: i64 = _NO_REGISTER

    def decode(self, at: i64, end: i64, is_thumb: bool) -> bool:
        """False if the instruction does not fit before `end`."""
        if at + 2 > end:
            return False
        first = i64(read_u16_le(self._code, at))
        self.size = 2 if is_thumb and first < 0xE800 else 4
        if at + self.size > end:
            return False
        self.kind, self.is_direct, self.changes_mode = PLAIN, False, False
        self.is_conditional = self._guarded > 0
        self._guarded = self._guarded - 1 if self._guarded > 0 else 0
        if not is_thumb:
            self._arm(at, i64(read_u32_le(self._code, at)))
        elif self.size == 2:
            self._narrow(at, first)
        else:
            self._wide(at, first, i64(read_u16_le(self._code, at + 2)))
        return True

    def _aligned_pc(self, at: i64) -> i64:
        return ((at + self._skew + 4) & ~3) - self._skew

    def _direct(self, kind: i64, target: i64, is_conditional: bool = False) -> None:
        self.kind, self.is_direct, self.target = kind, True, target
        self.is_conditional = self.is_conditional or is_conditional

    def _indirect(self, kind: i64, register: i64) -> None:
        self.kind, self.register = STOP if kind == JUMP and register == _LR else kind, register

    def _data(self, kind: i64, base: i64, distance: i64, is_forward: bool, width: i64) -> None:
        self.kind, self.width = kind, width
        self.target = base + distance if is_forward else base - distance

    def _narrow(self, at: i64, half: i64) -> None:
        register = half >> 3 & 15
        if half & 0xF800 == 0x4800 or half & 0xF800 == 0xA000:  # ldr; adr
            kind = LOAD if half < 0x8000 else ADDRESS
            self._data(kind, self._aligned_pc(at), (half & 0xFF) * 4, True, 4)
        elif half & 0xFF00 == 0xBD00 or half & 0xFF00 == 0xDE00:  # pop {pc}; udf
            self.kind = STOP
        elif half & 0xF000 == 0xD000 and half < 0xDE00:  # b<cond>
            self._direct(JUMP, at + 4 + _signed(half, 8) * 2, True)
        elif half & 0xF800 == 0xE000:  # b
            self._direct(JUMP, at + 4 + _signed(half, 11) * 2)
        elif half & 0xF500 == 0xB100:  # cbz, cbnz
            self._direct(JUMP, at + 4 + (half >> 3 & 0x40) + (half >> 2 & 0x3E), True)
        elif half == 0x4778:  # bx pc, which runs on as Arm code
            self.changes_mode = True
        elif half & 0xFF07 == 0x4700:  # bx, blx
            self._indirect(CALL if half & 0x80 else JUMP, register)
        elif half & 0xFD87 == 0x4487:  # add pc; mov pc
            self._indirect(JUMP, _LR if half == 0x46F7 else _NO_REGISTER)
        elif half & 0xF800 == 0x2800:  # cmp
            self._compared_at, self._compared_with = at, half & 0xFF
        elif half == 0xBF00 or half == 0x46C0:
            self.kind = NOP
        elif half & 0xFF00 == 0xBF00 and half & 15:  # it
            self._guarded = 4 if half & 1 else 3 if half & 2 else 2 if half & 4 else 1

    def _wide(self, at: i64, first: i64, second: i64) -> None:
        is_forward, pc = first & 0x80 != 0, self._aligned_pc(at)
        if first & 0xF800 == 0xF000 and second & 0x8000:
            self._wide_branch(at, first, second)
        elif first == 0xE8DF and second & 0xFFE0 == 0xF000:  # tbb, tbh
            self._data(SWITCH, at, 4, True, 2 if second & 0x10 else 1)
        elif first & 0xFFF0 == 0xE8D0 and second & 0xFFE0 == 0xF000:  # with a table elsewhere
            self._indirect(JUMP, _NO_REGISTER)
        elif (first & 0xFFD0 == 0xE890 or first & 0xFFD0 == 0xE910) and second & 0x8000:  # ldm
            self._indirect(JUMP, _LR if first & 0x2F == 0x20 + _SP else _NO_REGISTER)
        elif first & 0xFF70 == 0xF850 and second >> 12 == _PC:  # ldr pc
            is_pop = first == 0xF85D and second & 0xF00 == 0xB00
            self._indirect(JUMP, _LR if is_pop else _NO_REGISTER)
        elif first & 0xFE1F == 0xF81F and second >> 12 != _PC:  # ldr, ldrb, ldrh
            self._data(LOAD, pc, second & 0xFFF, is_forward, i64(1) << (first >> 5 & 3))
        elif first & 0xFFF0 == 0xF1B0 and second >> 8 == _PC:  # cmp
            self._compared_at, self._compared_with = at, second & 0xFF
        elif first & 0xFF7F == 0xE95F:  # ldrd
            self._data(LOAD, pc, (second & 0xFF) * 4, is_forward, 8)
        elif first & 0xFF3F == 0xED1F and second & 0xE00 == 0xA00:  # vldr
            self._data(LOAD, pc, (second & 0xFF) * 4, is_forward, 8 if second & 0x100 else 4)
        elif (first & 0xFBFF == 0xF20F or first & 0xFBFF == 0xF2AF) and second < 0x8000:  # adr
            distance = (first & 0x400) << 1 | second >> 4 & 0x700 | second & 0xFF
            self._data(ADDRESS, pc, distance, not is_forward, 4)

    def _wide_branch(self, at: i64, first: i64, second: i64) -> None:
        sign, j1, j2 = first >> 10 & 1, second >> 13 & 1, second >> 11 & 1
        low = (second & 0x7FF) << 1
        if second & 0x5000:
            high = sign << 24 | (1 ^ j1 ^ sign) << 23 | (1 ^ j2 ^ sign) << 22
            distance = _signed(high | (first & 0x3FF) << 12 | low, 25)
            self.changes_mode = not second & 0x1000  # blx
            base = self._aligned_pc(at) if self.changes_mode else at + 4
            self._direct(CALL if second & 0x4000 else JUMP, base + distance)
        elif first >> 6 & 15 < _ALWAYS:
            high = sign << 20 | j2 << 19 | j1 << 18
            self._direct(JUMP, at + 4 + _signed(high | (first & 0x3F) << 12 | low, 21), True)
        elif first == 0xF3AF and second == 0x8000:
            self.kind = NOP
        elif first & 0xFFF0 == 0xF7F0 and j1:  # udf
            self.kind = STOP

    def _arm(self, at: i64, word: i64) -> None:
        condition, is_forward = word >> 28, word & 0x800000 != 0
        self.is_conditional = condition < _ALWAYS
        if word & 0x0E000000 == 0x0A000000:  # b, bl, blx
            target, link = at + 8 + _signed(word, 24) * 4, word >> 24 & 1
            self.changes_mode = condition > _ALWAYS
            if self.changes_mode:
                self._direct(CALL, target + 2 * link)
            else:
                self._direct(CALL if link else JUMP, target)
        elif condition > _ALWAYS:
            return
        elif word & 0x0FFFFFD0 == 0x012FFF10:  # bx, blx
            self._indirect(CALL if word & 0x20 else JUMP, word & 15)
        elif word & 0xFFF000F0 == 0xE7F000F0:  # udf
            self.kind = STOP
        elif word & 0x0FFFFFF0 == 0x079FF100 or word & 0x0FFFFFF0 == 0x008FF100:
            # ldr pc, [pc, index, lsl #2], before addresses; add pc, pc, …, before branches
            self._data(SWITCH, at, 8, True, 4 if word & 0x04000000 else 0)
        elif _writes_pc(word):
            is_return = word & 0x0FFFFFFF == 0x01A0F00E or word & 0x0FFFF000 == 0x049DF000
            is_pop = word & 0x0E3F0000 == 0x083D0000
            self._indirect(JUMP, _LR if is_return or is_pop else _NO_REGISTER)
        elif word & 0x0F3F0000 == 0x051F0000:  # ldr, ldrb
            self._data(LOAD, at + 8, word & 0xFFF, is_forward, 1 if word & 0x400000 else 4)
        elif word & 0x0F7F00F0 == 0x014F00D0:  # ldrd
            self._data(LOAD, at + 8, word >> 4 & 0xF0 | word & 15, is_forward, 8)
        elif word & 0x0F3F0E00 == 0x0D1F0A00:  # vldr
            self._data(LOAD, at + 8, (word & 0xFF) * 4, is_forward, 8 if word & 0x100 else 4)
        elif word & 0x0FFF0000 == 0x028F0000 and word >> 12 & 15 != _LR:  # adr
            rotation, byte = (word >> 8 & 15) * 2, word & 0xFF
            distance = (byte >> rotation | byte << (32 - rotation)) & 0xFFFFFFFF
            self._data(ADDRESS, at + 8, distance, True, 4)
        elif word == 0xE320F000 or word == 0xE1A00000:
            self.kind = NOP

    def cases(self, end: i64) -> list[int]:
        """Where the latest SWITCH leads, if its table stops by `end`. One for each entry."""
        code, start, width = self._code, self.target, self.width
        found: list[int] = []
        at = start
        if width != 0 and start - 4 - self._compared_at < _LONGEST_CHECK:
            end = min(end, start + (self._compared_with + 1) * width)
        while width == 0 and at + 4 <= end and code[at + 3] == 0xEA:
            found.append(at)
            at += 4
        while 0 < width <= 2 and at + width <= end:
            entry = i64(code[at]) if width == 1 else i64(read_u16_le(code, at))
            if start + 2 * entry <= at:
                break
            found.append(start + 2 * entry)
            end = start + 2 * entry if start + 2 * entry < end else end
            at += width
        return found


def _writes_pc(word: i64) -> bool:
    if word & 0x0E108000 == 0x08108000:  # ldm
        return True
    if word & 0x0C10F000 == 0x0410F000:  # ldr
        return word & 0x02000010 != 0x02000010
    is_arithmetic = word & 0x01800000 != 0x01000000 and word & 0x02000090 != 0x90
    return word & 0x0C00F000 == 0xF000 and is_arithmetic


def scan(code: bytes, address: int, runs: list[tuple[int, int, str]]) -> Scan:
    """`runs` are the offsets between which the code is Arm (`a`), Thumb (`t`) or data (`d`)."""
    result, decoder = Scan(), Decoder(code, address)
    for number in range(len(runs)):
        start, stop, mode = runs[number]
        at: i64 = start
        end: i64 = stop
        is_thumb = mode == "t"
        if mode == "d" and result.ending == CALLS:  # The call never returns.
            result.ending = STOPS
        while at < end and mode != "d":
            if not decoder.decode(at, end, is_thumb):
                result.undecoded = address + int(at)
                return result
            result.starts = append(result.starts, at)
            if decoder.kind != NOP:
                if result.ending == STOPS:
                    result.resumptions = append(result.resumptions, at)
                result.ending = RUNS_ON
            if decoder.kind == CALL or decoder.kind == JUMP:
                _add_branch(result, decoder, address, at, len(code))
            elif decoder.kind == SWITCH:
                has_data = decoder.width != 0 and number + 1 < len(runs)
                for case in decoder.cases(runs[number + 1][1] if has_data else stop):
                    _add_label(result, at, case)
            if CALL <= decoder.kind <= SWITCH and not decoder.is_conditional:
                result.ending = CALLS if decoder.kind == CALL else STOPS
            at += decoder.size
    return result


def is_one_function(code: bytes, scanned: Scan, needs_prologue: bool) -> bool:
    """Whether code that starts a function holds no second one with the same kind of frame.

    Each such function saves the link register, or none does. Then every block must be the target
    of a jump that no tail call has: a switch, or a conditional one of 16 bits.
    """
    prologues = 0
    for at in scanned.starts:
        first = i64(read_u16_le(code, at))
        word = i64(read_u32_le(code, at)) if at + 4 <= len(code) else first
        is_push = word & 0xC000FFFF == 0x4000E92D or word & 0xFFFFC000 == 0xE92D4000
        if first >> 8 == 0xB5 or is_push or word == 0xED04F84D or word == 0xE52DE004:
            prologues += 1
    own: set[int] = set()
    for number in range(len(scanned.labels)):
        first = i64(read_u16_le(code, scanned.label_sources[number]))
        if first >> 12 == 0xD or first & 0xF500 == 0xB100 or first == 0xE8DF:
            own.add(int(scanned.labels[number]))
    if prologues or needs_prologue:
        return prologues == 1
    return {int(at) for at in scanned.resumptions} <= own


def _add_label(result: Scan, source: i64, target: i64) -> None:
    result.labels = append(result.labels, target)
    result.label_sources = append(result.label_sources, source)


def _add_branch(result: Scan, decoder: Decoder, address: int, at: i64, size: i64) -> None:
    if decoder.kind == JUMP and decoder.is_direct and 0 < decoder.target < size:
        _add_label(result, at, decoder.target)
        return
    here = address + int(at)
    target = (address + int(decoder.target)) % (1 << 32) if decoder.is_direct else None
    branch = Branch(here, here + int(decoder.size), decoder.kind == CALL, target)
    branch.is_conditional = decoder.is_conditional
    if not decoder.is_direct and decoder.register != _NO_REGISTER:
        branch.operand = Operand(int(decoder.register), False)
    result.branches.append(branch)
