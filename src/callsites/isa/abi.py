"""What differs between architectures for those who walk stacks, as data."""

from typing import NamedTuple


class SignalFrame(NamedTuple):
    """How Linux saves the interrupted registers for a signal handler."""

    trampolines: tuple[bytes, ...]
    """The code to which a handler returns."""
    offset: int
    """From the trampoline's stack pointer to the first saved word."""
    order: str
    """The words' registers. `-` stands for one that we do not follow."""


class Abi(NamedTuple):
    """Registers have their DWARF numbers."""

    word: int
    registers: tuple[str, ...]
    stack_pointer: int
    frame_pointer: int
    link_register: int | None
    """None where a call pushes its return address."""
    preserved: frozenset[int]
    """What a call leaves as it was, with the stack pointer."""
    arguments: tuple[int, ...]
    result: int
    frame_record: int | None
    """From the frame pointer to the caller's and the return address. None if it varies."""
    core_order: str
    """The registers in a Linux core's NT_PRSTATUS."""
    signal_frame: SignalFrame

    @property
    def frame_at_entry(self) -> tuple[int, int]:
        """The register and offset that give a frame's address before the function has one."""
        return self.stack_pointer, self.word if self.link_register is None else 0

    def number(self, name: str) -> int | None:
        """`PC` for the program counter. Every architecture has `pc`, `sp` and `fp`."""
        aliases = {"sp": self.stack_pointer, "fp": self.frame_pointer, "lr": self.link_register}
        if name in ("pc", "rip", "eip"):
            return PC
        return self.registers.index(name) if name in self.registers else aliases.get(name)

    def name(self, number: int) -> str:
        return self.registers[number] if 0 <= number < len(self.registers) else f"register {number}"

    def numbered(self, order: str, values: tuple[int, ...]) -> dict[int, int]:
        numbers = map(self.number, order.split())
        return {n: value for n, value in zip(numbers, values, strict=False) if n is not None}


PC = -1
"""The program counter's key among registers. DWARF has no number for it on most architectures."""

RETURN_HELPERS = ("__x86_return_thunk", "__riscv_restore_")
"""How the names of the functions start to which code jumps in order to return."""
SIGNAL_TRAMPOLINES = ("_sigtramp", "__restore_rt", "__kernel_rt_sigreturn")
