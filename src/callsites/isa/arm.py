"""32-bit Arm with Thumb. Mapping symbols tell which of the two, or data, lies where."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator

from callsites.isa import instructions
from callsites.isa.abi import Abi, SignalFrame
from callsites.isa.basic import BasicSet, Sweep, through_slot
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch, Scan

_REGISTERS = (*(f"r{number}" for number in range(13)), "sp", "lr")
_NUMBERS = {name: n for n, name in enumerate(_REGISTERS)} | {"sb": 9, "sl": 10, "fp": 11, "ip": 12}
_CONDITION = r"(eq|ne|[ch]s|cc|lo|mi|pl|v[sc]|hi|ls|[gl][et])?(?:\.[nw])?"
_BRANCH = re.compile(rf"(bl?x?|cbn?z){_CONDITION}")
_RETURN = r"(?:sp!, )?\{.*pc\}|pc, \[sp\], #\w+|pc, lr"
_TABLE = r"pc, \[?pc, r\d+, lsl #2\]?"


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

    def _runs(self, code: bytes, address: int) -> Iterator[tuple[list[Instruction], int | None]]:
        """The instructions of each stretch that is not data, and where it stopped decoding."""
        index, position, end = (
            bisect_right(self.modes, (address, "z")),
            address,
            address + len(code),
        )
        while position < end:
            mode = self.modes[index - 1][1] if index else "a"
            stop = min(end, self.modes[index][0]) if index < len(self.modes) else end
            if mode != "d" and position < stop:
                part = code[position - address : stop - address]
                found = instructions.disassemble("thumb" if mode == "t" else "arm", part, position)
                reached = position + sum(instruction.size for instruction in found)
                yield found, (None if reached == stop else reached)
            index, position = index + 1, stop

    def disassemble(self, code: bytes, address: int) -> list[Instruction]:
        return [instruction for run, _ in self._runs(code, address) for instruction in run]

    def scan(self, code: bytes, address: int) -> Scan:
        sweep = Sweep(address, len(code))
        for run, undecoded in self._runs(code, address):
            for instruction in run:
                sweep.step(instruction.address, instruction.size, instruction.mnemonic[:3] == "nop")
                _classify(instruction, sweep)
            if undecoded is not None:
                sweep.scan.undecoded = undecoded
                break
        return sweep.scan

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


def _classify(instruction: Instruction, sweep: Sweep) -> None:
    mnemonic, operands = instruction.mnemonic, instruction.operands
    if branch := _BRANCH.fullmatch(mnemonic):
        is_conditional, last = bool(branch[2]) or mnemonic[0] == "c", operands.rpartition(" ")[2]
        is_call = branch[1].startswith("bl")
        if last == "lr" and not is_call:
            sweep.stop(is_conditional)
        elif last != "pc":
            target = int(last[1:], 0) % 2**32 if last[0] == "#" else None
            sweep.branch(is_call, target, _NUMBERS.get(last), is_conditional)
    elif mnemonic.startswith(("tbb", "tbh", "udf", "trap")):
        sweep.stop()
    elif (operands.startswith("pc,") or operands.endswith("pc}")) and not mnemonic.startswith(
        ("st", "push", "cm")
    ):
        is_conditional = not re.fullmatch(r"(pop|ldm|ldr|mov|add|sub)(\.w)?", mnemonic)
        if re.fullmatch(f"{_RETURN}|{_TABLE}", operands):
            sweep.stop(is_conditional)
        else:
            sweep.branch(False, None, None, is_conditional)
