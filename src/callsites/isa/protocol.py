"""What each instruction set's module provides."""

from collections.abc import Callable
from typing import Protocol

from callsites.isa.abi import Abi
from callsites.isa.effects import Effect
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch, Mentions, Scan


class InstructionSet(Protocol):
    ABI: Abi
    JUMP_TRAILERS: tuple[bytes, ...]
    """What may stand between a jump and the address that the compiler gives as its end."""
    SHORT_JUMP_REACH: int
    """How far the jumps go that `find_mentions` leaves out."""
    CALL_KEEPS_RETURN_ADDRESS: bool
    """A function can make a call, and still return to its caller without having saved anything."""

    def scan(self, code: bytes, address: int) -> Scan: ...

    def find_mentions(
        self, found: Mentions, code: bytes, base: int, start: int, end: int
    ) -> None: ...

    def stub_jump(self, code: bytes, address: int) -> Branch | None:
        """The jump with which the PLT entry or stub at `address` leaves."""

    def thunk_jump(self, code: bytes, address: int) -> Branch | None:
        """The same for a whole function, if it is nothing but a veneer or a retpoline."""

    def disassemble(self, code: bytes, address: int) -> list[Instruction]: ...

    def switch_case(
        self, instructions: list[Instruction], read: Callable[[int, int], bytes]
    ) -> int | None:
        """If the last instruction looks like a jump through a table, somewhere that it leads."""

    def effects(self, instruction: Instruction) -> list[Effect]: ...

    def sets_frame_pointer(self, instruction: Instruction) -> bool: ...

    def calls_tls_descriptor(self, code: bytes) -> bool:
        """Whether the code ends in the ABI's sequence for finding a thread-local variable."""


def instruction_set(arch: str) -> InstructionSet | None:
    if arch == "x86_64":
        from callsites.isa import x86_64

        return x86_64
    if arch == "arm64":
        from callsites.isa import arm64

        return arm64
    return None
