"""How wide the parameter is that a callee takes in a register."""

from callsites.dwarf import constants as dw
from callsites.dwarf.declarations import Declaration, described_by
from callsites.dwarf.parameters import may_return_in_memory, parameters_of
from callsites.model.errors import DamagedDataError


def has_usual_convention(function: Declaration) -> bool:
    """LLVM also marks a function whose parameters it has changed."""
    entry = described_by(function.entry, dw.AT_calling_convention)
    return entry.number(dw.AT_calling_convention) in (None, dw.CC_normal)


def parameter_widths(function: Declaration) -> list[int]:
    """In bits, for the first argument registers, as far as it is certain what each one passes."""
    widths: list[int] = []
    try:
        if not has_usual_convention(function) or may_return_in_memory(function.entry):
            return []
        for parameter in parameters_of(function.entry):
            if parameter.kind is not None:
                widths.append(8 * parameter.size)
            elif parameter.words != (0, 0):
                break
    except DamagedDataError:
        return []
    return widths
