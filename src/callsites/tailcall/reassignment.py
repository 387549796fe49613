"""Signs that a writable pointer held another function at a branch than the one that we see in it.

A dump shows the pointer as it was later, and a file as it was at first.
"""

from collections.abc import Callable

from callsites.dataflow.tables import table_of
from callsites.dataflow.terms import Loaded, Term, constants_of, split_sum
from callsites.index.functions import Function
from callsites.index.indirect import written_by
from callsites.index.transfers import Body
from callsites.isa.scan import Branch
from callsites.tailcall.candidates import writes_to_target

_MOST_WRITES = 24


def is_given_other_functions(body: Body, branch: Branch) -> bool:
    """Whether code is seen to put another function in the branch's variable than its first."""
    variable, module = body.origin_of_target(branch).variable, body.module
    initial = None if variable is None else module.resolver.of_slot(variable)
    writes = writes_to_target(body, branch)[:_MOST_WRITES]
    return any(each and each != initial for at in writes for each in written_by(module, at))


def may_be_next_handler(
    target: Body, body: Body, branch: Branch, may_have_run: Callable[[Function], bool]
) -> bool:
    """Whether `target` may have been stored after the branch had read its pointer.

    That is how a state machine works: each of its handlers stores the next one.
    """
    origin = body.origin_of_target(branch)
    if origin.is_virtual or (origin.slot is None and origin.variable is None):
        return False
    if origin.slot is not None and _stores_function_at(target, origin.slot):
        return True
    writes = writes_to_target(body, branch)[:_MOST_WRITES]
    writers = [each for each in map(body.module.functions.at, writes) if each is not None]
    if target.function in writers or (branch.slot is None and body.function in writers):
        return True
    return any(
        each is not body.function and may_have_run(each)
        for each in [*writers, *_handlers_that_give(target)]
    )


def is_replaced_before(body: Body, branch: Branch) -> bool:
    """Whether the function may store to the pointer between reading it and branching."""
    trace = None if branch.slot is not None else body.values.trace(branch.address, whole=False)
    read = trace and trace.targets.get(branch.address)
    return isinstance(read, Loaded) and body.values.may_be_overwritten(read, branch.address)


def _stores_function_at(body: Body, offset: int) -> bool:
    """Whether it puts a function, or an entry of a table, at this offset of some object."""

    def may_be_function(term: Term) -> bool:
        piece_at = body.module.binary.layout.piece_at
        is_code = any(piece_at(each.value) for each in constants_of(term) or ())
        return is_code or table_of(term, {}) is not None

    trace = body.values.trace(body.function.entry, whole=False)
    stores = trace.stored_words.values() if trace else ()
    return any(split_sum(address)[1] == offset and may_be_function(it) for address, it in stores)


def _handlers_that_give(target: Body) -> list[Function]:
    """The other functions that store or pass on its address, and whose own address is taken."""
    module, entry = target.module, target.function.entry
    references = module.binary.references
    if references is None:
        return []
    found = dict.fromkeys(map(module.functions.at, module.pointers.of(entry).givers))
    return [f for f in found if f and f is not target.function and references.is_taken(f.entry)]
