"""Calls that go through a dispatcher: which message each sends, and which methods could answer."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from callsites.dataflow.terms import Constant, Loaded
from callsites.dataflow.tracer import State, Surroundings, Trace
from callsites.index.functions import Function
from callsites.isa.scan import Branch
from callsites.languages.messaging import Dispatcher, Method, messaging_of

if TYPE_CHECKING:
    from callsites.index.module import ModuleIndex
    from callsites.index.transfers import Body


class Send(NamedTuple):
    """A branch to a dispatcher. Its selector is decoded only when that is needed."""

    sender: Function
    branch: Branch
    dispatcher: Dispatcher


class Messages:
    def __init__(self, module: ModuleIndex) -> None:
        self._module = module
        self._binary = module.binary
        self._methods: dict[str, dict[str, list[Method]]] = {}
        self._in_stubs: dict[int, str | None] = {}

    def selector(self, send: Send, body: Body) -> str | None:
        """A stub that the linker made for it loads it, or else the sender does."""
        stub = send.branch.target
        if stub is not None and stub not in self._in_stubs:
            self._in_stubs[stub] = self._loaded(send.dispatcher, self._leaving(stub))
        if stub is not None and self._in_stubs[stub] is not None:
            return self._in_stubs[stub]
        states = (body.values.state_at(send.branch.address, whole, True) for whole in (False, True))
        return next(filter(None, map(partial(self._loaded, send.dispatcher), states)), None)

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
        term = state.registers[isa.ABI.arguments[dispatcher.selector_argument]]
        if not isinstance(term, Loaded) or not isinstance(term.address, Constant):
            return None
        language = messaging_of(dispatcher.language)
        read = partial(language.selector_at, self._binary.main, term.address.value)
        return self._binary.unless_damaged("its selectors", read, None)

    def answering(self, send: Send, selector: str) -> list[Function]:
        """This module's methods that could answer a message from any module."""
        methods = self._methods_of(send.dispatcher.language).get(selector, [])
        if send.dispatcher.is_to_ancestor and send.sender.binary is self._binary:
            methods = self._inherited(send, methods)
        functions = (self._module.functions.at(method.entry) for method in methods)
        return list(dict.fromkeys(filter(None, functions)))

    def _inherited(self, send: Send, methods: list[Method]) -> list[Method]:
        """The nearest ancestor's, if the sender overrides it. A category's class is not known."""
        own = [method for method in methods if method.entry == send.sender.entry]
        others = [method for method in methods if method not in own]
        if len(own) != 1 or not own[0].classes:
            return others
        by_class = {method.classes[0]: method for method in others if method.classes}
        inherited = [by_class[each] for each in own[0].classes[1:] if each in by_class]
        return inherited[:1] or [method for method in others if not method.classes]

    def _methods_of(self, language: str) -> dict[str, list[Method]]:
        if language not in self._methods:
            none: dict[str, list[Method]] = {}
            read = partial(messaging_of(language).methods_in, self._binary.main)
            has_code = self._binary.isa is not None
            self._methods[language] = (
                self._binary.unless_damaged("its methods", read, none) if has_code else none
            )
        return self._methods[language]


def messages_of(module: ModuleIndex) -> Messages:
    if Messages not in module.memos:
        module.memos[Messages] = Messages(module)
    messages: Messages = module.memos[Messages]
    return messages
