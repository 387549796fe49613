"""The effects of x86-64 instructions, from capstone's text."""

import re
from typing import Final, final

from callsites.isa.effects import (
    FIRST_LANE,
    LANES,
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

_SIZES: Final = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32}
_MEMORY: Final = re.compile(r"(?:(\w+) ptr )?(\w+:)?\[(.*?)\]")
_NUMBER: Final = re.compile(r"-?(0x\w+|\d+)")
_NO_EFFECT: Final = re.compile(r"nop|endbr64|pause|prefetch\w*|[lms]fence|vzeroupper")
_ONLY_READS: Final = re.compile(r"cmp|test|bt|v?u?comis[sd]|v?ptest|k(or)?test\w")
_KEEPS_FLAGS: Final = ("mov", "lea", "push", "pop", "nop", "cmov", "cdqe")
# They write no general register but their first operand.
_PLAIN: Final = re.compile(
    r"and|andn|x?or|not|neg|ad[dc]|s[ub]b|inc|dec|s[ah][lr][dx]?|ro[lr]x?|set\w+|bs[fr]|bt[crs]"
    r"|bswap|[lt]zcnt|popcnt|bzhi|bls\w+|imul|mov\w*|lea|cvt\w+|cmov\w+|kmov\w"
)
_CONDITIONS: Final = {"ja": ">", "jae": ">=", "jb": "<", "jbe": "<="}
_KEPT_BY_KERNEL: Final = (3, 6, 12, 13, 14, 15)


@final
class _Memory:
    """An operand that lies at `base + offset`, once the effects in `before` have happened."""

    def __init__(self, before: list[Effect], base: int, offset: int, size: int | None) -> None:
        self.before = before
        self.base = base
        self.offset = offset
        self.size = size


def _memory(operand: str, instruction: Instruction) -> _Memory | None:
    match = _MEMORY.match(operand) if "[" in operand else None
    if match is None:
        return None
    size, offset, scale = _SIZES.get(match[1]), 0, 1
    names: list[str] = []
    for part in match[3].replace(" - ", " + -").split(" + "):
        if _NUMBER.fullmatch(part):
            offset = int(part, 0)
        else:
            name, _, factor = part.partition("*")
            names.append(name)
            scale = int(factor or "1")
    if names == ["rip"] and not match[2]:
        address = instruction.address + instruction.size + offset
        return _Memory([MoveAddress(SCRATCH, address)], SCRATCH, 0, size)
    numbers = [REGISTERS[name][0] for name in names if name in REGISTERS and name[0] == "r"]
    if match[2] or len(numbers) < len(names) or any(REGISTERS[n][1] < 64 for n in names):
        return _Memory([Clobber((SCRATCH,), tuple(numbers))], SCRATCH, 0, size)
    if not numbers:
        return _Memory([Move(SCRATCH, None, offset)], SCRATCH, 0, size)
    if len(numbers) == 1 and scale == 1:
        return _Memory([], numbers[0], offset, size)
    base = numbers[0] if len(numbers) == 2 else None
    return _Memory([Add(SCRATCH, base, numbers[-1], scale)], SCRATCH, offset, size)


def _number(operand: str) -> int | None:
    is_number = operand != "" and (ord("0") <= ord(operand[0]) <= ord("9") or operand[0] == "-")
    return int(operand, 0) if is_number and _NUMBER.fullmatch(operand) else None


def _register(operand: str) -> int | None:
    return REGISTERS[operand][0] if operand in REGISTERS else None


def _named(operands: list[str]) -> tuple[int, ...]:
    return tuple([REGISTERS[name][0] for name in operands if name in REGISTERS])


def effects(instruction: Instruction) -> list[Effect]:
    return _MEMO.of(instruction)


def _parsed(instruction: Instruction) -> list[Effect]:
    *prefixes, mnemonic = instruction.mnemonic.split()
    operands = instruction.operands.split(", ")
    if mnemonic == "call" or mnemonic.startswith(("j", "loop", "xbegin")):
        return _branch(mnemonic, operands[0], instruction)
    if mnemonic in ("ret", "ud2", "ud1", "int3", "hlt"):
        return [Return(mnemonic != "ret")]
    if _NO_EFFECT.fullmatch(mnemonic):
        return []
    if _ONLY_READS.fullmatch(mnemonic):
        value = _number(operands[-1]) if mnemonic == "cmp" else None
        register, bits = REGISTERS.get(operands[0], (0, 0))
        if value is not None and bits:
            return [Compare(register, value % (1 << bits), bits)]
        return [*[Compare(register) for register in _named(operands)], Compare()]
    found = _operation(mnemonic, operands, prefixes, instruction)
    return found if mnemonic.startswith(_KEEPS_FLAGS) else [*found, Compare()]


def _branch(mnemonic: str, operand: str, instruction: Instruction) -> list[Effect]:
    target, through, memory = _number(operand), _register(operand), _memory(operand, instruction)
    before: list[Effect] = []
    if memory is not None:
        before, through = [*memory.before, Load(SCRATCH, memory.base, memory.offset, 64)], SCRATCH
    if mnemonic == "call":
        return [*before, CallOut(target, through)]
    if mnemonic[0] != "j":
        before.append(Clobber((_RCX, _RAX)))
    condition = None if mnemonic == "jmp" else _CONDITIONS.get(mnemonic, "?")
    return [*before, Jump(target, condition, through)]


def _operation(
    mnemonic: str, operands: list[str], prefixes: list[str], instruction: Instruction
) -> list[Effect]:
    if mnemonic in ("push", "pushfq"):
        return [
            Store(_register(operands[0]), _RSP, -8, 8, _number(operands[0])),
            Move(_RSP, _RSP, -8),
        ]
    if mnemonic in ("pop", "popfq"):
        popped: list[Effect] = [Load(SCRATCH, _RSP, 0, 64), Move(_RSP, _RSP, 8)]
        target = _register(operands[0])
        if target is None:
            return [*popped, *_written("", operands, instruction), Compare()]
        return [*popped, Move(target, SCRATCH)]
    if mnemonic == "leave":
        return [Move(_RSP, _RBP, 8), Load(_RBP, _RBP, 0, 64)]
    if mnemonic == "cdqe":
        return [Move(_RAX, _RAX, 0, 32, True)]
    is_string = instruction.operands.count("[") > 1 or any(p.startswith("rep") for p in prefixes)
    is_vector = "mm" in instruction.operands and "str" not in mnemonic and "mask" not in mnemonic
    is_plain = _PLAIN.fullmatch(mnemonic) and (mnemonic != "imul" or len(operands) > 1)
    if (is_plain or is_vector) and not is_string:
        return _written(mnemonic, operands, instruction)
    named = _named(operands)
    if mnemonic in ("mul", "imul", "div", "idiv", "cqo", "cdq", "cwde"):
        return [Clobber((_RAX, _RDX), named)]
    if mnemonic == "cmpxchg":
        return [*_written("", operands, instruction), Clobber((_RAX,), named)]
    if mnemonic in ("xchg", "xadd") or mnemonic[0] == "f":
        return [*_written("", operands, instruction), Clobber(named, named)]
    if is_string or mnemonic == "syscall":
        # It can be stopped midway, and so with the pc still on it and its registers changed.
        spoiled = tuple([n for n in range(16) if n != _RSP and n not in _KEPT_BY_KERNEL])
        return [Clobber(spoiled), Jump(instruction.address, "?")]
    spoiled = tuple([n for n in range(16) if n != _RSP or mnemonic == "enter"])
    return [*_written("", operands, instruction), Clobber(spoiled, named)]


def _written(mnemonic: str, operands: list[str], instruction: Instruction) -> list[Effect]:
    """The effect on the first operand."""
    sources = _named(operands[1:])
    if memory := _memory(operands[0], instruction):
        is_copy = mnemonic == "mov" and REGISTERS.get(operands[1], (0, 0))[1] > 0
        store = Store(
            sources[0] if is_copy else None,
            memory.base,
            memory.offset,
            memory.size,
            _number(operands[-1]) if mnemonic == "mov" else None,
        )
        return [*memory.before, store] if is_copy else [*memory.before, Clobber((), sources), store]
    if operands[0] not in REGISTERS:
        return [Clobber((), sources)]
    target, bits = REGISTERS[operands[0]]
    # A write to fewer than 32 bits keeps the rest of the register.
    followed = _followed(mnemonic, target, operands, instruction) if bits >= 32 else None
    if followed is None:
        is_updated = not mnemonic.startswith(("mov", "set", "cvt", "vmov", "vpmov", "pmov"))
        return [Clobber((target,), (target, *sources) if is_updated else sources)]
    return followed if bits == 64 else [*followed, Move(target, target, 0, bits)]


def _followed(
    mnemonic: str, target: int, operands: list[str], instruction: Instruction
) -> list[Effect] | None:
    """The effects, before the result is cut to its register's size. None if we do not follow it."""
    if len(operands) != 2:
        number, source = _number(operands[-1]), _register(operands[len(operands) // 2])
        if mnemonic == "imul" and number is not None and source is not None:
            return [Add(target, None, source, number)]
        return [Move(target, target, 1)] if mnemonic == "inc" else None
    source, source_bits = REGISTERS.get(operands[1], (None, 0))
    number, memory = _number(operands[1]), _memory(operands[1], instruction)
    if mnemonic in ("mov", "movabs", "movzx", "movsx", "movsxd"):
        is_signed = mnemonic.startswith("movs")
        if memory is not None:
            bits = 8 * (memory.size or 8)
            load = Load(target, memory.base, memory.offset, bits)
            return [*memory.before, load, Move(target, target, 0, bits, is_signed)]
        if source_bits or number is not None:
            return [Move(target, source, number or 0, source_bits or 64, is_signed)]
    elif mnemonic == "lea" and memory is not None:
        return [*memory.before, Move(target, memory.base, memory.offset)]
    elif mnemonic.startswith("cmov"):
        return [Select(target, (target, source))]
    elif number is not None:
        if mnemonic in ("add", "sub"):
            return [Move(target, target, number if mnemonic == "add" else -number)]
        if mnemonic == "shl" and number < 32:
            return [Add(target, None, target, 1 << number)]
        if mnemonic == "and" and number >= 0:
            return [Clobber((target,), (target,), number)]
    elif mnemonic == "add" and source is not None:
        return [Add(target, target, source, 1)]
    elif mnemonic == "xor" and source == target:
        return [Move(target, None)]
    return None


def lane_effects(instruction: Instruction) -> list[Effect]:
    """How it moves pointers through vector registers, as GCC does to store two at once."""
    mnemonic, operands = instruction.mnemonic.removeprefix("v"), instruction.operands.split(", ")
    operands = operands[:-1] if mnemonic == "pinsrq" else operands
    target, source = _lane(operands[0]), _lane(operands[-1])
    is_whole = mnemonic.startswith(("movdq", "movap", "movup"))
    if target is None:
        memory = _memory(operands[0], instruction)
        if memory is None or source is None or not (is_whole or mnemonic == "movq"):
            return []
        stores = [Store(source + n, memory.base, memory.offset + 8 * n, 8) for n in (0, 1)]
        return [*memory.before, *(stores if is_whole else stores[:1])]
    found: list[Effect] = []
    if mnemonic in ("punpcklqdq", "movhps", "movlhps", "pinsrq"):
        found.append(Move(target, _lane(operands[-2])))
        target += 1
    elif not (is_whole or mnemonic == "movq"):
        return [Clobber((target, target + 1))]
    memory = _memory(operands[-1], instruction)
    for n in (0, 1) if is_whole else (0,):
        if memory is not None:
            found += [*memory.before, Load(target + n, memory.base, memory.offset + 8 * n, 64)]
        else:
            found.insert(
                0, Move(target + n, _register(operands[-1]) if source is None else source + n)
            )
    return found


def _lane(operand: str) -> int | None:
    number = int(operand[3:]) if operand.startswith("xmm") and operand[3:].isdigit() else LANES
    return FIRST_LANE + 2 * number if 2 * number < LANES else None


_MEMO: Final = EffectsMemo(_parsed)
