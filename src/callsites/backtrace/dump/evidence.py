"""What registers and memory say about where indirect calls and jumps went."""

from collections import Counter

from callsites.backtrace.dump.activation import Activation, Trust
from callsites.index.destinations import Destinations, Transit, Unknown
from callsites.index.functions import Function
from callsites.index.transfers import Transfer
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.process.memory import Process
from callsites.tailcall.program import EdgeLabel
from callsites.tailcall.solver import ANY, Solution


class MemoryEvidence:
    """Narrows the transfers that the solver meets in one gap, from the call onwards."""

    def __init__(self, caller: Activation) -> None:
        self._caller = caller
        self._process = caller.process
        self._entered_by: dict[Function, Activation] = {}
        self._surely_entered: set[Function] = set()
        self._settled_by_arguments: set[Function] = set()
        self._trusts_arguments = True

    def call(self) -> Transfer:
        """A target in a preserved register or in read-only memory is proof. Others are likely."""
        assert self._caller.transfer is not None
        return self._narrowed(self._caller, self._caller.transfer, is_sure=True)

    def jump(self, function: Function, transfer: Transfer) -> Transfer:
        """The jumper's registers are gone, but what it was passed may be known."""
        module = self._process.space.holding_binary(function.binary)
        if module is None:
            return transfer
        entered_by = self._entered_by.get(function)
        activation = Activation(
            self._process, module, function, transfer.address, transfer, entered_by
        )
        is_sure = self._trusts_arguments and function in self._surely_entered
        narrowed = self._narrowed(activation, transfer, is_sure)
        if narrowed.owner is not transfer.owner and not _is_fixed(transfer):
            self._settled_by_arguments.add(function)
        return narrowed

    def holds_for(self, solution: Solution[EdgeLabel]) -> bool:
        """Whether each function whose arguments settled a jump can be entered in one way only.

        If not, those arguments count as no more than likely from now on.
        """
        entries = Counter(
            n for each in solution.considered.values() for e in each for n in e.targets
        )
        relied_on = self._surely_entered if self._settled_by_arguments else ()
        if any(entries[function] > 1 or entries[ANY] for function in relied_on):
            self._trusts_arguments = False
        return self._trusts_arguments

    def _narrowed(self, activation: Activation, transfer: Transfer, is_sure: bool) -> Transfer:
        found = _bound(activation, transfer)
        evidence = "by the slot that the loader has bound"
        if found is None and any(isinstance(d, Unknown) for d in transfer.destinations):
            if is_sure or _is_fixed(transfer):
                found = destinations_at(self._process, activation.target(Trust.READ_ONLY))
                evidence = "by a register or a constant, here or in a frame above"
            if likely := found or destinations_at(self._process, activation.likely_target()):
                transfer = transfer._replace(likely=likely, is_likely_by_dump=True)
        if found is not None:
            transfer = transfer._replace(
                destinations=found, likely=None, owner=None, evidence=evidence
            )
        for each in transfer.likely or transfer.destinations:
            if isinstance(each, Function) and each not in self._entered_by:
                self._entered_by[each] = activation
                if is_sure and transfer.likely is None and activation.passes_arguments_to(each):
                    self._surely_entered.add(each)
        return transfer


def _is_fixed(transfer: Transfer) -> bool:
    return transfer.branch is not None and transfer.branch.slot is not None


def _bound(activation: Activation, transfer: Transfer) -> Destinations | None:
    """Where the loader has pointed the slot that a stub or the instruction itself jumps through."""
    module, process = activation.module, activation.process
    resolver = module.index and module.index.resolver
    slot = resolver and transfer.branch and resolver.binding_slot(transfer.branch)
    found = (
        destinations_at(process, process.number(module.to_runtime(FileAddress(slot))))
        if slot
        else None
    )
    # A slot that is still lazy leads back into the stubs, and says nothing.
    if not found or not isinstance(found[0], Function):
        return None
    return (*(d for d in transfer.destinations if d is Transit.STUB), *found)


def destinations_at(process: Process, value: int | None) -> Destinations | None:
    """None unless a pointer leads to the start of a known function, or to a stub."""
    if value is None:
        return None
    module, address = process.space.locate(value)
    if module is None or module.index is None:
        return None
    in_file = module.to_file(RuntimeAddress(address))
    function = module.index.functions.at(in_file)
    if not module.index.resolver.is_stub(in_file) and (
        function is None or function.entry != in_file
    ):
        return None
    return module.index.resolver.of_address(in_file)
