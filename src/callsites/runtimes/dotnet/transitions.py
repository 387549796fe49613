"""The runtime's Frames: records of where a thread left managed code. One handler for each kind."""

from collections.abc import Callable

from callsites.isa.abi import PC, Abi
from callsites.readytorun.gcinfo import X64_REGISTERS
from callsites.runtimes.dotnet.contract import Contract

Registers = dict[int, int]
Handler = Callable[[Contract, Abi, int], Registers | None]

_CONTEXT_REGISTERS = 0x78
INTERRUPTING = ("FaultingExceptionFrame", "ResumableFrame", "RedirectedThreadFrame")


def _context(contract: Contract, abi: Abi, address: int) -> Registers:
    words = [contract.word(address + _CONTEXT_REGISTERS + 8 * n, 8) for n in range(17)]
    return abi.numbered(" ".join([*X64_REGISTERS, "pc"]), tuple(words))


def _returning(contract: Contract, abi: Abi, pc: int, sp: int, saved_at: int) -> Registers:
    names = contract.names("types", "CalleeSavedRegisters")
    saved = tuple(contract.field(saved_at, f"CalleeSavedRegisters.{name}") for name in names)
    return abi.numbered(" ".join(names).lower(), saved) | {PC: pc, abi.stack_pointer: sp}


def _inlined_call(contract: Contract, abi: Abi, frame: int) -> Registers | None:
    fields = {
        PC: "CallerReturnAddress",
        abi.stack_pointer: "CallSiteSP",
        abi.frame_pointer: "CalleeSavedFP",
    }
    registers = {n: contract.field(frame, f"InlinedCallFrame.{name}") for n, name in fields.items()}
    return registers if registers[PC] else None


def _exception(kind: str) -> Handler:
    return lambda contract, abi, at: _context(
        contract, abi, at + contract.offset(f"{kind}.TargetContext")
    )


def _resumable(contract: Contract, abi: Abi, frame: int) -> Registers:
    return _context(contract, abi, contract.field(frame, "ResumableFrame.TargetContextPtr"))


def _embedding(contract: Contract, abi: Abi, kind: str, address: int) -> Registers:
    """The record ends where its caller's stack starts, so that is computed, not loaded."""
    pc, sp = (
        contract.field(address, f"{kind}.ReturnAddress"),
        address + contract.offset(f"{kind}.!"),
    )
    return _returning(
        contract, abi, pc, sp, address + contract.offset(f"{kind}.CalleeSavedRegisters")
    )


def _framed_method(contract: Contract, abi: Abi, frame: int) -> Registers:
    block = contract.field(frame, "FramedMethodFrame.TransitionBlockPtr")
    return _embedding(contract, abi, "TransitionBlock", block)


def _tail_call(contract: Contract, abi: Abi, frame: int) -> Registers:
    """Only 32-bit Windows has it, for tail calls through virtual stub dispatch."""
    return _embedding(contract, abi, "TailCallFrame", frame)


def _hijack(contract: Contract, abi: Abi, frame: int) -> Registers:
    arguments = contract.field(frame, "HijackFrame.HijackArgsPtr")
    pc, sp = (
        contract.field(frame, "HijackFrame.ReturnAddress"),
        arguments + contract.offset("HijackArgs.!"),
    )
    return _returning(
        contract, abi, pc, sp, arguments + contract.offset("HijackArgs.CalleeSavedRegisters")
    )


_FRAMED_METHODS = (
    *("PrestubMethodFrame", "CallCountingHelperFrame", "StubDispatchFrame"),
    *("ExternalMethodFrame", "DynamicHelperFrame", "PInvokeCalliFrame"),
)
HANDLERS: dict[str, Handler] = {
    "InlinedCallFrame": _inlined_call,
    "SoftwareExceptionFrame": _exception("SoftwareExceptionFrame"),
    "FaultingExceptionFrame": _exception("FaultingExceptionFrame"),
    "ResumableFrame": _resumable,
    "RedirectedThreadFrame": _resumable,
    "HijackFrame": _hijack,
    "TailCallFrame": _tail_call,
    **dict.fromkeys(_FRAMED_METHODS, _framed_method),
}


def read_frame(contract: Contract, abi: Abi, address: int) -> tuple[str, Registers] | None:
    """The kind and registers of one of the runtime's frames. None if it holds no registers."""
    identifier, known = contract.word(address, 0), contract.names("globals")
    for kind, handler in HANDLERS.items():
        if f"{kind}Identifier" in known and contract.constant(f"{kind}Identifier") == identifier:
            registers = handler(contract, abi, address)
            return None if registers is None else (kind, registers)
    return None
