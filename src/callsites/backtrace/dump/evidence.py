"""What registers and memory say about where indirect calls and jumps went."""

from callsites.backtrace.dump.activation import Activation, Trust
from callsites.index.destinations import Destinations, Transit, Unknown
from callsites.index.functions import Function
from callsites.index.transfers import Transfer
from callsites.model.addresses import FileAddress, RuntimeAddress
from callsites.process.memory import Process


class MemoryEvidence:
    """Narrows the transfers that the solver meets in one gap, from the call onwards."""

    def __init__(self, caller: Activation) -> None:
        self._caller = caller
        self._process = caller.process
        self._entered_by: dict[Function, Activation] = {}

    def call(self) -> Transfer:
        """A target in a preserved register or in read-only memory is proof. Others are likely."""
        assert self._caller.transfer is not None
        return self._narrowed(self._caller, self._caller.transfer, Trust.READ_ONLY)

    def jump(self, function: Function, transfer: Transfer) -> Transfer:
        """Its registers are gone, and it may have been entered in several ways: few are proven."""
        module = self._process.space.holding_binary(function.binary)
        if module is None:
            return transfer
        entered_by = self._entered_by.get(function)
        activation = Activation(
            self._process, module, function, transfer.address, transfer, entered_by
        )
        is_fixed = transfer.branch is not None and transfer.branch.slot is not None
        return self._narrowed(activation, transfer, Trust.READ_ONLY if is_fixed else None)

    def _narrowed(
        self, activation: Activation, transfer: Transfer, proof: Trust | None
    ) -> Transfer:
        found = _bound(activation, transfer)
        if found is None and any(isinstance(d, Unknown) for d in transfer.destinations):
            if proof is not None:
                found = destinations_at(self._process, activation.target(proof))
            likely = found or destinations_at(self._process, activation.target(Trust.ALL))
            transfer = transfer._replace(likely=likely or transfer.likely)
        if found is not None:
            transfer = transfer._replace(destinations=found, likely=None)
        for destination in transfer.likely or transfer.destinations:
            if isinstance(destination, Function):
                self._entered_by.setdefault(destination, activation)
        return transfer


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
