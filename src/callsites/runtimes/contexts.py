"""Suspended stacks: the registers that glibc and Boost save. The walk is the same as a thread's."""

import re
from collections.abc import Callable, Iterator

from callsites.isa.abi import PC
from callsites.model.dump import DumpThread
from callsites.model.errors import DamagedDataError, InputError, suggestion
from callsites.process.memory import Process
from callsites.unwind.walker import Walker

Registers = dict[int, int]

_AT_RANDOM = 25
_ARM64_SAVED = " ".join(f"x{number}" for number in range(19, 30))
_MOV_X30_X1 = b"\xfe\x03\x01\xaa"
_MASK = (1 << 64) - 1


def _read(process: Process, address: int, order: str) -> Registers:
    words = [process.word(address + 8 * n) for n in range(len(order.split()))]
    return process.abi.numbered(order, tuple(words))


def _ucontext(process: Process, address: int) -> Iterator[Registers]:
    start = 40 if process.dump.arch == "x86_64" else 184
    registers = _read(process, address + start, process.abi.signal_frame.order)
    # On arm64, swapcontext resumes at its own epilogue, and keeps the return address in x1.
    if _MOV_X30_X1 in process.read(registers[PC], 8):
        yield registers | {PC: registers[1]}
    yield registers


def _jmp_buf(process: Process, address: int) -> Iterator[Registers]:
    """glibc hides the pointers with a guard, which it takes from the kernel's random bytes."""
    abi, guard = process.abi, process.word(process.dump.auxiliary.get(_AT_RANDOM, 0) + 8)
    if process.dump.arch == "x86_64":
        registers = _read(process, address, "rbx rbp r12 r13 r14 r15 rsp pc")
        hidden = {n: registers[n] for n in (abi.frame_pointer, abi.stack_pointer, PC)}
        yield registers | {n: (v >> 17 | v << 47) & _MASK ^ guard for n, v in hidden.items()}
    else:
        registers = _read(process, address, f"{_ARM64_SAVED} pc - sp")
        yield registers | {n: registers[n] ^ guard for n in (abi.stack_pointer, PC)}


def _fcontext(process: Process, address: int) -> Iterator[Registers]:
    """It is the top of the suspended stack. Boost 1.81 put one more word before the registers."""
    x86 = "r12 r13 r14 r15 rbx rbp pc"
    layouts = [(0x8, x86, 0x40), (0x10, x86, 0x48)]
    for start, order, size in (
        layouts if process.dump.arch == "x86_64" else [(0x40, f"{_ARM64_SAVED} - pc", 0xB0)]
    ):
        yield _read(process, address + start, order) | {process.abi.stack_pointer: address + size}


KINDS: dict[str, Callable[[Process, int], Iterator[Registers]]] = {
    "ucontext": _ucontext,
    "jmp_buf": _jmp_buf,
    "fcontext": _fcontext,
}


def saved_context(process: Process, walker: Walker, request: str) -> DumpThread:
    """`request` is KIND:WHERE. What lies there may also be a pointer to the context."""
    name, (kind, _, where) = process.dump.name, request.partition(":")
    kind = kind.removesuffix("_t").removeprefix("sig")
    if kind not in KINDS or not where:
        remedy = suggestion(kind, KINDS) or f"give KIND:WHERE, with one of {', '.join(KINDS)}"
        raise InputError("--context", f"{request} is not understood", remedy)
    if process.dump.arch not in ("x86_64", "arm64"):
        raise InputError(name, f"{process.dump.arch} contexts are not known", "use --registers")
    address = _address(process, where)
    for place in (address, process.number(address) or 0):
        try:
            for registers in KINDS[kind](process, place):
                if thread := _plausible(process, walker, registers, kind == "ucontext"):
                    return thread._replace(id=request)
        except DamagedDataError:
            continue
    cause = f"{where} holds no {kind} that leads to code and to a stack"
    raise InputError(name, cause, "check the kind and the address, and that it had been saved")


def _address(process: Process, where: str) -> int:
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", where):
        return int(where, 16)
    name, _, offset = where.partition("+")
    parts = "".join(f"{len(part)}{part}" for part in name.split("::"))
    spellings = [f"_ZN{parts}E"] if "::" in name else [name, f"_ZL{parts}"]
    address = next(filter(None, map(process.address_of, spellings)), None)
    if address is None or not re.fullmatch(r"|0x[0-9a-fA-F]{1,16}|[1-9]\d{0,18}", offset):
        remedy = "give 0xADDRESS, or a global's NAME or NAME+OFFSET"
        raise InputError(process.dump.name, f"no module has a symbol {where}", remedy)
    return address + int(offset or "0", 0)


def _plausible(
    process: Process, walker: Walker, registers: Registers, may_be_pc: bool
) -> DumpThread | None:
    abi = process.abi
    pc = process.space.without_signature(registers[PC], process.dump.arch)
    stack = process.dump.memory.region_at(registers[abi.stack_pointer])
    if stack is None or not stack.is_writable or registers[abi.stack_pointer] % abi.word:
        return None
    if walker.is_return_address(pc):
        kept = {number: value for number, value in registers.items() if number in abi.preserved}
        return DumpThread(0, kept | {PC: pc}, starts_at_pc=False)
    # A signal's context, or one that has not started yet.
    return DumpThread(0, registers | {PC: pc}) if may_be_pc and process.is_code(pc) else None
