"""A module's call sites: the branches in its code, joined with the entries that describe them."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import final

from callsites.dwarf.call_sites import CallSite
from callsites.dwarf.printing import expression_text
from callsites.dwarf.ranges import contains
from callsites.graph.sends import Message, message_at, methods_for
from callsites.graph.targets import Targets, choices_of
from callsites.index.functions import Function
from callsites.index.guesses import GuessedFunctions
from callsites.index.module import ModuleIndex
from callsites.index.symbolize import as_written, name_of_declaration
from callsites.index.transfers import Body
from callsites.isa.abi import RETURN_HELPERS
from callsites.isa.protocol import instruction_set
from callsites.isa.scan import Branch
from callsites.model.addresses import within_call
from callsites.model.calls import Call
from callsites.model.records import make_record
from callsites.objects.base import Import


@final
class CallEdge:
    """Only what the shape of the graph needs. The rest is looked up for those that are shown."""

    def __init__(
        self, caller: Function, is_tail: bool, branch: Branch | None, entry: CallSite | None
    ) -> None:
        self.caller = caller
        self.is_tail = is_tail
        self.branch = branch
        self.entry = entry
        self.is_safepoint = False
        self.targets: Targets | None = None
        self.awaits_targets = False
        """It is indirect, and its `targets` have not been sought yet, since that is slow."""
        self.message: Message | None = None
        self.target_nodes: list[str] = []
        """In a graph: the nodes of its `targets`."""
        self.callee: Function | str | None = None
        """A function of the same module, or a symbol of another."""
        self.version: str | None = None
        """That of the symbol."""

    def towards(self, nodes: Set[str]) -> CallEdge:
        """The same site, with only those of its targets that are among some nodes."""
        if self.targets is None or len(self.target_nodes) < 2:
            return self
        pairs = zip(self.target_nodes, self.targets.functions, strict=True)
        kept = {node: target for node, target in pairs if node in nodes}
        site = CallEdge(self.caller, self.is_tail, self.branch, self.entry)
        site.message, site.target_nodes = self.message, list(kept)
        site.targets = Targets(list(kept.values()), self.targets.evidence)
        return site if kept else self

    @property
    def address(self) -> int | None:
        if self.branch is not None:
            return self.branch.address
        return None if self.entry is None else self.entry.call_pc

    @property
    def is_indirect(self) -> bool:
        """It goes through a dispatcher or a register, even if we know where to."""
        if self.message is not None:
            return True
        return self.branch is not None and self.branch.target is None and self.branch.slot is None

    @property
    def return_address(self) -> int | None:
        if self.branch is not None:
            return self.branch.end
        return None if self.entry is None else self.entry.return_pc


def functions_of(index: ModuleIndex) -> list[Function]:
    """In address order, and with those whose bounds are guessed."""
    known = _known_functions(index)
    if GuessedFunctions not in index.memos:
        index.memos[GuessedFunctions] = GuessedFunctions(index, known)
    return sorted([*known, *guesses_of(index).functions], key=lambda each: each.entry)


def guesses_of(index: ModuleIndex) -> GuessedFunctions:
    """Only after `functions_of`."""
    guesses: GuessedFunctions = index.memos[GuessedFunctions]
    return guesses


def _known_functions(index: ModuleIndex) -> list[Function]:
    binary, dwarf = index.binary, index.binary.dwarf
    binary.prefetch()
    starts = [piece.start for piece in binary.layout.pieces]
    if dwarf is not None and (binary.isa is None or not binary.layout.has_symbols):
        units = [dwarf.functions_of(unit) for unit in dwarf.all_units()]
        starts += [
            each.ranges[0][0] for unit in units if unit is not None for each in unit.subprograms
        ]
    functions = {index.functions.at(start) for start in starts if not index.resolver.is_stub(start)}
    return [each for each in functions if each is not None]


def sites_of(body: Body) -> list[CallEdge]:
    index, function = body.module, body.function
    guesses_of(index).note_unread(body)
    sites: list[CallEdge] = []
    account = body.joined
    for branch in account.branches:
        entry = account.site_of.get(branch)
        is_transfer = branch.is_call or body.is_exit(branch)
        if entry is not None or (is_transfer and not _is_no_call(body, branch)):
            sites.append(CallEdge(function, not branch.is_call, branch, entry))
    matched = set(account.site_of.values())
    unmatched = [entry for entry in body.sites or [] if entry not in matched]
    sites += [CallEdge(function, entry.is_tail, None, entry) for entry in unmatched]
    safepoints = set(index.binary.safepoints(function.entry))
    # To follow values through a function takes its true bounds.
    may_trace = index.binary.main.is_native_module and guesses_of(index).at(function.entry) is None
    for site in sites:
        site.callee = _callee(index, site)
        if site.branch is not None and may_trace:
            site.message = message_at(body, site.branch, site.callee)
            if site.message is not None:
                site.callee, site.targets = None, methods_for(site.message, [index])
            else:
                site.awaits_targets = site.callee is None
                _note_binding(index, site, site.branch)
        site.is_safepoint = site.return_address in safepoints
    return (
        sorted(sites, key=lambda site: site.address or site.return_address or 0)
        if unmatched
        else sites
    )


def _is_no_call(body: Body, branch: Branch) -> bool:
    """Hardened and compact code returns by way of a helper, or of a call within the function."""
    if branch.is_call:
        return _calls_own_label(body.function, branch)
    callee = body.module.callees.of(branch)
    return callee is not None and any(name.startswith(RETURN_HELPERS) for name in callee.names)


def _calls_own_label(function: Function, call: Branch) -> bool:
    target = call.target
    is_inside = (
        target is not None and target != function.entry and contains(function.ranges, target)
    )
    return is_inside and function.subprogram is not None


def _note_binding(index: ModuleIndex, site: CallEdge, branch: Branch) -> None:
    """What the loader has to choose from: the versions of a symbol, or an IFUNC's functions."""
    callee = index.callees.of(branch)
    if callee is None:
        return
    site.version = callee.version
    if isinstance(site.callee, Function) and callee.address != branch.target:
        chosen = [each for each in site.callee.symbols if each.is_resolver]
        if chosen:
            site.callee = min([each.name.partition("@")[0] for each in chosen], key=len)
            site.targets = choices_of(index, chosen[0].address)


def _callee(index: ModuleIndex, site: CallEdge) -> Function | str | None:
    branch, dwarf = site.branch, index.binary.dwarf
    if branch is not None and branch.is_call and _calls_own_label(site.caller, branch):
        return None  # An inline retpoline.
    callee = None if branch is None else index.callees.of(branch)
    if callee is not None:
        return callee.names[0] if callee.address is None else index.functions.at(callee.address)
    if (
        branch is not None
        and branch.target is not None
        and not index.resolver.is_stub(branch.target)
    ):
        return index.functions.at(branch.target) or guesses_of(index).at(branch.target)
    origin = None if dwarf is None or site.entry is None else dwarf.origin(site.entry)
    found = index.resolver.of_origin(origin) or ()
    functions = [each for each in found if isinstance(each, Function)]
    if len(functions) == 1:
        return functions[0]
    imports = [each.name for each in found if isinstance(each, Import)]
    if imports:
        return imports[0]
    return (
        name_of_declaration(origin).function if origin is not None and origin.is_function else None
    )


def describe(
    index: ModuleIndex,
    site: CallEdge,
    caller: str,
    callee: str | None,
    name: Callable[[Function | str], str],
    instructions: bool = False,
    parameters: bool = False,
) -> Call:
    binary, branch, entry = index.binary, site.branch, site.entry
    address, return_address, subprogram = site.address, site.return_address, site.caller.subprogram
    within = (
        address if address is not None or return_address is None else within_call(return_address)
    )
    place: tuple[str | None, int, int] = (None, 0, 0)
    if binary.dwarf is not None and within is not None:
        subprogram = subprogram or binary.dwarf.subprogram_at(within)
        if subprogram is not None:
            place = binary.dwarf.line_at(subprogram.entry.unit, within)
    instruction, section = None, None
    if instructions and branch is not None and binary.isa is not None:
        decoded = binary.isa.disassemble(
            binary.read(branch.address, branch.end - branch.address), branch.address
        )
        instruction = as_written(str(decoded[0]), binary.main) if decoded else None
    if binary.main.is_relocatable and within is not None:
        offset, section = binary.main.as_written(within)
        address = None if address is None else address - within + offset
        return_address = None if return_address is None else return_address - within + offset
    fields = (
        caller,
        callee,
        "tail_call" if site.is_tail else "call",
        callee is None or site.is_indirect,
        "code"
        if entry is None and not site.is_safepoint
        else "dwarf"
        if branch is None
        else "both",
        address,
        return_address,
        section,
        place[0],
        place[1] or None,
        place[2] or None,
        None if entry is None else entry.entry.offset,
        instruction,
        _parameters(index, entry) if parameters and entry is not None else None,
        None if site.targets is None else tuple([name(each) for each in site.targets.functions]),
        None if site.targets is None else site.targets.evidence,
        None if site.message is None else site.message.selector or "?",
    )
    call: Call = make_record(Call, fields)
    return call


def _register(number: int) -> str:
    return f"register {number}"


def _parameters(index: ModuleIndex, entry: CallSite) -> tuple[str, ...]:
    isa, unit = instruction_set(index.binary.main.arch), entry.entry.unit

    def text(expression: bytes | None) -> str:
        name = _register if isa is None else isa.ABI.name
        return expression_text(expression, unit, name) if expression else "?"

    target = entry.target or entry.clobbered_target
    listed = [f"{text(each.location)} = {text(each.value)}" for each in entry.parameters()]
    return tuple([f"target = {text(target)}", *listed] if target else listed)
