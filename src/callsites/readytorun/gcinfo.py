"""A method's GcInfo, versions 2 to 4, x64 and arm64: where it can stop, and what is live there."""

from typing import Final, final

from mypy_extensions import i64

from callsites.model import limits
from callsites.model.errors import DamagedDataError
from callsites.readytorun.bits import Bits
from callsites.readytorun.liveness import Transition, read_live_sets, read_transitions

CALLER_SP: Final = 0
OWN_SP: Final = 1
STACK_BASE: Final = 2
IN_REGISTER: Final = 3
X64_REGISTERS: Final = ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi"] + [
    f"r{n}" for n in range(8, 16)
]

_SECURITY_OBJECT: Final = 0x02
_GS_COOKIE: Final = 0x04
_PSP_SYM: Final = 0x08
_GENERICS_CONTEXT: Final = 0x30
_HAS_STACK_BASE: Final = 0x40
_EDIT_AND_CONTINUE: Final = 0x100
_REVERSE_PINVOKE: Final = 0x200


@final
class GcSlot:
    def __init__(self, base: int, number: int, flags: int, is_tracked: bool) -> None:
        self.base = base
        self.number = number
        """Of the register, or the offset in bytes from the base."""
        self.flags = flags
        self.is_interior = flags & 1 != 0
        self.is_pinned = flags & 2 != 0
        self.is_tracked = is_tracked


@final
class GcInfo:
    def __init__(self, data: bytes, offset: int, version: int, is_arm64: bool) -> None:
        bits = Bits(data, offset)
        self.version = version
        self._is_arm64 = is_arm64
        self._unit: i64 = 4 if is_arm64 and version >= 4 else 1
        self.is_slim = not bits.bit()
        self.flags = int(bits.fixed(1) * _HAS_STACK_BASE if self.is_slim else bits.fixed(10))
        self.return_kind = int(bits.fixed(2 if self.is_slim else 4)) if version < 4 else None
        self.code_length = int(bits.unsigned(8)) * (4 if is_arm64 else 1)
        self.stack_base: int | None = None
        self.special: dict[str, int] = {}
        """The fat header's sizes, and the offsets of its special slots."""
        self.safepoints: list[int] = []
        """Return addresses, from the method's start."""
        self.ranges: list[tuple[int, int]] = []
        self.slots: list[GcSlot] = []
        self.live: list[list[int]] = []
        """For each safepoint: the tracked slots that are live."""
        self.transitions: list[Transition] = []
        self._read_header(bits)
        self._read_body(bits)

    def _read_header(self, bits: Bits) -> None:
        flags, special, unit = self.flags, self.special, self._unit
        usual_base = 29 if self._is_arm64 else 5
        if self.is_slim:
            self.stack_base = usual_base if flags else None
            return
        if flags & (_GS_COOKIE | _GENERICS_CONTEXT | _SECURITY_OBJECT):
            special["prolog_size"] = (bits.unsigned(5) + 1) * unit
        if flags & _GS_COOKIE:
            special["epilog_size"] = bits.unsigned(3) * unit
        if flags & _SECURITY_OBJECT:
            special["security_object"] = bits.signed(6) * 8
        if flags & _GS_COOKIE:
            special["gs_cookie"] = bits.signed(6) * 8
        if flags & _PSP_SYM and self.version < 4:
            special["psp_sym"] = bits.signed(6) * 8
        if flags & _GENERICS_CONTEXT:
            special["generics_context"] = bits.signed(6) * 8
        if flags & _HAS_STACK_BASE:
            self.stack_base = int(bits.unsigned(2 if self._is_arm64 else 3)) ^ usual_base
        if flags & _EDIT_AND_CONTINUE:
            special["edit_and_continue_size"] = bits.unsigned(4)
            if self._is_arm64:
                special["fixed_frame_size"] = bits.unsigned(4)
        if flags & _REVERSE_PINVOKE:
            special["reverse_pinvoke_frame"] = bits.signed(6) * 8
        special["outgoing_area_size"] = bits.unsigned(3) * 8

    def _read_body(self, bits: Bits) -> None:
        unit = self._unit
        safepoint_count = bits.count(3 if self._is_arm64 else 2)
        range_count = i64(0) if self.is_slim else bits.count(1)
        width = (self.code_length // int(unit) - 1).bit_length()
        if safepoint_count > self.code_length:
            raise DamagedDataError("its GC info has more safepoints than code")
        for _ in range(safepoint_count):
            self.safepoints.append(bits.fixed(width) * unit + (1 if self.version < 4 else 0))
        end: i64 = 0
        for _ in range(range_count):
            start = end + bits.unsigned(6) * unit
            end = start + (bits.unsigned(6) + 1) * unit
            self.ranges.append((start, end))
        tracked = self._read_slots(bits)
        if tracked * max(safepoint_count, end // 64) > limits.LIVENESS_BITS:
            raise DamagedDataError("its GC info is over the limit on size")
        self.live = read_live_sets(bits, safepoint_count, tracked)
        if tracked and range_count:
            self.transitions = read_transitions(bits, self.ranges, unit, tracked)

    def _read_slots(self, bits: Bits) -> i64:
        """Gives how many are tracked. A slot after one without flags is stored as a step."""
        registers = bits.count(3 if self._is_arm64 else 2) if bits.bit() else i64(0)
        on_stack = untracked = i64(0)
        if bits.bit():
            on_stack, untracked = bits.count(2), bits.count(1)
        number = flags = i64(0)
        for n in range(registers):
            if n == 0 or flags:
                number, flags = bits.unsigned(3), bits.fixed(2)
            else:
                number += bits.unsigned(2) + 1
            self.slots.append(GcSlot(IN_REGISTER, number, flags, True))
        for n in range(on_stack + untracked):
            base = bits.fixed(2)
            if base == IN_REGISTER:
                raise DamagedDataError("a slot in its GC info has no base")
            if n in (0, on_stack) or flags:
                number, flags = bits.signed(6), bits.fixed(2)
            else:
                number += bits.unsigned(4)
            self.slots.append(GcSlot(base, 8 * number, flags, n < on_stack))
        return registers + on_stack

    def register_name(self, number: int) -> str:
        return f"x{number}" if self._is_arm64 else X64_REGISTERS[number % 16]

    def location(self, slot: GcSlot) -> str:
        if slot.base == IN_REGISTER:
            return self.register_name(slot.number)
        is_from_sp = slot.base == OWN_SP or self.stack_base is None
        base = "sp" if is_from_sp else self.register_name(self.stack_base or 0)
        return ("caller sp" if slot.base == CALLER_SP else base) + f"{slot.number:+}"

    def live_at(self, offset: int, is_return_address: bool) -> list[GcSlot]:
        """With the untracked slots, which are live throughout."""
        live: set[int] = set()
        inside = offset - 1 if is_return_address and self.version < 4 else offset
        if offset in self.safepoints:
            live = set(self.live[self.safepoints.index(offset)])
        elif any(start <= inside < end for start, end in self.ranges):
            for at, slot, becomes_live in self.transitions:
                if at <= inside and becomes_live:
                    live.add(slot)
                elif at <= inside:
                    live.discard(slot)
        return [each for n, each in enumerate(self.slots) if n in live or not each.is_tracked]
