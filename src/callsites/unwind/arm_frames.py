"""How much of its frame a 32-bit Arm function has made at an instruction, read from its code.

`.ARM.exidx` describes only the finished frame, which is wrong in a prologue, in an epilogue, and
on a path that returns early.
"""

import re
from collections import deque

from callsites.dwarf.frame_rows import AT_OFFSET, Saved, UnwindRow
from callsites.index.transfers import Body
from callsites.isa.instructions import Instruction
from callsites.model import limits

_SP, _LR = 13, 14
_NUMBERS = {f"r{n}": n for n in range(13)} | {"sb": 9, "sl": 10, "fp": 11, "ip": 12, "lr": _LR}
_PUSH = re.compile(r"v?push(?:\.w)? \{(.*)\}|str(?:\.w)? (\w+), \[sp, #-4\]!")
_POP = re.compile(r"v?pop(?:\.w)? \{(.*)\}|ldr(?:\.w)? (\w+), \[sp\], #4")
_ADJUST = re.compile(r"(add|sub)(?:\.w|w)? sp, (?:sp, )?#(\w+)")
_WRITES_SP = re.compile(r"\S+ sp[,!].*|.*\[sp(?:, #-?\w+\]!|\], .*)")


def row_from_arm_entry(body: Body, address: int) -> UnwindRow | None:
    """None if no way from the entry is known, or the stack pointer moves by an unknown amount."""
    path = _path_to(body, address)
    if path is None:
        return None
    depth, saved = 0, dict[int, Saved]()
    for instruction in path:
        text = str(instruction)
        if moved := _PUSH.fullmatch(text):
            for name in reversed((moved[1] or moved[2]).split(", ")):
                depth += 8 if name[0] == "d" else 4
                if name in _NUMBERS:
                    saved.setdefault(_NUMBERS[name], Saved(AT_OFFSET, -depth))
        elif moved := _POP.fullmatch(text):
            depth -= sum(8 if name[0] == "d" else 4 for name in (moved[1] or moved[2]).split(", "))
        elif moved := _ADJUST.fullmatch(text):
            depth += int(moved[2], 0) if moved[1] == "sub" else -int(moved[2], 0)
        elif _WRITES_SP.fullmatch(text) or (
            instruction.mnemonic in ("bl", "blx") and _LR not in saved
        ):
            return None
        if moved:
            saved = {number: rule for number, rule in saved.items() if -rule.number <= depth}
    return UnwindRow(_SP, depth, saved, _LR) if depth >= 0 else None


def _path_to(body: Body, address: int) -> list[Instruction] | None:
    """The instructions that run before it, on the way with the fewest calls: some never return."""
    binary, (start, end), scan = body.function.binary, body.function.ranges[0], body.scans[0]
    if binary.isa is None or len(scan.starts) > limits.TRACED_INSTRUCTIONS:
        return None
    code = {i.address: i for i in binary.isa.disassemble(binary.read(start, end - start), start)}
    jumps: dict[int, list[int]] = {}
    for source, label in zip(scan.label_sources, scan.labels, strict=True):
        jumps.setdefault(start + source, []).append(start + label)
    resumptions = {start + at for at in scan.resumptions}
    before: dict[int, Instruction | None] = {start: None}
    pending = deque([start])
    while pending and address not in before:
        if (instruction := code.get(pending.popleft())) is None:
            continue
        following = instruction.address + instruction.size
        call = body.account.by_end.get(following)
        enqueue = pending.append if call and call.is_call else pending.appendleft
        for successor in [following, *jumps.get(instruction.address, ())]:
            is_jump = successor in jumps.get(instruction.address, ())
            if successor not in before and (is_jump or successor not in resumptions):
                before[successor] = instruction
                enqueue(successor)
    if address not in before:
        return None
    path = []
    while earlier := before[address]:
        path.append(earlier)
        address = earlier.address
    return path[::-1]
