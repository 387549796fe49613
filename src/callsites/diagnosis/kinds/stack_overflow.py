"""An access just below the memory of the thread's stack."""

from typing import Final

from callsites.diagnosis.scene import Scene, Verdict

KIND: Final = "stack-overflow"
_PROBE_REACH: Final = 4096
_PUSH_REACH: Final = 512


def examine(scene: Scene) -> Verdict | None:
    remains, address = scene.remains, scene.fault.address
    pointer = None if remains is None else remains.stack_pointer
    if remains is None or pointer is None:
        return None
    if scene.fault.signal == "SIGSEGV" and scene.fault.code is None and address is None:
        address = pointer  # qemu gives no address, but a pointer beyond the stack tells as much.
    elif address is None or not scene.is_bad_access:
        return None
    memory, register = remains.process.dump.memory, remains.process.abi.stack_pointer
    is_overflow = False
    if not memory.regions:
        is_overflow = scene.is_bad_access and pointer - _PUSH_REACH <= address <= pointer
    for state in remains.states:
        stack = memory.region_at(state.registers.get(register, 0))
        if stack is not None and stack.is_writable:
            is_overflow = pointer - _PROBE_REACH <= address < stack.start
            break
    return Verdict(KIND, "stack overflow") if is_overflow else None
