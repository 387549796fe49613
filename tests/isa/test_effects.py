"""What we say that instructions do, held to unicorn on one of each form in a C library."""

import random
import re

import pytest
from support import LIBC, open_index

from callsites.dataflow.terms import AtEntry, Constant, Indexed, Loaded, Low, Product, Sum, cut
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.isa.effects import CallOut, Jump, Return, Store

ARM_LIBC = "/usr/aarch64-linux-gnu/lib/libc.so.6"
PAGE = 4096


def forms(index):
    """Two instructions for each mnemonic and shape of operands."""
    found = {}
    for piece in index.binary.layout.pieces[::2]:
        code = index.binary.read(piece.start, min(piece.end - piece.start, 1024))
        for each in index.binary.isa.disassemble(code, piece.start):
            shape = re.sub(r"0x\w+|\d+|(?<=[er])[a-d]x|[sd]i\b", "", str(each))
            found.setdefault(shape, []).append(each)
    return [each for alike in found.values() for each in {alike[0], alike[-1]}]


class Machine:
    """Runs one instruction, in memory that has random bytes wherever it is touched."""

    def __init__(self, arch, abi):
        import unicorn
        from unicorn import arm64_const, x86_const

        names = [name.upper() for name in abi.registers if name != "rip"]
        if arch == "arm64":
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
            self.numbers = [getattr(arm64_const, f"UC_ARM64_REG_{name}") for name in names]
        else:
            self.cpu = unicorn.Uc(unicorn.UC_ARCH_X86, unicorn.UC_MODE_64)
            self.numbers = [getattr(x86_const, f"UC_X86_REG_{name}") for name in names]
        self.pages, self.writes = {}, []
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_UNMAPPED, lambda _, __, at, *___: self.map(at))
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_WRITE, lambda _, __, *w: self.writes.append(w[:2]))

    def map(self, address):
        for page in {address & -PAGE, (address + 64) & -PAGE} - self.pages.keys():
            self.pages[page] = random.Random(page).randbytes(PAGE)
            self.cpu.mem_map(page, PAGE)
            self.cpu.mem_write(page, self.pages[page])
        return True

    def run(self, code, address, registers):
        self.map(address)
        self.cpu.mem_write(address, code)
        for number, value in zip(self.numbers, registers, strict=True):
            self.cpu.reg_write(number, value)
        self.cpu.emu_start(address, address + len(code), count=1)
        return [self.cpu.reg_read(number) for number in self.numbers]

    def value(self, term, registers):
        """None for a term that claims nothing."""
        match term:
            case AtEntry():
                return registers[term.register]
            case Constant():
                return term.value % 2**64
            case Indexed():
                parts = [self.value(part, registers) for part in (term.base, term.scaled)]
                return None if None in parts else sum(parts) % 2**64
            case Sum() | Product() | Low() | Loaded():
                inner = self.value(term[0], registers)
                return None if inner is None else self._applied(term, inner) % 2**64
        return None

    def _applied(self, term, inner):
        if isinstance(term, Loaded):
            return int.from_bytes(self.cpu.mem_read(inner, term.bits // 8), "little")
        if isinstance(term, Low):
            return cut(inner, term.bits, term.is_signed)
        return inner + term.offset if isinstance(term, Sum) else inner * term.factor


@pytest.mark.needs("python:unicorn")
@pytest.mark.parametrize(
    "path", [pytest.param(p, marks=pytest.mark.needs(p)) for p in (LIBC, ARM_LIBC)]
)
def test_each_form_of_instruction(path):
    from unicorn import UcError

    index, chance = open_index(path), random.Random(1)
    isa, wrong, checked = index.binary.isa, [], 0
    for instruction in forms(index):
        effects = isa.effects(instruction)
        if any(isinstance(effect, CallOut | Jump | Return) for effect in effects):
            continue
        if instruction.mnemonic[0] == "k":  # Unicorn takes AVX-512's mask moves for others.
            continue
        machine = Machine(index.binary.main.arch, isa.ABI)
        # An address needs to be aligned and in range; any other value can show a lost sign.
        is_access = "[" in instruction.operands or instruction.mnemonic in ("push", "pop", "leave")
        before = [
            chance.getrandbits(24) << 12 | 0x80 if is_access else chance.getrandbits(64)
            for _ in machine.numbers
        ]
        try:
            code = index.binary.read(instruction.address, instruction.size)
            after = machine.run(code, instruction.address, before)
        except UcError:  # It lacks the extension.
            continue
        state = Trace(isa, Surroundings(), False).follow([instruction])
        claimed = [machine.value(term, before) for term in state.registers[: len(after)]]
        is_right = all(ours in (None, real) for ours, real in zip(claimed, after, strict=True))
        is_right &= all(
            after[n] <= state.limits.get(state.registers[n], 2**64) for n in range(len(after))
        )
        sizes = [effect.size for effect in effects if isinstance(effect, Store)]
        if None not in sizes and sum(size for _, size in machine.writes) > sum(sizes):
            is_right = False
        checked += 1
        if not is_right:
            wrong.append(str(instruction))
    assert wrong == []
    assert checked > 500
