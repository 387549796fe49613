"""Tells Arm code, Thumb code and data apart, where the mapping symbols that do so were stripped.

Data among the code is what an instruction loads, or a switch's table. The mode changes only
between functions, and comes from a symbol, from the calls to the function, or from how it starts.
"""

from typing import Final, final

from librt.strings import read_i32_le, read_u16_le, read_u32_le
from mypy_extensions import i64

from callsites.isa.arm_scan import ADDRESS, CALL, JUMP, LOAD, NOP, STOP, SWITCH, Decoder

# What is known of a halfword.
_START: Final = 1  # A symbol or an unwind entry starts here.
_STATED: Final = 2  # A symbol gives the mode, which is one of the next two.
_ENTERED_AS_ARM: Final = 4
_ENTERED_AS_THUMB: Final = 8
_LABEL: Final = 16
_LOADED: Final = 32
_ADDRESSED: Final = 64
_ENTERED: Final = 12
_CODE: Final = 29

_LLD_FILL: Final = 0xD4D4
_V8_FILL: Final = 0xCCCC
_VECTOR_BYTES: Final = 16
_FARTHEST_CASE: Final = 1 << 17
_SAMPLE_BYTES: Final = 32


def infer_modes(
    code: bytes, address: int, starts: list[int], symbols: list[int]
) -> list[tuple[int, str]]:
    """Where Arm code (`a`), Thumb code (`t`) and data (`d`) start in a section.

    `starts` are known to start functions. So are `symbols`, whose lowest bit is set for Thumb.
    """
    survey = _Survey(code, address)
    for start in starts:
        survey.mark_address(start, _START)
    for value in symbols:
        mode = _ENTERED_AS_THUMB if value & 1 else _ENTERED_AS_ARM
        survey.mark_address(value, _START | _STATED | mode)
    survey.run()  # Calls and loads also point backwards, so the first pass only collects them.
    return survey.run()


@final
class _Survey:
    def __init__(self, code: bytes, address: int) -> None:
        self._code = code
        self._address = address
        self._size: i64 = len(code) & ~1
        self._skew: i64 = address & 3
        self._marks = bytearray(len(code) // 2 + 2)
        self._lasting = bytearray(len(self._marks))
        """The marks that the next pass starts with. It makes again those that point forwards."""
        self._position: i64 = self._size
        self._modes: list[tuple[int, str]] = []

    def mark_address(self, address: int, mark: i64) -> None:
        if 0 <= address - self._address < int(self._size):
            self._mark(address - self._address, mark)

    def _mark(self, at: i64, mark: i64) -> None:
        if 0 <= at < self._size and not self._marks_at(at) & _STATED:
            self._marks[at >> 1] = self._marks_at(at) | mark
            if at <= self._position:
                self._lasting[at >> 1] = i64(self._lasting[at >> 1]) | mark

    def _marks_at(self, at: i64) -> i64:
        return i64(self._marks[at >> 1])

    def _emit(self, at: i64, mode: str) -> None:
        if not self._modes or self._modes[-1][1] != mode:
            self._modes.append((self._address + int(at), mode))

    def run(self) -> list[tuple[int, str]]:
        self._modes, self._marks = [], bytearray(self._lasting)
        decoder = Decoder(self._code, self._address)
        at: i64 = 0
        last: i64 = STOP  # What the last instruction did, padding aside.
        is_thumb, follows_indirect_jump = True, False
        while at < self._size:
            marks = self._marks_at(at)
            # Data never lies where an instruction runs on, but a call may never return.
            if (
                marks & _START
                or CALL <= last <= SWITCH
                or (decoder.kind == NOP and marks == _LOADED)
            ):
                end = at if marks & _START else self._end_of_data(at, follows_indirect_jump)
                if end > at:
                    self._emit(at, "d")
                    at, last, follows_indirect_jump = end, STOP, False
                    continue
                if marks & _START or (marks & _ENTERED if last == CALL else not marks & _LABEL):
                    is_thumb = self._is_thumb(at, is_thumb)
                self._emit(at, "t" if is_thumb else "a")
            end = at + 2 if self._marks_at(at + 2) & _START else self._size
            if not decoder.decode(at, end, is_thumb):
                self._emit(at, "d")
                at, last = at + 2, STOP
                continue
            self._position = at
            self._note(decoder, is_thumb)
            at += decoder.size
            if decoder.kind != NOP:
                last = LOAD if decoder.is_conditional else decoder.kind
                follows_indirect_jump = last == JUMP and not decoder.is_direct
            if decoder.kind == SWITCH:
                self._mark_table(decoder)
            elif decoder.changes_mode and decoder.kind != CALL:
                self._emit(at, "d")
                at += (at + self._skew) & 2
                is_thumb, last = False, STOP
                self._mark(at, _LABEL)
        return self._modes

    def _note(self, decoder: Decoder, is_thumb: bool) -> None:
        if decoder.kind == LOAD:
            self._mark_data(decoder.target, decoder.target + decoder.width)
        elif decoder.kind == ADDRESS and not decoder.target & 1:
            self._mark(decoder.target, _ADDRESSED)
        elif decoder.kind == CALL and decoder.is_direct:
            to_thumb = is_thumb != decoder.changes_mode
            self._mark(decoder.target, _ENTERED_AS_THUMB if to_thumb else _ENTERED_AS_ARM)
        elif decoder.kind == JUMP and decoder.is_direct:
            # It may be a tail call, and keeps the mode.
            self._mark(decoder.target, _ENTERED_AS_THUMB if is_thumb else _ENTERED_AS_ARM)

    def _mark_data(self, start: i64, end: i64) -> None:
        for at in range(start & ~1, end, 2):
            self._mark(at, _LOADED)

    def _mark_table(self, decoder: Decoder) -> None:
        start = end = decoder.target
        if decoder.width == 4:  # Its entries are addresses in this section.
            while end + 4 <= self._size and self._is_own_address(end):
                end += 4
        elif decoder.width:
            longest = start + 1024 * decoder.width
            while end < self._size and end < longest and not self._marks_at(end) & _CODE:
                end += 2
            cases = decoder.cases(end)
            end = start + len(cases) * decoder.width
            for case in cases:
                self._mark(case, _LABEL)
        self._mark_data(start, end)

    def _is_own_address(self, at: i64) -> bool:
        return 0 <= int(read_u32_le(self._code, at)) - self._address < int(self._size)

    def _end_of_data(self, start: i64, follows_indirect_jump: bool) -> i64:
        """`start` itself if there is code."""
        code, marks = self._code, self._marks_at(start)
        if marks & _CODE:  # Data that passes for code costs less than a jump that is overlooked.
            return start
        if marks & _LOADED:
            return start + 2
        end = start
        if marks & _ADDRESSED:
            while end + 4 <= self._size and not self._marks_at(end) & _CODE:
                is_case = -_FARTHEST_CASE < i64(read_i32_le(code, end)) < _FARTHEST_CASE
                if not is_case and (follows_indirect_jump or end - start >= _VECTOR_BYTES):
                    break
                end += 4
            return end
        half = i64(read_u16_le(code, start))
        if half != 0 and half != _LLD_FILL and half != _V8_FILL:
            return start
        is_last_half = (start + self._skew) & 2 != 0 or start + 4 > self._size
        return start + 2 if is_last_half or i64(read_u16_le(code, start + 2)) == half else start

    def _is_thumb(self, at: i64, was_thumb: bool) -> bool:
        """The mode of code into which nothing runs on."""
        marks = self._marks_at(at)
        if marks & _STATED:
            return marks & _ENTERED_AS_THUMB != 0
        if (at + self._skew) & 2 or at + 4 > self._size:
            return True
        word = i64(read_u32_le(self._code, at))
        # Arm's `push {…, lr}` also reads as a short Thumb instruction and half of a wide push.
        is_wide_push = (
            at + 6 <= self._size and i64(read_u16_le(self._code, at + 4)) & 0xE010 == 0x4010
        )
        if (word & 0xFFFFC000 == 0xE92D4000 and not is_wide_push) or word == 0xE12FFF1E:  # bx lr
            return False
        may_be_arm = _is_common_arm(word) if was_thumb else word >> 28 == 0xE
        if word & 0xFF00 == 0xB500 and not may_be_arm:  # push {…, lr}
            return True
        if marks & _ENTERED and marks & _ENTERED != _ENTERED:
            return marks & _ENTERED_AS_THUMB != 0
        return not self._looks_like_arm(at, was_thumb)

    def _looks_like_arm(self, start: i64, was_thumb: bool) -> bool:
        """Nearly every Arm instruction starts with 0xE, for `always`. The last mode is favoured."""
        words: i64 = 0
        unconditional: i64 = 0
        common: i64 = 0
        at = start
        while at + 4 <= self._size and at < start + _SAMPLE_BYTES:
            word = i64(read_u32_le(self._code, at))
            words += 1
            if word >> 28 == 0xE or 0xF2 <= word >> 24 <= 0xF5:  # Vectors have no condition.
                unconditional += 1
            if _is_common_arm(word):
                common += 1
            if word == 0xE12FFF1E or word & 0xFFFF8000 == 0xE8BD8000:  # bx lr; pop {…, pc}
                break
            at += 4
        first = i64(read_u32_le(self._code, start))
        is_mostly = 4 * unconditional >= 3 * words
        if was_thumb:
            return (
                first >> 28 == 0xE and is_mostly and (2 * common >= words or first >> 16 == 0xE59F)
            )
        return first >> 28 == 0xE or is_mostly or (common > 0 and 3 * unconditional > words)


def _is_common_arm(word: i64) -> bool:
    """Arithmetic, a load, a store, a push or a pop, in a form that Thumb code seldom has."""
    return 0xE1 <= word >> 24 <= 0xE5 or word >> 16 == 0xE92D or word >> 16 == 0xE8BD
