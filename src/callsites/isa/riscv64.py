"""64-bit RISC-V. Its branches are decoded here, since capstone lacks most extensions."""

import struct

from callsites.isa.abi import Abi, SignalFrame
from callsites.isa.basic import BasicSet, Sweep, through_slot
from callsites.isa.scan import Branch, Scan
from callsites.objects.relocations import FIELDS, branch_distance

_REGISTERS = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *("t3", "t4", "t5", "t6"),
)
_AUIPC, _JAL, _JALR, _CONDITIONAL = 0x17, 0x6F, 0x67, 0x63
_LINKS = (1, 5)  # ra; and t0, for outlined code and the routines that save registers.
_PADDING = (0x0000, 0x0001, 0x0000_0013)
_TRAPS = (0x9002, 0x0010_0073, 0xC000_1073)
_FAR, _NEAR, _SHORT_CONDITIONAL, _SHORT = (FIELDS["riscv64"][kind] for kind in (17, 16, 44, 45))


def _signed(value: int, bits: int) -> int:
    return (value ^ 1 << bits - 1) - (1 << bits - 1)


def _upper(word: int, address: int) -> int:
    return address + _signed(word & 0xFFFFF000, 32)


class InstructionSet(BasicSet):
    NAME = "riscv64"
    ABI = Abi(
        word=8,
        registers=_REGISTERS,
        stack_pointer=2,
        frame_pointer=8,
        link_register=1,
        preserved=frozenset({2, 8, 9, *range(18, 28)}),
        arguments=tuple(range(10, 18)),
        result=10,
        frame_record=-16,
        core_order=" ".join(["pc", *_REGISTERS[1:]]),
        signal_frame=SignalFrame(
            trampolines=(b"\x93\x08\xb0\x08\x73\x00\x00\x00",),  # li a7, 139; ecall
            offset=304,
            order=" ".join(["pc", *_REGISTERS[1:]]),
        ),
    )

    def scan(self, code: bytes, address: int) -> Scan:
        sweep, at, previous = Sweep(address, len(code)), 0, 0
        while at < len(code):
            size = 4 if code[at] & 3 == 3 else 2
            if code[at] & 0x1F == 0x1F or at + size > len(code):
                sweep.scan.undecoded = address + at
                break
            word = int.from_bytes(code[at : at + size], "little")
            sweep.step(address + at, size, word in _PADDING)
            _classify(word, previous, address + at, sweep)
            at, previous = at + size, word
        return sweep.scan

    def stub_jump(self, code: bytes, address: int) -> Branch | None:
        """auipc t3, high; ld t3, low(t3); jalr t1, t3"""
        first, load, jump = struct.unpack("<III", code[:12].ljust(12, b"\0"))
        if first & 0x7F != _AUIPC or load & 0x707F != 0x3003 or jump & 0x7F != _JALR:
            return None
        return through_slot(address + 8, _upper(first, address) + _signed(load >> 20, 12))


def _classify(word: int, previous: int, here: int, sweep: Sweep) -> None:
    opcode, link, source = word & 0x7F, word >> 7 & 31, word >> 15 & 31
    if opcode == _JAL:
        sweep.branch(link != 0, here + branch_distance(word, _FAR))
    elif opcode == _CONDITIONAL:
        sweep.branch(False, here + branch_distance(word, _NEAR), is_conditional=True)
    elif opcode == _JALR and previous & 0xFFF == source << 7 | _AUIPC:
        target = _upper(previous, here - 4) + _signed(word >> 20, 12)
        sweep.branch(link != 0, target).lead = here - 4
    elif opcode == _JALR:
        _indirect(link != 0, source if word >> 20 == 0 else None, sweep)
    elif word in _TRAPS or word == 0:
        sweep.stop()
    elif word & 0xE003 == 0xA001:  # c.j
        sweep.branch(False, here + branch_distance(word, _SHORT))
    elif word & 0xC003 == 0xC001:  # c.beqz, c.bnez
        sweep.branch(False, here + branch_distance(word, _SHORT_CONDITIONAL), is_conditional=True)
    elif word & 0xE07F == 0x8002:  # c.jr, c.jalr
        _indirect(bool(word & 0x1000), link, sweep)


def _indirect(is_call: bool, register: int | None, sweep: Sweep) -> None:
    if not is_call and register in _LINKS:
        sweep.stop()
    else:
        sweep.branch(is_call, None, register)
