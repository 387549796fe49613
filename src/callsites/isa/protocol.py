"""What each instruction set's module provides."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast, runtime_checkable

from callsites.isa.abi import Abi
from callsites.isa.effects import Effect
from callsites.isa.instructions import Instruction
from callsites.isa.scan import Branch, Mentions, Scan


class InstructionSet(Protocol):
    ABI: Abi
    JUMP_TRAILERS: tuple[bytes, ...]
    """What may stand between a jump and the address that the compiler gives as its end."""
    HAS_EFFECTS: bool
    """`effects` tells what instructions do. Otherwise it says that they may do anything."""
    CALL_KEEPS_RETURN_ADDRESS: bool
    """A function can make a call, and still return to its caller without having saved anything."""

    def scan(self, code: bytes, address: int) -> Scan: ...

    def stub_jump(self, code: bytes, address: int) -> Branch | None:
        """The jump with which the PLT entry or stub at `address` leaves."""

    def thunk_jump(self, code: bytes, address: int) -> Branch | None:
        """The same for a whole function, if it is nothing but a veneer or a retpoline."""

    def disassemble(self, code: bytes, address: int) -> list[Instruction]: ...

    def effects(self, instruction: Instruction) -> list[Effect]: ...

    def lane_effects(self, instruction: Instruction) -> list[Effect]:
        """How it moves pointers through vector registers. Empty if it does not."""

    def checked_type(self, before: bytes) -> bytes | None:
        """The tag that the code before an indirect branch demands of its target, as kCFI does."""

    def sets_frame_pointer(self, instruction: Instruction) -> bool: ...

    def calls_tls_descriptor(self, code: bytes) -> bool:
        """Whether the code ends in the ABI's sequence for finding a thread-local variable."""


@runtime_checkable
class FindsMentions(Protocol):
    """Without this, every function counts as one whose address is taken."""

    SHORT_JUMP_REACH: int
    """How far the jumps go that `find_mentions` leaves out."""

    def find_mentions(
        self, found: Mentions, code: bytes, base: int, start: int, end: int
    ) -> None: ...


_MODULES = ("x86_64", "arm64", "x86", "arm", "riscv64")


def instruction_set(arch: str, modes: Sequence[tuple[int, str]] = ()) -> InstructionSet | None:
    if arch not in _MODULES:
        return None
    module = import_module(f"callsites.isa.{arch}")
    if arch in ("x86_64", "arm64"):
        return cast(InstructionSet, module)
    return cast(InstructionSet, module.InstructionSet(modes))
