"""What A64 code means."""

import struct

from callsites.isa import instructions as generic
from callsites.isa.abi import Abi, SignalFrame
from callsites.isa.arm64_effects import effects as effects
from callsites.isa.arm64_scan import find_mentions as find_mentions
from callsites.isa.arm64_scan import scan as scan
from callsites.isa.arm64_scan import stub_jump as stub_jump
from callsites.isa.effects import Effect
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch

_REGISTERS = (*(f"x{number}" for number in range(31)), "sp")
ABI = Abi(
    word=8,
    registers=_REGISTERS,
    stack_pointer=31,
    frame_pointer=29,
    link_register=30,
    preserved=frozenset({*range(19, 30), 31}),
    arguments=tuple(range(8)),
    result=0,
    frame_record=0,
    core_order=" ".join([*_REGISTERS, "pc"]),
    signal_frame=SignalFrame(
        trampolines=(b"\x68\x11\x80\xd2\x01\x00\x00\xd4",),  # mov x8, #139; svc #0
        offset=312,
        order=" ".join([*_REGISTERS, "pc"]),
    ),
)
# The barriers of -mharden-sls: dsb and isb, or sb.
JUMP_TRAILERS: tuple[bytes, ...] = (bytes.fromhex("9f3f03d5df3f03d5"), bytes.fromhex("ff3003d5"))
SHORT_JUMP_REACH = 0
HAS_EFFECTS = True
CALL_KEEPS_RETURN_ADDRESS = False

_VENEER_REGISTER = 16


def disassemble(code: bytes, address: int) -> list[Instruction]:
    return generic.disassemble("arm64", code, address)


def thunk_jump(code: bytes, address: int) -> Branch | None:
    """A veneer builds its target in x16. A lone `b` could as well be a function that ran."""
    jump = stub_jump(code, address)
    if jump is None or jump.address == address or code[0] & 31 != _VENEER_REGISTER:
        return None
    return jump if jump.target is not None or code[3] == 0x58 else None  # 0x58: ldr, of a literal


def sets_frame_pointer(instruction: Instruction) -> bool:
    return instruction.mnemonic in ("mov", "add") and instruction.operands.startswith("x29, sp")


def calls_tls_descriptor(code: bytes) -> bool:
    load, add = (int.from_bytes(code[at : at + 4], "little") for at in (-12, -8))
    return load & 0xFFC003E0 == 0xF9400000 and add & 0xFFC003FF == 0x91000000  # from x0; to x0


def lane_effects(instruction: Instruction) -> list[Effect]:
    return []


def checked_type(before: bytes) -> bytes | None:
    """ldur w16, [target, -4]; movk w17, low; movk w17, high; cmp w16, w17; b.eq +8; brk"""
    if len(before) < 24:
        return None
    load, low, high, _, skip, trap = struct.unpack("<6I", before[-24:])
    shape = (load & 0xFFFFFC00, low >> 21, high >> 21, skip, trap >> 21)
    if shape != (0xB85FC000, 0x394, 0x395, 0x54000040, 0x6A1):
        return None
    return struct.pack("<HH", low >> 5 & 0xFFFF, high >> 5 & 0xFFFF)
