"""The questions that an audit asks of the machine code."""

from typing import Final, final

from callsites.dwarf.ranges import contains
from callsites.index.account import Account
from callsites.index.callees import Callee, Callees
from callsites.index.module import ModuleIndex
from callsites.isa.abi import PC, Abi
from callsites.isa.protocol import instruction_set
from callsites.isa.scan import Branch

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
    "__x86_return_thunk",
    "___chkstk_darwin",
    "__chkstk_darwin",
    "__rust_probestack",
    "__riscv_save_",
    "__riscv_restore_",
)
_TLS_SEQUENCE_BYTES: Final = 32


@final
class MachineCode:
    def __init__(self, index: ModuleIndex) -> None:
        self.index = index
        self.isa = index.binary.isa
        known = instruction_set(index.binary.main.arch)
        self._abi: Abi | None = None if known is None else known.ABI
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
            start = branch.end - _TLS_SEQUENCE_BYTES
            code = self.index.binary.read(start, _TLS_SEQUENCE_BYTES)
            return self.isa is not None and not self.isa.calls_tls_descriptor(code)
        function = self.index.functions.at(branch.address)
        return function is not None and self.index.body(function).is_surely_tail_call(branch)

    def instruction_at(self, address: int, size: int = 16) -> str | None:
        code = self.index.binary.read(address, size)
        instructions = self.isa.disassemble(code, address) if self.isa is not None else []
        return str(instructions[0]) if instructions else None

    def register_name(self, number: int) -> str:
        return f"register {number}" if self._abi is None else self._abi.name(number)

    def is_clobbered(self, register: int) -> bool:
        abi = self._abi
        is_general = abi is not None and abi.number(self.register_name(register)) not in (None, PC)
        return abi is not None and is_general and register not in abi.preserved
