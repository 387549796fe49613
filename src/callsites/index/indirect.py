"""Where an indirect branch gets its target, and what that proves, from the module's file alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from callsites.dataflow.states import State
from callsites.dataflow.tables import table_of
from callsites.dataflow.terms import (
    AtEntry,
    Constant,
    Indexed,
    Loaded,
    Sum,
    Term,
    constants_of,
    split_sum,
)
from callsites.index.destinations import Destination, Destinations, Tagged, Unknown
from callsites.isa.effects import Store
from callsites.isa.scan import Branch

if TYPE_CHECKING:
    from callsites.index.module import ModuleIndex
    from callsites.index.transfers import Body

_WORD = 8
_LONGEST_CHECK = 24
_MOST_ENTRIES = 512
_MOST_WRITES = 16


class Origin(NamedTuple):
    """Where a branch probably reads its target. At most one of the places is set."""

    slot: int | None = None
    """The offset in an object or a table whose address is not known."""
    variable: int | None = None
    table: int | None = None
    stride: int | None = None
    """The size of a record, if the slot is in one of an array."""
    is_virtual: bool = False
    """The table's address is the first word of an object."""
    is_from_caller: bool = False
    """It depends on an argument, so a frame above may settle it."""
    length: int | None = None
    """How many entries the table has, if the code checks or masks its index."""

    def __str__(self) -> str:
        if self.slot is not None:
            return f"slot {self.slot:#x} of {'a vtable' if self.is_virtual else 'an object'}"
        if self.variable is not None:
            return f"the variable at {self.variable:#x}"
        return "a pointer" if self.table is None else f"the table at {self.table:#x}"


class Proof(NamedTuple):
    destinations: Destinations
    evidence: str


def origin_of_target(body: Body, branch: Branch) -> Origin:
    if branch.slot is not None:
        return Origin(variable=branch.slot)
    trace = body.values.trace(branch.address, whole=False)
    term = trace and trace.targets.get(branch.address)
    if trace is None or term is None:
        return Origin()
    if table := table_of(term, trace.before[branch.address].limits):
        return Origin(table=table.address, stride=table.stride, length=table.length)
    if not isinstance(term, Loaded):
        return Origin(is_from_caller=isinstance(term, AtEntry))
    if isinstance(term.address, Constant):
        return Origin(variable=term.address.value)
    base, offset = split_sum(term.address)
    isa = body.function.binary.isa
    if offset < 0 or (isa and base == AtEntry(isa.ABI.stack_pointer)):
        return Origin()
    # A pointer that is read from a fixed address leads to a variable or an object, not a vtable.
    is_virtual = isinstance(base, Loaded) and not isinstance(base.address, Sum | Constant)
    stride = base.scaled.factor if isinstance(base, Indexed) and base.scaled.factor > 0 else None
    return Origin(
        offset, stride=stride, is_virtual=is_virtual, is_from_caller=isinstance(base, AtEntry)
    )


def entries_of(module: ModuleIndex, origin: Origin) -> Destinations:
    """What the table that a branch reads holds at first, as far as it seems to reach."""
    if origin.table is None or origin.stride is None:
        return ()
    references, found = module.binary.references, list[Destination]()
    if references is None:
        return ()
    # A byte's range says little about where a table ends.
    sure = origin.length if origin.length is not None and origin.length < 256 else 1
    for number in range(_MOST_ENTRIES):
        word = origin.table + number * origin.stride
        record = range(word, word - origin.stride, -_WORD)
        if number >= sure and any(map(references.is_addressed, record)):
            break
        initial = _initial(module, word)
        if initial is None or any(isinstance(each, Unknown) for each in initial):
            break
        found += initial
    return tuple(dict.fromkeys(found))


def proof_for(body: Body, branch: Branch) -> Proof | None:
    module, binary = body.module, body.function.binary
    if branch.slot is not None:
        return _in_variable(module, branch.slot)
    state = body.values.state_at(branch.address, whole=False)
    trace = body.values.trace(branch.address, whole=False)
    term = trace.targets.get(branch.address) if trace and state else None
    found = _from_term(body, term, state) if term and state else None
    if found is None and binary.isa is not None:
        before = binary.read(branch.address - _LONGEST_CHECK, _LONGEST_CHECK)
        if tag := binary.isa.checked_type(before):
            return Proof((Tagged(tag),), "by the type that the code checks")
    return found


def _from_term(body: Body, term: Term, state: State) -> Proof | None:
    module = body.module
    if constants := constants_of(term):
        found = [_at_constant(module, each) for each in sorted(constants) if each.value]
        return _joined(found, "by the constants in the code")
    if isinstance(term, Loaded) and isinstance(term.address, Constant) and term.bits == 64:
        return _in_variable(module, term.address.value)
    table = table_of(term, state.limits)
    if table is None or table.length is None or table.length > _MOST_ENTRIES:
        return None
    words = [table.address + number * table.stride for number in range(table.length)]
    if not all(map(module.is_constant, words)):
        return None
    if table.origin is None:
        found = [_initial(module, word) for word in words]
    else:
        found = [module.resolver.of_address(case) for case in body.values.cases(table) or ()]
    return _joined(found, f"by the read-only table at {table.address:#x}")


def _at_constant(module: ModuleIndex, constant: Constant) -> Destinations | None:
    is_address = constant.is_address or module.binary.main.position_dependent
    return module.resolver.of_address(constant.value) if is_address else None


def _initial(module: ModuleIndex, word: int) -> Destinations | None:
    """Where a word leads once the module is loaded. Nowhere, if it is null."""
    found = module.resolver.of_slot(word)
    if found is not None or any(module.binary.read(word, _WORD)):
        return found
    return None if module.binary.references is None else ()


def _joined(found: list[Destinations | None], evidence: str) -> Proof | None:
    destinations = tuple(dict.fromkeys(each for part in found for each in part or ()))
    is_open = None in found or any(isinstance(each, Unknown) for each in destinations)
    return Proof(destinations, evidence) if destinations and not is_open else None


def _in_variable(module: ModuleIndex, address: int) -> Proof | None:
    """Many branches go through one variable."""
    key = (_by_variable, address)
    if key not in module.memos:
        module.memos[key] = _by_variable(module, address)
    proof: Proof | None = module.memos[key]
    return proof


def _by_variable(module: ModuleIndex, address: int) -> Proof | None:
    if module.is_constant(address):
        return _joined([_initial(module, address)], f"by the read-only pointer at {address:#x}")
    written = _all_writes(module, address)
    if written is None:
        return None
    evidence = f"by all the writes to the private variable at {address:#x}"
    return _joined([_initial(module, address), *written], evidence)


def _all_writes(module: ModuleIndex, address: int) -> list[Destinations | None] | None:
    """What code stores in a variable that it reaches only by name. None if there may be more.

    On arm64 a compiler reaches variables from an anchor among them, so nothing is known there.
    """
    binary = module.binary
    files = [file for file in (binary.files.code, binary.files.debug) if file]
    if binary.main.arch != "x86_64" or binary.main.has_section(".ltext"):
        return None
    # A linker gathers other sections into arrays, which code walks from their bounds.
    section = binary.main.section_at(address)
    if section is None or section.name not in (".data", ".bss"):
        return None
    if not any(file.private_variable_at(address) == _WORD for file in files):
        return None
    references = binary.references
    if references is None or references.is_addressed(address):
        return None
    written: list[Destinations | None] = []
    accesses = references.accesses_to(address - _WORD + 1, address + _WORD)
    for target, source in accesses[:_MOST_WRITES]:
        if binary.read(source - 1, 2) != b"\xff\x25":  # A jump through it.
            written += written_by(module, source) if target == address else [None]
    return written if len(accesses) <= _MOST_WRITES else None


def stores_at(module: ModuleIndex, source: int) -> list[Store] | None:
    """Those of the instruction that holds an address. None if it is not known."""
    function, isa = module.functions.at(source), module.binary.isa
    at = module.body(function).account.instruction_holding(source) if function else None
    if isa is None or not isa.HAS_EFFECTS or at is None:
        return None
    instruction = isa.disassemble(module.binary.read(at, 16), at)[:1]
    return [e for each in instruction for e in isa.effects(each) if isinstance(e, Store)]


def written_by(module: ModuleIndex, source: int) -> list[Destinations | None]:
    """Each pointer that the instruction at an address may store. None is one that is not known."""
    function, stores = module.functions.at(source), stores_at(module, source)
    if function is None or stores is None or len(stores) != 1 or stores[0].size != _WORD:
        return [None]
    body = module.body(function)
    state = body.values.state_at(body.account.instruction_holding(source) or source, whole=False)
    if state is None:
        return [None]
    (store,) = stores
    if store.source is None:
        constants = None if store.value is None else frozenset([Constant(store.value)])
    else:
        constants = constants_of(state.registers[store.source])
    if constants is None:
        return [None]
    return [_at_constant(module, each) for each in sorted(constants) if each.value]
