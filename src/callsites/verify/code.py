"""The questions that an audit asks of the machine code."""

import re
from typing import Final, final

from callsites.dwarf.ranges import contains
from callsites.dwarf.subprograms import UnitFunctions
from callsites.index.account import Account
from callsites.index.callees import Callee, Callees
from callsites.index.module import ModuleIndex
from callsites.isa.abi import RETURN_HELPERS, Abi
from callsites.isa.protocol import instruction_set
from callsites.isa.scan import NO_REGISTER, Branch
from callsites.objects.base import Pointer
from callsites.verify.values.damage import Damage, calls_tls_descriptor
from callsites.verify.values.formulas import Formulas
from callsites.verify.values.paths import FunctionCode
from callsites.verify.values.steps import Steps, steps_for

# Calls that an ABI or an instrumenting option puts into a function. They are not calls in the
# compiler's own terms, and no producer describes them.
_HELPERS: Final = (
    "__tls_get_addr",
    "___tls_get_addr",
    "mcount",
    "_mcount",
    "__fentry__",
    "__morestack",
    "__x86.get_pc_thunk",
    *RETURN_HELPERS,
    "___chkstk_darwin",
    "__chkstk_darwin",
    "__rust_probestack",
    "__riscv_save_",
    "__gnu_mcount_nc",
    "__cyg_profile_func_",
    "__stack_chk_fail",
    "__asan_",
    "__hwasan_",
    "__kasan_",
    "__msan_",
    "__tsan_",
    "__dfsan_",
    "__ubsan_",
    "__sanitizer_",
    "__safestack_",
    "__cfi_",
    "__xray_",
    "__gcov_",
    "__llvm_profile_",
    "llvm_gcda_",
)
_FIXED_REGISTERS: Final = ("zero", "gp", "tp")  # No function of RISC-V changes them.
_VECTOR_ARGUMENTS: Final = {"x86_64": (17, 22), "arm64": (64, 71)}
# movsxd r, [table + 4 * index]; add r, table
_OFFSET_FROM_TABLE: Final = re.compile(rb"[\x48-\x4f]\x63.[\x80-\xbf]\0?[\x48-\x4d]\x01.\Z", re.S)
_SWITCH_BYTES: Final = 8
_LFENCE: Final = b"\x0f\xae\xe8"


@final
class MachineCode:
    def __init__(self, index: ModuleIndex) -> None:
        self.index = index
        self.isa = index.binary.isa
        main = index.binary.main
        self.arch: str = main.arch
        known = instruction_set(main.arch)
        self.abi: Abi | None = None if known is None else known.ABI
        general = [] if known is None else known.ABI.registers
        self.register_count = len([name for name in general if name not in ("pc", "rip", "eip")])
        self.result_register: int = 0 if known is None else known.ABI.result
        self._volatile = [
            known is not None
            and n not in known.ABI.preserved
            and general[n] not in _FIXED_REGISTERS
            for n in range(self.register_count)
        ]
        self.has_final_addresses: bool = not main.is_relocatable or (
            main.format == "elf" and main.arch == "x86_64"
        )
        """In other objects, we apply no relocation to an instruction that builds an address."""
        self.declared: tuple[UnitFunctions, set[str]] | None = None
        """The names of the functions that the last unit asked about declares."""
        self.formulas = Formulas()
        self.widths: dict[Callee, list[int]] = {}
        self.steps: Steps | None = None
        self.damage: Damage | None = None
        if self.isa is not None and self.isa.HAS_EFFECTS and main.address_size == 8:
            self.steps = steps_for(self.isa, main.arch)
            self.damage = Damage(index, self.steps)
        self.is_present = self.isa is not None
        self.callees: Callees = index.callees

    def callee(self, branch: Branch) -> Callee | None:
        return self.callees.of(branch)

    def callee_name(self, branch: Branch) -> str | None:
        callee = self.callee(branch)
        return None if callee is None else self.index.name_of(callee)

    def needs_entry(self, branch: Branch, account: Account) -> bool:
        """Whether a branch is beyond doubt a call or a tail call."""
        target, ranges = branch.target, account.ranges
        if branch.is_patched:
            return False
        if target is not None and branch.is_call and contains(ranges, target):
            return target == ranges[0][0]
        # A jump to where the source is unreachable may also go to the function's very end.
        is_at_end = branch.is_conditional and contains(ranges, (target or 0) - 1)
        if target is not None and not branch.is_call and (is_at_end or not account.leaves(branch)):
            return False
        callee = self.callee(branch)
        if callee is not None and any(name.startswith(_HELPERS) for name in callee.names):
            return False
        if target is not None:
            return branch.is_call or callee is not None
        if branch.is_call:
            first = max([start for start, _ in ranges if start <= branch.address])
            return not calls_tls_descriptor(self.index.binary, branch, first)
        if self._is_hardened_return(branch, account) or self._is_plain_switch(branch, account):
            return False
        if self._jumps_to_argument(branch, account):
            return True
        function = self.index.functions.at(branch.address)
        return function is not None and self.index.body(function).is_surely_tail_call(branch)

    def _is_plain_switch(self, jump: Branch, account: Account) -> bool:
        """The usual forms of a switch on x86-64, which can be told without a trace."""
        operand, binary = jump.operand, self.index.binary
        if operand is None or self.arch != "x86_64":
            return False
        if not operand.is_memory:
            before = binary.read(jump.address - _SWITCH_BYTES, _SWITCH_BYTES)
            return _OFFSET_FROM_TABLE.search(before) is not None
        if operand.base != NO_REGISTER or operand.index == NO_REGISTER:
            return False
        case = binary.slot_value(operand.displacement)
        ranges = account.ranges
        is_inside = isinstance(case, Pointer) and contains(ranges, case.address)
        return is_inside and case != Pointer(ranges[0][0])

    def _jumps_to_argument(self, jump: Branch, account: Account) -> bool:
        """A register that the function never sets holds none of its own labels."""
        operand, abi = jump.operand, self.abi
        if operand is None or operand.is_memory or abi is None or self.steps is None:
            return False
        if operand.base not in abi.arguments or any(each.is_call for each in account.branches):
            return False
        return not FunctionCode(account, self.index.binary, self.steps).may_write(operand.base)

    def _is_hardened_return(self, jump: Branch, account: Account) -> bool:
        """Against load value injection, a function returns by `pop rcx; lfence; jmp rcx`."""
        fence, operand = jump.address - len(_LFENCE), jump.operand
        if operand is None or self.index.binary.read(fence, len(_LFENCE)) != _LFENCE:
            return False
        before = account.instruction_holding(fence - 1)
        pop = f"pop {self.register_name(operand.base)}"
        return before is not None and self.instruction_at(before) == pop

    def instruction_at(self, address: int, size: int = 16) -> str | None:
        code = self.index.binary.read(address, size)
        instructions = self.isa.disassemble(code, address) if self.isa is not None else []
        return str(instructions[0]) if instructions else None

    def register_name(self, number: int) -> str:
        return f"register {number}" if self.abi is None else self.abi.name(number)

    def is_volatile(self, register: int) -> bool:
        """Whether the usual convention lets a callee destroy it."""
        if register < self.register_count:
            return self._volatile[register]
        return self.is_vector_argument(register)

    def is_vector_argument(self, register: int) -> bool:
        """Whether it is one of the first vector registers, which every convention gives up."""
        first, last = _VECTOR_ARGUMENTS.get(self.arch, (0, -1))
        return first <= register <= last
