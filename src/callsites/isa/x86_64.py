"""What x86-64 code means. Operands are in Intel order, as capstone prints them."""

import re

from callsites.isa import instructions as generic
from callsites.isa.abi import Abi, SignalFrame
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch
from callsites.isa.x86_effects import effects as effects
from callsites.isa.x86_effects import lane_effects as lane_effects
from callsites.isa.x86_scan import find_mentions as find_mentions
from callsites.isa.x86_scan import scan as scan

_NUMBERED = "r8 r9 r10 r11 r12 r13 r14 r15"
ABI = Abi(
    word=8,
    registers=tuple(f"rax rdx rcx rbx rsi rdi rbp rsp {_NUMBERED} rip".split()),
    stack_pointer=7,
    frame_pointer=6,
    link_register=None,
    preserved=frozenset({3, 6, 7, 12, 13, 14, 15}),
    arguments=(5, 4, 1, 2, 8, 9),
    result=0,
    frame_record=0,
    core_order="r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi - pc - - rsp",
    signal_frame=SignalFrame(
        trampolines=(
            b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",  # mov rax, 15; syscall
            b"\xb8\x0f\x00\x00\x00\x0f\x05",  # mov eax, 15; syscall
        ),
        offset=40,
        order=f"{_NUMBERED} rdi rsi rbp rbx rdx rax rcx rsp pc",
    ),
)
# The linker pads a jump through the GOT that it made direct; -mharden-sls adds a trap.
JUMP_TRAILERS: tuple[bytes, ...] = (b"\x90", b"\xcc")
SHORT_JUMP_REACH = 130
HAS_EFFECTS = True
CALL_KEEPS_RETURN_ADDRESS = True


def disassemble(code: bytes, address: int) -> list[Instruction]:
    return generic.disassemble("x86_64", code, address)


def stub_jump(code: bytes, address: int) -> Branch | None:
    branches = scan(code[:16], address).branches
    return branches[0] if branches and not branches[0].is_call else None


def thunk_jump(code: bytes, address: int) -> Branch | None:
    branches = scan(code, address).branches
    # A retpoline calls its own last two instructions, which overwrite the return address.
    if len(branches) == 2 and branches[1].is_disguised_as_return:
        return branches[1] if address < (branches[0].target or 0) < branches[1].end else None
    return None


def sets_frame_pointer(instruction: Instruction) -> bool:
    return str(instruction) == "mov rbp, rsp"


def calls_tls_descriptor(code: bytes) -> bool:
    return b"\x48\x8d\x05" in code and code[-2:] == b"\xff\x10"  # lea rax; call [rax]


def checked_type(before: bytes) -> bytes | None:
    """mov r10d, -tag; add r10d, [target - 4]; je +2; ud2"""
    match = re.search(
        rb"\x41[\xba\xbb](....)[\x44\x45]\x03.\x24?\xfc\x74\x02\x0f\x0b\Z", before, re.S
    )
    return match and (-int.from_bytes(match[1], "little") % 2**32).to_bytes(4, "little")
