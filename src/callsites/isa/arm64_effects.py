"""The effects of A64 instructions, from capstone's text."""

import re
from typing import Final

from callsites.isa.effects import (
    SCRATCH,
    Add,
    CallOut,
    Clobber,
    Compare,
    Effect,
    EffectsMemo,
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
_NO_EFFECT: Final = re.compile(r"nop|bti|dmb|dsb|isb|prfm|(pac|aut)i[ab](sp|z)|xpaclri")
_ONLY_READS: Final = re.compile(r"c?cm[pn]|tst|fc?cmpe?")
_KEEPS_FLAGS: Final = re.compile(r"mov[kzn]?|adrp?|add|sub|and|ls[lr]|[su]xt\w|(ld|st)\w+|csel")
_INDIRECT: Final = re.compile(r"bl?r(a[ab]z?)?")
_PLAIN_ACCESS: Final = re.compile(r"(ld|st)(?:u?r|n?p)(s?)([bhw]?)")
_ACCESS: Final = re.compile(
    r"(?P<first>\w+)(?:, (?P<second>\w+))?, \[(?P<base>\w+)"
    r"(?:, #(?P<offset>-?\w+)|, (?P<index>[xw]\w+(?:, \w+(?: #\d)?)?))?\](?P<before>!)?"
    r"(?:, #(?P<after>-?\w+))?"
)
_SIZES: Final = {"x": 8, "w": 4, "q": 16, "d": 8, "s": 4, "h": 2, "b": 1}
_CONDITIONS: Final = {"b.hi": ">", "b.hs": ">=", "b.lo": "<", "b.ls": "<="}
_STACK_POINTER: Final = 31


def _immediate(operand: str) -> int:
    return int(operand.removeprefix("#"), 0)


def _register(operand: str) -> int | None:
    return _REGISTERS[operand][0] if operand in _REGISTERS else None


def _named(text: str) -> tuple[int, ...]:
    return tuple([_REGISTERS[name][0] for name in re.findall(r"\w+", text) if name in _REGISTERS])


def effects(instruction: Instruction) -> list[Effect]:
    return _MEMO.of(instruction)


def _parsed(instruction: Instruction) -> list[Effect]:
    mnemonic, operands = instruction.mnemonic, instruction.operands.split(", ")
    if mnemonic.startswith("ret") or mnemonic in ("brk", "udf", "hlt"):
        return [Return(not mnemonic.startswith("ret"))]
    if mnemonic in ("b", "bl", "cbz", "cbnz", "tbz", "tbnz") or mnemonic.startswith(("b.", "bc.")):
        target = _immediate(operands[-1]) % (1 << 64)
        if mnemonic == "bl":
            return [CallOut(target)]
        condition = None if mnemonic == "b" else _CONDITIONS.get(mnemonic, "?")
        return [Jump(target, condition, _register(operands[0]))]
    if _INDIRECT.fullmatch(mnemonic):
        through = _register(operands[0])
        return [CallOut(None, through) if mnemonic[1] == "l" else Jump(None, None, through)]
    if _NO_EFFECT.fullmatch(mnemonic):
        return []
    if _ONLY_READS.fullmatch(mnemonic):
        register, bits = _REGISTERS.get(operands[0], (0, 0))
        if mnemonic == "cmp" and bits and len(operands) == 2 and operands[1][0] == "#":
            return [Compare(register, _immediate(operands[1]), bits)]
        return [*[Compare(register) for register in _named(instruction.operands)], Compare()]
    found = _access(instruction) if "[" in instruction.operands else _operation(mnemonic, operands)
    if mnemonic == "svc" or (mnemonic.startswith(("cpy", "set")) and "!" in instruction.operands):
        # It can be stopped midway, and so with the pc still on it and its registers changed.
        found.append(Jump(instruction.address, "?"))
    return found if _KEEPS_FLAGS.fullmatch(mnemonic) else [Compare(), *found]


def _operation(mnemonic: str, operands: list[str]) -> list[Effect]:
    reads = _named(" ".join(operands[1:]))
    if mnemonic == "dc":  # It may zero a cache line.
        return [Store(None, base, 0, None) for base in reads]
    if operands[0] not in _REGISTERS:
        written = (0, 1, 8) if mnemonic == "svc" else () if operands[0] else (16, 17, 30)
        return [Clobber(written, reads)]
    target, bits = _REGISTERS[operands[0]]
    followed = _followed(mnemonic, target, operands[1:]) if len(operands) > 1 else None
    if followed is None:
        return [Clobber((target,), reads)]
    return followed if bits == 64 else [*followed, Move(target, target, 0, bits)]


def _followed(mnemonic: str, target: int, sources: list[str]) -> list[Effect] | None:
    """The effects, before the result is cut to its register's size. None if we do not follow it."""
    source, last = _register(sources[0]), sources[-1]
    if mnemonic in ("adr", "adrp"):
        return [MoveAddress(target, _immediate(last) % (1 << 64))]
    if mnemonic == "ldr" and len(sources) == 1:  # A linker puts this in place of adrp and ldr.
        return [MoveAddress(SCRATCH, _immediate(last) % (1 << 64)), Load(target, SCRATCH, 0, 64)]
    if mnemonic == "mov" and (last[0] == "#" or last[1:] == "zr"):
        return [Move(target, None, _immediate(last) if last[0] == "#" else 0)]
    if mnemonic == "csel":
        return [Select(target, (source, _register(sources[1])))]
    if source is None:
        return None
    if mnemonic == "mov":
        return [Move(target, source)]
    if mnemonic[1:3] == "xt" and len(sources) == 1:
        return [Move(target, source, 0, 8 * _SIZES[mnemonic[3]], mnemonic[0] == "s")]
    if mnemonic in ("add", "sub") and sources[1][0] == "#":
        offset = _immediate(sources[1]) << (12 if len(sources) > 2 else 0)
        return [Move(target, source, offset if mnemonic == "add" else -offset)]
    if mnemonic == "add":
        return _sum(target, source, ", ".join(sources[1:]))
    if mnemonic == "lsl" and last[0] == "#":
        return [Add(target, None, source, 1 << _immediate(last))]
    if mnemonic == "and" and last[0] == "#" and len(sources) == 2:
        return [_masked(target, source, _immediate(last) % (1 << 64))]
    if mnemonic in ("ubfiz", "sbfiz"):  # This is how GCC scales an index that is short or masked.
        width, scaled = _immediate(last), Add(target, None, target, 1 << _immediate(sources[1]))
        if mnemonic == "ubfiz":
            return [_masked(target, source, (1 << width) - 1), scaled]
        return [Move(target, source, 0, width, True), scaled] if width in (8, 16, 32) else None
    return None


def _masked(target: int, source: int, mask: int) -> Effect:
    if mask in (0xFF, 0xFFFF, 0xFFFFFFFF):
        return Move(target, source, 0, mask.bit_length())
    return Clobber((target,), (source,), mask)


def _sum(target: int, left: int, operand: str) -> list[Effect] | None:
    """Adds a register that may be extended and shifted, such as `w1, sxtb #2`."""
    name, _, change = operand.partition(", ")
    kind, _, shift = change.partition(" ")
    right = _register(name)
    if right is None or (kind not in ("", "lsl") and kind[1:3] != "xt"):
        return None
    bits = 8 * _SIZES[kind[3]] if kind[1:3] == "xt" else 64
    extended = Move(SCRATCH, right, 0, bits, kind[:1] == "s")
    return [extended, Add(target, left, SCRATCH, 1 << _immediate(shift or "0"))]


def _access(instruction: Instruction) -> list[Effect]:
    kind = _PLAIN_ACCESS.fullmatch(instruction.mnemonic)
    match = _ACCESS.fullmatch(instruction.operands)
    if kind is None or match is None or match["first"][0] not in _SIZES:
        return _other_access(instruction)
    base, offset = _REGISTERS[match["base"]][0], _immediate(match["offset"] or "0")
    size = _SIZES[kind[3] or match["first"][0]]
    address: list[Effect] | None = [Move(SCRATCH, base)] if kind[1] == "ld" else []
    if match["index"]:
        address = _sum(SCRATCH, base, match["index"])
    if address is None:
        return _other_access(instruction)
    # A load may overwrite its own base, so it goes through a copy.
    found, start = list(address), SCRATCH if address else base
    for position, name in enumerate([n for n in (match["first"], match["second"]) if n]):
        register = _register(name)
        if kind[1] == "st":
            found.append(Store(register, start, offset + position * size, size))
        elif register is not None:
            found.append(Load(register, start, offset + position * size, 8 * size))
            if kind[2]:
                found.append(Move(register, register, 0, 8 * size, True))
                found.append(Move(register, register, 0, _REGISTERS[name][1]))
    step = offset if match["before"] else _immediate(match["after"] or "0")
    return [*found, Move(base, base, step)] if step else found


def _other_access(instruction: Instruction) -> list[Effect]:
    """Atomic and vector access may write any operand, and any amount of memory."""
    named = _named(instruction.operands)
    moves_base = "!" in instruction.operands or "]," in instruction.operands
    written = tuple([n for n in named if n != _STACK_POINTER or moves_base])
    return [*[Store(None, base, 0, None) for base in named], Clobber(written, named)]


_MEMO: Final = EffectsMemo(_parsed)
