"""The effects of x86-64 instructions, from capstone's text."""

import re
from typing import final

from callsites.isa.effects import (
    SCRATCH,
    CallOut,
    Clobber,
    Effect,
    Jump,
    Load,
    Move,
    MoveAddress,
    Return,
    Select,
    Store,
)
from callsites.isa.instructions import Instruction

_RAX, _RDX, _RCX, _RBP, _RSP = 0, 1, 2, 6, 7
_LEGACY = ("ax", "dx", "cx", "bx", "si", "di", "bp", "sp")
REGISTERS: dict[str, tuple[int, int]] = {
    name: (number, bits)
    for number, stem in enumerate(_LEGACY)
    for name, bits in (
        (f"r{stem}", 64),
        (f"e{stem}", 32),
        (stem, 16),
        (f"{stem.removesuffix('x')}l", 8),
        (f"{stem[0]}h", 0),
    )
    if bits or number < 4
} | {
    f"r{number}{suffix}": (number, bits)
    for number in range(8, 16)
    for suffix, bits in (("", 64), ("d", 32), ("w", 16), ("b", 8))
}
"""Each name's DWARF number, and how many of the low bits it is."""

_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32}
_MEMORY = r"(?:(\w+) ptr )?(\w+:)?\[(r\w+\b(?!\*))?(.*?)(?:(?: ([+-]) |(?<=\[))(0x\w+|\d+))?\]"
_NO_EFFECT = r"cmp|test|bt|nop|endbr64|pause|prefetch\w*|[lms]fence|v?u?comis[sd]|vzeroupper"
# They write no general register but their first operand.
_PLAIN = (
    r"and|andn|x?or|not|neg|ad[dc]|s[ub]b|inc|dec|s[ah][lr][dx]?|ro[lr]x?|set\w+|bs[fr]|bt[crs]"
    r"|bswap|[lt]zcnt|popcnt|bzhi|bls\w+|imul|mov\w*|lea|cvt\w+"
)


@final
class _Memory:
    def __init__(
        self, before: list[Effect], base: int | None, offset: int, size: int | None, is_exact: bool
    ) -> None:
        self.before = before
        self.base = base
        self.offset = offset
        self.size = size
        self.is_exact = is_exact


def _memory(operand: str, instruction: Instruction) -> _Memory | None:
    match = re.match(_MEMORY, operand)
    if match is None:
        return None
    offset, size = int((match[5] or "") + (match[6] or "0"), 0), _SIZES.get(match[1])
    is_exact = not match[2] and not match[4]
    if match[3] == "rip":
        address = instruction.address + instruction.size + offset
        return _Memory([MoveAddress(SCRATCH, address)], SCRATCH, 0, size, is_exact)
    if match[3] is None:
        return _Memory([Move(SCRATCH, None, offset)], SCRATCH, 0, size, is_exact)
    return _Memory([], REGISTERS.get(match[3], (None,))[0], offset, size, is_exact)


def effects(instruction: Instruction) -> list[Effect]:
    *prefixes, mnemonic = instruction.mnemonic.split()
    operands = instruction.operands.split(", ")
    if mnemonic.startswith(("j", "loop")):
        target = int(operands[0], 0) if operands[0][:1].isdigit() else None
        return [*[Clobber((_RCX,))] * (mnemonic[0] == "l"), Jump(target, mnemonic != "jmp")]
    if mnemonic in ("ret", "ud2", "int3", "hlt"):
        return [Return()]
    if re.fullmatch(_NO_EFFECT, mnemonic):
        return []
    if mnemonic == "call":
        return [CallOut()]
    if mnemonic in ("push", "pop", "leave"):
        return _stack_effects(mnemonic, REGISTERS.get(operands[0], (None,))[0])
    is_string = instruction.operands.count("[") > 1 or any(p.startswith("rep") for p in prefixes)
    is_vector = "mm" in instruction.operands and "str" not in mnemonic
    is_plain = re.fullmatch(_PLAIN, mnemonic) and (mnemonic != "imul" or len(operands) > 1)
    if (is_plain or is_vector or mnemonic.startswith("cmov")) and not is_string:
        return _written(mnemonic, operands, instruction)
    if mnemonic in ("mul", "imul", "div", "idiv", "cqo", "cdq", "cdqe", "cwde"):
        return [Clobber((_RAX,) if mnemonic[-1] == "e" else (_RAX, _RDX))]
    named = [REGISTERS[name][0] for name in operands if name in REGISTERS]
    if mnemonic in ("xchg", "xadd", "cmpxchg") or mnemonic[0] == "f":
        return [*_written("", operands, instruction), Clobber((_RAX, *named))]
    is_frugal = is_string or mnemonic == "syscall"
    spoiled = [
        n for n in range(16) if n != _RSP and not (is_frugal and n in (3, 6, 12, 13, 14, 15))
    ]
    return [*_written("", operands, instruction), Clobber(tuple(spoiled))]


def _stack_effects(mnemonic: str, register: int | None) -> list[Effect]:
    if mnemonic == "push":
        return [Store(register, _RSP, -8, 8), Move(_RSP, _RSP, -8)]
    if mnemonic == "leave":
        return [Move(_RSP, _RBP), *_stack_effects("pop", _RBP)]
    return [Load(SCRATCH if register is None else register, _RSP, 0, 64), Move(_RSP, _RSP, 8)]


def _written(mnemonic: str, operands: list[str], instruction: Instruction) -> list[Effect]:
    """The effect on the first operand."""
    second = operands[1] if len(operands) == 2 else ""
    source, source_bits = REGISTERS.get(second, (None, 0))
    if memory := _memory(operands[0], instruction):
        stored = source if mnemonic == "mov" and source_bits else None
        size = memory.size if memory.is_exact else None
        return (
            []
            if memory.base is None
            else [Store(stored, memory.base, memory.offset, size)] * (not memory.before)
        )
    if operands[0] not in REGISTERS:
        return []
    target, bits = REGISTERS[operands[0]]
    number = int(second, 0) if re.fullmatch(r"-?(0x\w+|\d+)", second) else None
    memory = _memory(second, instruction)
    if bits < 32:  # It keeps the rest of the register.
        return [Clobber((target,))]
    if mnemonic in ("mov", "movabs", "movzx", "movsx", "movsxd") and (
        source_bits or number is not None
    ):
        is_signed = mnemonic.startswith("movs")
        moved = Move(target, source, number or 0, source_bits or bits, is_signed)
        return [moved, Move(target, target, 0, bits)]
    if mnemonic in ("add", "sub") and number is not None:
        return [Move(target, target, number if mnemonic == "add" else -number, bits)]
    if mnemonic == "xor" and second == operands[0]:
        return [Move(target, None)]
    if mnemonic.startswith("cmov"):
        return [Select(target, (target, source))]
    if memory and memory.base is not None and mnemonic == "lea":
        moved = Move(target, memory.base, memory.offset, bits)
        return [*memory.before, moved, *[Clobber((target,))] * (not memory.is_exact)]
    if memory and memory.base is not None and memory.is_exact and mnemonic in ("mov", "movzx"):
        return [*memory.before, Load(target, memory.base, memory.offset, 8 * (memory.size or 8))]
    return [Clobber((target,))]
