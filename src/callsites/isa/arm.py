"""32-bit Arm with Thumb. Mapping symbols tell which of the two, or data, lies where."""

import struct
from bisect import bisect_right

from callsites.isa import arm_scan, instructions
from callsites.isa.abi import Abi, SignalFrame
from callsites.isa.basic import BasicSet, through_slot
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch, Scan

_REGISTERS = (*(f"r{number}" for number in range(13)), "sp", "lr")


class InstructionSet(BasicSet):
    NAME = "arm"
    ABI = Abi(
        word=4,
        registers=_REGISTERS,
        stack_pointer=13,
        frame_pointer=11,
        link_register=14,
        preserved=frozenset({*range(4, 12), 13}),
        arguments=(0, 1, 2, 3),
        result=0,
        frame_record=None,
        core_order=" ".join([*_REGISTERS, "pc"]),
        signal_frame=SignalFrame(
            # mov r7, #119; svc #0, as Arm and as Thumb
            trampolines=(b"\x77\x70\xa0\xe3\x00\x00\x00\xef", b"\x4f\xf0\x77\x07\x00\xdf"),
            offset=32,
            order=" ".join([*_REGISTERS, "pc"]),
        ),
    )

    def _runs(self, address: int, size: int) -> list[tuple[int, int, str]]:
        """The offsets between which some code has one mode, and that mode."""
        index, position, runs = bisect_right(self.modes, (address, "z")), 0, []
        while position < size:
            stop = min(size, self.modes[index][0] - address) if index < len(self.modes) else size
            if position < stop:
                runs.append((position, stop, self.modes[index - 1][1] if index else "a"))
            index, position = index + 1, stop
        return runs

    def disassemble(self, code: bytes, address: int) -> list[Instruction]:
        return [
            instruction
            for start, end, mode in self._runs(address, len(code))
            if mode != "d"
            for instruction in instructions.disassemble(
                "thumb" if mode == "t" else "arm", code[start:end], address + start
            )
        ]

    def scan(self, code: bytes, address: int) -> Scan:
        return arm_scan.scan(code, address, self._runs(address, len(code)))

    def stub_jump(self, code: bytes, address: int) -> Branch | None:
        """add ip, pc, #a; add ip, ip, #b; ldr pc, [ip, #c]!, perhaps after Thumb's `bx pc`."""
        skipped = 4 * code.startswith(b"\x78\x47")
        slot = address + skipped + 8
        for n, (word,) in enumerate(struct.iter_unpack("<I", code[skipped : len(code) & -4][:16])):
            if word >> 12 == (0xE28CC if n else 0xE28FC):
                rotation = (word >> 8 & 15) * 2
                slot += (word & 0xFF) >> rotation | (word & 0xFF) << 32 - rotation
            elif n and word >> 12 == 0xE5BCF:
                return through_slot(address + skipped + 4 * n, (slot + (word & 0xFFF)) % 2**32)
            else:
                break
        return None
