"""A division that trapped. x86 reports a quotient that is too large as it does a zero divisor."""

import re

from callsites.diagnosis.scene import Scene, Verdict


def examine(scene: Scene) -> Verdict | None:
    code = scene.fault.code
    if code == "FPE_FLTDIV":
        return Verdict("division-by-zero", "floating-point division by zero")
    is_unstated = code is None and scene.fault.signal == "SIGFPE"
    if code not in ("FPE_INTDIV", "EXC_I386_DIV") and not is_unstated:
        return None
    divisor = _divisor(scene)
    if divisor is None and is_unstated:
        return None
    if divisor is None:
        return Verdict("division-by-zero", "integer division by zero, or one that overflowed")
    if divisor == 0:
        return Verdict("division-by-zero", "integer division by zero")
    return Verdict("division-overflow", "integer division whose quotient does not fit")


def _divisor(scene: Scene) -> int | None:
    remains = scene.remains
    instruction = None if remains is None else remains.instruction
    if remains is None or instruction is None or instruction.mnemonic not in ("div", "idiv"):
        return None
    memory = re.fullmatch(r"(byte|word|dword|qword) ptr \[(.*)\]", instruction.operands)
    if memory is None:
        return _register(scene, instruction.operands)
    address = 0
    for sign, name, scale in re.findall(r"(- )?(\w+)(?:\*(\d))?", memory[2]):
        value = int(name, 0) if name[0].isdigit() else _register(scene, name)
        if value is None:
            return None
        value += instruction.size if name == "rip" else 0
        address += (-value if sign else value) * int(scale or 1)
    size = {"byte": 1, "word": 2, "dword": 4, "qword": 8}[memory[1]]
    return remains.process.number(address % 2**64, size)


def _register(scene: Scene, name: str) -> int | None:
    """The value of a 32-bit or 64-bit register."""
    assert scene.remains is not None
    abi = scene.remains.process.abi
    whole = name if abi.word == 4 else re.sub(r"^e|^r(?=\d+d$)", "r", name).removesuffix("d")
    number = abi.number(whole)
    value = None if number is None else scene.remains.registers.get(number)
    return value if value is None or whole == name else value & 0xFFFFFFFF
