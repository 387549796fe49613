"""Calls that go through a dispatcher: which message each sends, and which methods could answer."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from callsites.dataflow.states import State
from callsites.dataflow.terms import Constant, Loaded, Term
from callsites.dataflow.tracer import Surroundings, Trace
from callsites.index.functions import Function
from callsites.isa.scan import Branch
from callsites.languages.messaging import Dispatcher, Implementation, dispatcher_named, messaging_of
from callsites.model import limits
from callsites.objects.base import Import

if TYPE_CHECKING:
    from callsites.index.module import ModuleIndex
    from callsites.index.transfers import Body

MOST_METHODS = 256
"""A selector that more methods have, as `init` does in a large app, tells next to nothing."""


class Send(NamedTuple):
    """A branch to a dispatcher. Its selector is decoded only when that is needed."""

    sender: Function
    branch: Branch
    dispatcher: Dispatcher


class Messages:
    def __init__(self, module: ModuleIndex) -> None:
        self._module = module
        self._binary = module.binary
        self._methods: dict[str, dict[str, list[Implementation]]] = {}
        self._in_stubs: dict[int, str | None] = {}
        self._last_trace: tuple[Function, Trace] | None = None

    def selector(self, send: Send, body: Body) -> str | None:
        """A stub that the linker made for it loads it, or else the sender does."""
        stub = send.branch.target
        if stub is not None and stub not in self._in_stubs:
            self._in_stubs[stub] = self._loaded(send.dispatcher, self._leaving(stub))
        if stub is not None and self._in_stubs[stub] is not None:
            return self._in_stubs[stub]
        at = send.branch.address
        nearby = self._loaded(send.dispatcher, body.values.state_at(at, whole=False, is_guess=True))
        return nearby or self._loaded(send.dispatcher, self._hopeful_trace(body).before.get(at))

    def likely_send(self, body: Body, branch: Branch) -> Send | None:
        """x86-64 code keeps the dispatcher in a register, across calls that no proof can pass."""
        usual = self._dispatcher_in_registers
        if branch.target is not None or usual is None:
            return None
        trace = self._hopeful_trace(body)
        slot = _slot_of(trace.targets.get(branch.address))
        if slot is None:  # Paths that each loaded it have met. A selector at hand still tells.
            has_selector = self._loaded(usual, trace.before.get(branch.address)) is not None
            return Send(body.function, branch, usual) if has_selector else None
        value = self._binary.slot_value(slot)
        dispatcher = dispatcher_named(value.name) if isinstance(value, Import) else None
        return None if dispatcher is None else Send(body.function, branch, dispatcher)

    @cached_property
    def _dispatcher_in_registers(self) -> Dispatcher | None:
        """The plainest one that the module imports."""
        names = self._binary.imported_names if self._binary.main.arch == "x86_64" else ()
        return min(filter(None, map(dispatcher_named, names)), default=None)

    def _hopeful_trace(self, body: Body) -> Trace:
        """Of a whole function, as if every callee followed the usual convention."""
        if self._last_trace is None or self._last_trace[0] is not body.function:
            assert self._binary.isa is not None
            instructions = body.values.instructions[: limits.TRACED_INSTRUCTIONS]
            trace = Trace(self._binary.isa, Surroundings(), True)
            trace.run(instructions, body.function.entry, set(), body.hidden_entries)
            self._last_trace = body.function, trace
        return self._last_trace[1]

    def _leaving(self, stub: int) -> State | None:
        isa, jump = self._binary.isa, self._module.resolver.stub_jump(stub)
        if isa is None or jump is None or jump.address == stub:
            return None
        instructions = isa.disassemble(self._binary.read(stub, jump.end - stub), stub)
        trace = Trace(isa, Surroundings(), False).run(instructions, stub, set(), set())
        return trace.before.get(jump.address)

    def _loaded(self, dispatcher: Dispatcher, state: State | None) -> str | None:
        isa = self._binary.isa
        if state is None or isa is None:
            return None
        slot = _slot_of(state.registers[isa.ABI.arguments[dispatcher.selector_argument]])
        if slot is None:
            return None
        language = messaging_of(dispatcher.language)
        read = partial(language.selector_at, self._binary.main, slot)
        return self._binary.unless_damaged("its selectors", read, None)

    def answering(self, send: Send, selector: str) -> list[Function]:
        """This module's methods that could answer a message from any module."""
        methods = self._methods_of(send.dispatcher.language).get(selector, [])
        if send.dispatcher.is_to_ancestor and send.sender.binary is self._binary:
            methods = self._inherited(send, methods)
        functions = (self._module.functions.at(method.entry) for method in methods)
        return list(dict.fromkeys(filter(None, functions)))

    def _inherited(self, send: Send, methods: list[Implementation]) -> list[Implementation]:
        """The nearest ancestor's, if the sender overrides it. A category's class is not known."""
        own = [method for method in methods if method.entry == send.sender.entry]
        others = [method for method in methods if method not in own]
        if len(own) != 1 or not own[0].classes:
            return others
        by_class = {method.classes[0]: method for method in others if method.classes}
        inherited = [by_class[each] for each in own[0].classes[1:] if each in by_class]
        return inherited[:1] or [method for method in others if not method.classes]

    def _methods_of(self, language: str) -> dict[str, list[Implementation]]:
        if language not in self._methods:
            none: dict[str, list[Implementation]] = {}
            read = partial(messaging_of(language).methods_in, self._binary.main)
            has_code = self._binary.isa is not None
            self._methods[language] = (
                self._binary.unless_damaged("its methods", read, none) if has_code else none
            )
        return self._methods[language]


def _slot_of(term: Term | None) -> int | None:
    """The fixed address from which a value was loaded."""
    if isinstance(term, Loaded) and isinstance(term.address, Constant):
        return term.address.value
    return None


def messages_of(module: ModuleIndex) -> Messages:
    if Messages not in module.memos:
        module.memos[Messages] = Messages(module)
    messages: Messages = module.memos[Messages]
    return messages
