"""The effects of A64 instructions, from capstone's text."""

import re

from callsites.isa.effects import (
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

_REGISTERS = {
    f"{letter}{number}": (number, bits)
    for number in range(31)
    for letter, bits in (("x", 64), ("w", 32))
} | {"sp": (31, 64), "fp": (29, 64), "lr": (30, 64)}
_NO_EFFECT = r"c?cm[pn]|tst|fcmpe?|nop|bti|dmb|dsb|isb|prfm"
_ACCESS = r"(\w+)(?:, (\w+))?, \[(\w+)(?:, #(-?\w+))?\](!)?(?:, #(-?\w+))?"
_SIZES = {"x": 8, "w": 4, "q": 16, "d": 8, "s": 4, "h": 2, "b": 1}
_NARROW = {"b": 1, "h": 2}


def immediate(operand: str) -> int:
    return int(operand.removeprefix("#"), 0)


def effects(instruction: Instruction) -> list[Effect]:
    mnemonic, operands = instruction.mnemonic, instruction.operands.split(", ")
    if mnemonic.startswith("ret") or mnemonic in ("brk", "udf"):
        return [Return()]
    if mnemonic == "b" or mnemonic.startswith("b.") or mnemonic in ("cbz", "cbnz", "tbz", "tbnz"):
        return [Jump(immediate(operands[-1]) % 2**64, mnemonic != "b")]
    if mnemonic.startswith(("br", "bl", "svc")):
        return [Jump(None) if mnemonic.startswith("br") else CallOut()]
    if re.fullmatch(_NO_EFFECT, mnemonic):
        return []
    access = re.fullmatch(r"(ld|st)(?:u?r([bh])?|n?p)", mnemonic)
    if access and (match := re.fullmatch(_ACCESS, instruction.operands)):
        return _access(
            access[1] == "ld", _NARROW.get(access[2]) or _SIZES.get(match[1][0], 8), match
        )
    target, bits = _REGISTERS.get(operands[0], (None, 0))
    sources = [_REGISTERS.get(operand, (None,))[0] for operand in operands[1:]]
    if "[" in instruction.operands:  # Atomic, indexed or vector access may write any operand.
        named = [
            _REGISTERS[n][0] for n in re.findall(r"\w+", instruction.operands) if n in _REGISTERS
        ]
        is_load = mnemonic.startswith(("ldr", "ldur")) and instruction.operands.endswith("]")
        stores = [] if is_load else [Store(None, base, 0, None) for base in named]
        written = named[:1] * (target is not None) if is_load else [n for n in named if n != 31]
        return [*stores, Clobber(tuple(written))]
    if target is None:
        return [Clobber((16, 17, 30))] if not instruction.operands else []  # Signing, as a hint.
    if mnemonic in ("adr", "adrp"):
        return [MoveAddress(target, immediate(operands[1]) % 2**64)]
    if mnemonic == "mov" and (operands[1][0] == "#" or operands[1][1:] == "zr"):
        return [Move(target, None, immediate(operands[1]) if operands[1][0] == "#" else 0, bits)]
    if mnemonic in ("mov", "sxtw") and sources[0] is not None:
        return [Move(target, sources[0], 0, 32 if mnemonic == "sxtw" else bits, mnemonic == "sxtw")]
    if mnemonic in ("add", "sub") and sources[0] is not None:
        is_constant = operands[2][0] == "#"
        offset = immediate(operands[2]) << 12 * (len(operands) > 3) if is_constant else 0
        moved = Move(target, sources[0], offset if mnemonic == "add" else -offset, bits)
        return [moved, *[Clobber((target,))] * (not is_constant)]
    return [Select(target, tuple(sources[:2])) if mnemonic == "csel" else Clobber((target,))]


def _access(is_load: bool, size: int, match: re.Match[str]) -> list[Effect]:
    base, offset = _REGISTERS[match[3]][0], immediate(match[4] or "0")
    found: list[Effect] = []
    for position, name in enumerate(filter(None, (match[1], match[2]))):
        register = _REGISTERS.get(name, (None,))[0]
        if not is_load:
            found.append(Store(register, base, offset + position * size, size))
        elif register is not None:
            found.append(Load(register, base, offset + position * size, 8 * size))
    # The load that overwrites the base goes last.
    found.sort(key=lambda effect: isinstance(effect, Load) and effect.target == base)
    step = offset if match[5] else immediate(match[6] or "0")
    return [*found, Move(base, base, step)] if step else found
