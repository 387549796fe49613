"""The quick way to see that a value is true: the argument is a plain copy of what is claimed.

This only ever clears a value. It spares nearly all of them the tracer, which takes far longer.
"""

from typing import Final

from callsites.verify.values.formulas import CONSTANT, Formula
from callsites.verify.values.paths import Path
from callsites.verify.values.steps import CALLS, Copy

IN_DOUBT: Final = 0
UNKNOWABLE: Final = -1


def _changes_value(copy: Copy) -> bool:
    return copy.source == CONSTANT or copy.offset != 0


def agreed_bits(
    path: Path, register: int, formula: Formula, base: int, offset: int, result: int, is_stale: bool
) -> int:
    """How many low bits of `register` are as claimed, or IN_DOUBT, or UNKNOWABLE.

    The claim counts from `base + offset` at the call or, if it `is_stale`, when it was copied.
    Calls leave their results in the register `result`.
    """
    bits, awaits_load = 64, formula.loaded_bits != 0
    follows_base = base != CONSTANT and not formula.is_at_entry and not is_stale
    while awaits_load or formula.is_at_entry or register != base:
        step = path.back()
        # An argument is mostly put aside in the prologue, and then stays where it is.
        if step is None and formula.is_at_entry and register != base and path.skip_to_prologue():
            continue
        if awaits_load and (step is None or step.flow == CALLS):
            return UNKNOWABLE
        if step is None:
            if formula.is_at_entry and path.is_at_entry and register == base:
                break
            return UNKNOWABLE if formula.is_at_entry and register == base else IN_DOUBT
        is_call = step.flow == CALLS
        written = 1 << result if is_call else step.may_write
        if register != CONSTANT and written >> register & 1:
            copy = None if is_call else path.copy_to(register)
            if copy is None or (copy.is_load and not awaits_load):
                is_from_table = copy is not None and copy.source == CONSTANT and formula.has_address
                may_use_slot = copy is None and awaits_load and step.has_memory_operand
                can_refute = (
                    is_from_table or may_use_slot or (follows_base and not formula.loaded_bits)
                )
                return IN_DOUBT if can_refute else UNKNOWABLE
            if awaits_load and (copy.source != base if copy.is_load else _changes_value(copy)):
                return UNKNOWABLE
            awaits_load = awaits_load and not copy.is_load
            register, offset, bits = copy.source, offset - copy.offset, min(bits, copy.bits)
        if follows_base and written >> base & 1:
            copy = None if is_call else path.copy_to(base)
            if copy is None or copy.is_load:
                return IN_DOUBT
            base, offset, bits = copy.source, offset + copy.offset, min(bits, copy.bits)
            follows_base = base != CONSTANT
        if register == CONSTANT and formula.is_at_entry:
            return IN_DOUBT
    bits = min(bits, formula.loaded_bits or 64)
    if offset == 0:
        return bits
    return min(bits, 32) if offset % (1 << 32) == 0 else IN_DOUBT
