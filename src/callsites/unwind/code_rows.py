"""Unwind rows worked out from the instructions, for code whose tables are absent or wrong."""

from collections import deque

from callsites.dataflow.states import State
from callsites.dataflow.terms import AtEntry, Loaded, Term, split_sum
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.dwarf.frame_rows import AT_OFFSET, UNDEFINED, Saved, UnwindRow
from callsites.index.binary import Binary
from callsites.index.transfers import Body
from callsites.isa.abi import PC, Abi
from callsites.isa.effects import CallOut, Jump, Return
from callsites.isa.instructions import Instruction

_BLOCK_BYTES = 48
_LONGEST_EPILOGUE = 12
_MOST_EXPLORED = 2000


def row_from_entry(body: Body, address: int, abi: Abi) -> UnwindRow | None:
    """From what the function has done to its frame on the way to an instruction."""
    state = body.values.state_at(address, whole=True, is_guess=True)
    if state is None:
        return None
    top = abi.frame_at_entry[1]
    slots = {term: slot for slot, (size, term) in state.slots.items() if size == abi.word}
    saved = {} if abi.link_register else {PC: Saved(AT_OFFSET, -abi.word)}
    for number in _restored(abi):
        if state.registers[number] != AtEntry(number):
            slot = slots.get(AtEntry(number))
            saved[number] = Saved(UNDEFINED) if slot is None else Saved(AT_OFFSET, slot - top)
    returns_by = abi.link_register or PC
    for anchor in (abi.frame_pointer, abi.stack_pointer):
        base, offset = split_sum(state.registers[anchor])
        if base == AtEntry(abi.stack_pointer):
            is_lost = returns_by in saved and saved[returns_by].kind == UNDEFINED
            return None if is_lost else UnwindRow(anchor, top - offset, saved, returns_by)
    return None


def row_from_epilogue(binary: Binary, address: int) -> UnwindRow | None:
    """For an instruction from which the code runs straight into a return."""
    path: list[Instruction] = []
    for instruction in _block(binary, address)[:_LONGEST_EPILOGUE]:
        path.append(instruction)
        for effect in binary.isa.effects(instruction) if binary.isa else ():
            if isinstance(effect, CallOut | Jump | Return):
                is_return = isinstance(effect, Return) and not effect.is_trap
                return _row_after(binary, path) if is_return else None
    return None


def row_from_return(binary: Binary, address: int) -> UnwindRow | None:
    """From the way to a return that makes the fewest calls. It needs no function's bounds.

    A call may not return, and the code after it may be another function's. The caller must
    therefore check the result.
    """
    isa, decoded = binary.isa, dict[int, Instruction]()
    before: dict[int, Instruction | None] = {address: None}
    pending = deque([address])
    while isa is not None and pending and len(before) < _MOST_EXPLORED:
        here = pending.popleft()
        if here not in decoded:
            decoded |= {each.address: each for each in _block(binary, here)}
        if (instruction := decoded.get(here)) is None:
            continue
        following, enqueue = [here + instruction.size], pending.appendleft
        for effect in isa.effects(instruction):
            if isinstance(effect, Return) and not effect.is_trap:
                path = [instruction]
                while earlier := before[path[-1].address]:
                    path.append(earlier)
                return _row_after(binary, path[::-1])
            if isinstance(effect, Jump | Return):
                following = following if isinstance(effect, Jump) and effect.condition else []
                following += [effect.target] if isinstance(effect, Jump) and effect.target else []
            elif isinstance(effect, CallOut):
                enqueue = pending.append
        for successor in following:
            if successor not in before:
                before[successor] = instruction
                enqueue(successor)
    return None


def _block(binary: Binary, address: int) -> list[Instruction]:
    isa = binary.isa
    if isa is None or not isa.HAS_EFFECTS:
        return []
    return isa.disassemble(binary.read(address, _BLOCK_BYTES), address)


def _restored(abi: Abi) -> set[int]:
    return {*abi.preserved, *filter(None, [abi.link_register])} - {abi.stack_pointer}


def _row_after(binary: Binary, path: list[Instruction]) -> UnwindRow | None:
    assert binary.isa is not None
    abi, trace = binary.isa.ABI, Trace(binary.isa, _OwnFrame(), True)
    state: State = trace.follow(path)
    anchor, offset = split_sum(state.registers[abi.stack_pointer])
    if anchor not in (AtEntry(abi.stack_pointer), AtEntry(abi.frame_pointer)):
        return None
    assert isinstance(anchor, AtEntry)
    size = offset + abi.frame_at_entry[1]

    def rule(term: Term) -> Saved:
        base, place = split_sum(term.address) if isinstance(term, Loaded) else (None, 0)
        is_rewritten = anchor.register == abi.stack_pointer and trace.is_written(place, abi.word)
        return (
            Saved(AT_OFFSET, place - size)
            if base == anchor and not is_rewritten
            else Saved(UNDEFINED)
        )

    changed = [number for number in _restored(abi) if state.registers[number] != AtEntry(number)]
    saved = {number: rule(state.registers[number]) for number in changed}
    if abi.link_register is None:
        saved[PC] = rule(Loaded(state.registers[abi.stack_pointer], 64, 0))
    returns_by = abi.link_register or PC
    is_lost = returns_by in saved and saved[returns_by].kind == UNDEFINED
    return None if is_lost else UnwindRow(anchor.register, size, saved, returns_by)


class _OwnFrame(Surroundings):
    """What an epilogue loads is a saved register, which no pointer to a variable reaches."""

    def is_own_variable(self, slot: int) -> bool:
        return True
