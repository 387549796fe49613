"""A frame's words on the stack, and what each is."""

from callsites.index.symbolize import label
from callsites.isa.abi import PC
from callsites.model import limits
from callsites.model.frames import Slot
from callsites.model.report import FrameState
from callsites.process.memory import Process


def slots_of(process: Process, own: FrameState, caller: FrameState | None) -> tuple[Slot, ...]:
    """Lowest address first. The outermost frame has no known top, and so no slots."""
    abi = process.abi
    bottom = own.registers.get(abi.stack_pointer, own.inner_cfa)
    if caller is None or caller.inner_cfa is None or bottom is None:
        return ()
    roles = {
        address: "return address" if number == PC else f"saved {abi.registers[number]}"
        for number, address in caller.saved_at.items()
        if number < len(abi.registers) and address != own.saved_at.get(number)
    }
    top = max([caller.inner_cfa, *(address + abi.word for address in roles)])
    slots = []
    for address in range(max(bottom, top - limits.SLOTS_PER_FRAME * abi.word), top, abi.word):
        value = process.number(address)
        slots.append(Slot(address, value, roles.get(address), _pointee(process, value or 0)))
    return tuple(slots)


def _pointee(process: Process, value: int) -> str | None:
    module, address = process.space.locate(value)
    if module is None:
        return None
    in_file = module.to_file(address)
    function = module.index.functions.at(in_file) if module.index else None
    place = f"{module.name}+{module.offset_of(in_file):#x}"
    return f"{place} in {label(function)}" if function and function.symbol else place
