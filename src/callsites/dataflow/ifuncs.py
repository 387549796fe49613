"""The addresses that an IFUNC resolver can return."""

from callsites.isa.effects import (
    CallOut,
    Clobber,
    Effect,
    Jump,
    Load,
    Move,
    MoveAddress,
    Return,
    Select,
)
from callsites.isa.instructions import Instruction
from callsites.isa.protocol import InstructionSet

Constants = dict[int, frozenset[int]]
"""For each register whose value is known, the values that it may hold."""


def resolver_results(isa: InstructionSet, instructions: list[Instruction]) -> frozenset[int] | None:
    """None unless every one of them is a constant."""
    by_address = {instruction.address: instruction for instruction in instructions}
    pending = [instruction.address for instruction in instructions[:1]]
    before: dict[int, Constants] = {address: {} for address in pending}
    returned: frozenset[int] = frozenset()
    while pending:
        instruction = by_address.get(pending.pop())
        if instruction is None:
            return None
        constants = dict(before[instruction.address])
        following = [instruction.address + instruction.size]
        for effect in isa.effects(instruction):
            if isinstance(effect, Return):
                if isa.ABI.result not in constants:
                    return None
                returned, following = returned | constants[isa.ABI.result], []
            elif isinstance(effect, Jump):
                if effect.target is None:
                    return None
                following = [effect.target, *following * effect.is_conditional]
            else:
                _apply(effect, constants)
        for successor in following:
            known = before.get(successor, constants)
            merged = {name: known[name] | constants[name] for name in known if name in constants}
            if any(len(values) > len(instructions) for values in merged.values()):
                return None  # A loop that counts.
            if merged != before.get(successor):
                before[successor] = merged
                pending.append(successor)
    return returned or None


def _apply(effect: Effect, constants: Constants) -> None:
    if isinstance(effect, MoveAddress):
        constants[effect.target] = frozenset([effect.address])
    elif isinstance(effect, Move) and (effect.source is None or effect.source in constants):
        values = [0] if effect.source is None else constants[effect.source]
        constants[effect.target] = frozenset((v + effect.offset) % 2**effect.bits for v in values)
    elif isinstance(effect, Select) and all(choice in constants for choice in effect.choices):
        constants[effect.target] = frozenset().union(*(constants[c or 0] for c in effect.choices))
    elif isinstance(effect, Move | Select | Load):
        constants.pop(effect.target, None)
    elif isinstance(effect, Clobber | CallOut):
        for register in effect.registers if isinstance(effect, Clobber) else list(constants):
            constants.pop(register, None)
