"""The fault that a crash handler was called for, which its own signal or abort would hide."""

from collections.abc import Iterator

from callsites.isa.abi import PC
from callsites.model.crash import Fault
from callsites.model.signals import read_siginfo
from callsites.process.memory import Process

_FATAL = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT", "SIGTRAP", "SIGSYS")
# From the stack pointer of the trampoline to which a handler returns: the signal's record, and the
# context's pc and fault address.
_PLACES = {"x86_64": (304, 168, 216), "arm64": (0, 568, 304)}
_RECORD_BYTES, _USED_BYTES, _LARGEST_PID = 128, 32, 1 << 22
_FLAGS, _ERROR, _TRAP, _FAULT_ADDRESS = 176, 192, 200, 216  # On x86-64.
_RESUME_FLAG, _PAGE_FAULT, _PAGE_WAS_PRESENT = 1 << 16, 14, 1
_OTHER_TRAPS = {
    0: Fault("SIGFPE", "FPE_INTDIV"),
    6: Fault("SIGILL", "ILL_ILLOPN"),
    13: Fault("SIGSEGV", "SI_KERNEL"),
}
_LARGEST_SIGNAL_FRAME, _MOST_SEARCHED = 1 << 15, 1 << 26


def handled_fault(process: Process, stack_pointer: int, last: Fault) -> Fault | None:
    """The fatal signal that Linux's signal frame records. `last` ended the process."""
    if process.dump.arch not in _PLACES:
        return None
    record, *addresses = (stack_pointer + offset for offset in _PLACES[process.dump.arch])
    data = process.read(record, _RECORD_BYTES)
    fault = read_siginfo(data, process.abi.word, process.dump.pid)
    # Unless the handler asked for the record, its place holds whatever was there before.
    is_record = fault.signal in _FATAL and fault.code and not any(data[4:8] + data[_USED_BYTES:])
    if fault.address is not None:
        is_record = is_record and fault.address in map(process.number, addresses)
    if fault.sender is not None:
        is_record = is_record and 0 < fault.sender <= _LARGEST_PID
    if is_record:
        return fault
    return _x86_trap(process, stack_pointer, last) if process.dump.arch == "x86_64" else None


def returned_fault(process: Process, registers: dict[int, int], last: Fault) -> Fault | None:
    """The signal whose handler raised it again and returned, which let `last` arrive.

    The thread is back where it was, and the dead signal frame still has that pc and stack pointer.
    """
    pointer, pc = registers.get(process.abi.stack_pointer), registers.get(PC)
    if process.dump.arch not in _PLACES or pointer is None or pc is None:
        return None
    saved = pointer.to_bytes(8, "little") + pc.to_bytes(8, "little")
    saved_at = _PLACES[process.dump.arch][1] - 8
    for start, end in _handler_stacks(process, pointer):
        data = process.dump.memory.read(start, end - start)
        at = data.rfind(saved)
        while at >= 0:
            fault = handled_fault(process, start + at - saved_at, last)
            if fault is not None and fault.signal == last.signal:
                return fault
            at = data.rfind(saved, 0, at)
    return None


def _handler_stacks(process: Process, pointer: int) -> Iterator[tuple[int, int]]:
    """Where a handler may have run. No dump says where a thread's alternate stack is."""
    memory, budget = process.dump.memory, _MOST_SEARCHED
    if stack := memory.region_at(pointer):
        yield max(stack.start, pointer - _LARGEST_SIGNAL_FRAME), pointer
    for region in sorted(memory.regions, key=lambda each: each.end - each.start):
        if region.is_writable:
            budget -= region.end - region.start
            if budget < 0:
                return
            yield region.start, region.end


def _x86_trap(process: Process, context: int, last: Fault) -> Fault | None:
    """The trap's number may be that of an earlier one, but only a fault sets the resume flag."""
    flags, error, trap, address = (
        process.number(context + offset) for offset in (_FLAGS, _ERROR, _TRAP, _FAULT_ADDRESS)
    )
    if flags is None or error is None or trap is None or not flags & _RESUME_FLAG:
        return None
    if trap != _PAGE_FAULT:
        # Zero is also what a thread has that never trapped.
        return _OTHER_TRAPS.get(trap) if trap or last.signal == "SIGFPE" else None
    if address is None or last.signal == "SIGBUS":
        return None
    is_mapped = error & _PAGE_WAS_PRESENT or process.dump.memory.region_at(address)
    return Fault("SIGSEGV", "SEGV_ACCERR" if is_mapped else "SEGV_MAPERR", address)
